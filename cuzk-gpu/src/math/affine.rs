//! Affine additions that share one inversion: six products each, where a projective one takes 11.

use blst::blst_fp;
use ff::Field;

#[cfg(target_arch = "x86_64")]
use super::ifma;

/// The field of a curve's coordinates.
pub trait Coordinate: Field {
    /// Makes all additions of [`add_batch`] with vector instructions, or returns false and makes none.
    fn add_in_lanes(_sums: &mut [(Self, Self)], _pending: &[(usize, (Self, Self))]) -> bool {
        false
    }

    /// Whether a point with this y is the identity. blstrs compares in constant time, which is slow.
    fn marks_identity(&self) -> bool {
        self.is_zero_vartime()
    }
}

impl Coordinate for pasta_curves::Fp {}
impl Coordinate for pasta_curves::Fq {}

impl Coordinate for blstrs::Fp {
    #[inline]
    fn marks_identity(&self) -> bool {
        blst_fp::from(*self).l.iter().all(|&word| word == 0)
    }

    #[cfg(target_arch = "x86_64")]
    fn add_in_lanes(sums: &mut [(Self, Self)], pending: &[(usize, (Self, Self))]) -> bool {
        ifma::affine::add_batch(sums, pending)
    }
}

impl Coordinate for blstrs::Fp2 {
    #[inline]
    fn marks_identity(&self) -> bool {
        self.c0().marks_identity() && self.c1().marks_identity()
    }

    #[cfg(target_arch = "x86_64")]
    fn add_in_lanes(sums: &mut [(Self, Self)], pending: &[(usize, (Self, Self))]) -> bool {
        ifma::affine::add_batch(sums, pending)
    }
}

/// Adds each pending point to the sum at its index, and leaves pending only those that share their
/// sum's x. The indices differ, and no operand is the identity.
pub(crate) fn add_batch<F: Coordinate>(sums: &mut [(F, F)], pending: &mut Vec<(usize, (F, F))>) {
    if F::add_in_lanes(sums, pending) {
        pending.clear();
    } else {
        add_one_by_one(sums, pending);
    }
}

/// Operators that return a value copy it, which here costs a third of the time.
fn add_one_by_one<F: Coordinate>(sums: &mut [(F, F)], pending: &mut Vec<(usize, (F, F))>) {
    // The sums are fetched in a loop of their own, so that their cache misses overlap.
    let mut firsts: Vec<(F, F)> = pending.iter().map(|(index, _)| sums[*index]).collect();
    // Entry i is the product of the runs before the i-th, and later its slope.
    let mut slopes = vec![F::ONE; pending.len() + 1];
    for (i, ((_, (run, rise)), (x1, y1))) in pending.iter_mut().zip(&firsts).enumerate() {
        *run -= x1;
        *rise -= y1;
        let (before, after) = slopes.split_at_mut(i + 1);
        after[0] = *run;
        after[0] *= &before[i];
    }
    let Some(mut inverse): Option<F> = slopes[pending.len()].invert().into() else {
        let points = pending.drain(..).zip(firsts);
        let points = points.map(|((index, (run, rise)), (x1, y1))| (index, (run + x1, rise + y1)));
        let (vertical, mut others) = points.partition(|(index, (x, _))| sums[*index].0 == *x);
        add_batch(sums, &mut others);
        *pending = vertical;
        return;
    };
    let additions = pending.iter().zip(&mut firsts).zip(&mut slopes);
    for (((index, (run, rise)), (x1, y1)), slope) in additions.rev() {
        let (x3, y3) = &mut sums[*index];
        *slope *= &inverse;
        *slope *= rise;
        inverse *= run;
        *x3 = slope.square();
        *x3 -= run;
        *x3 -= &*x1;
        *x3 -= &*x1;
        *x1 -= &*x3;
        *x1 *= &*slope;
        *x1 -= &*y1;
        *y3 = *x1;
    }
    pending.clear();
}

#[cfg(test)]
mod tests {
    use blstrs::{Fp, Fp2};
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// The formulas hold for any coordinates, so these need not lie on a curve.
    fn compare_with_the_formula<F: Coordinate>(
        add: impl Fn(&mut [(F, F)], &mut Vec<(usize, (F, F))>),
    ) {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        // Its Montgomery form is 1, so its neighbours have the smallest and the largest limbs.
        let unit = F::ONE.double().pow_vartime([384]).invert().unwrap();
        let edges = [F::ZERO, unit, -unit, unit.double(), F::ONE, -F::ONE];
        let of_edges = (0..edges.len().pow(4)).map(|number| {
            [0, 1, 2, 3].map(|place| edges[number / edges.len().pow(place) % edges.len()])
        });
        let (vertical, mut cases): (Vec<_>, Vec<_>) = of_edges.partition(|[x1, _, x2, _]| x1 == x2);
        cases.extend((0..1000).map(|_| [(); 4].map(|()| F::random(&mut *rng))));

        let with_a_vertical = [&cases[..20], &vertical[7..8]].concat();
        let short = (0..=17).map(|length| &cases[cases.len() - length..]);
        for batch in short.chain([&cases[..], &with_a_vertical]) {
            let sum = |&[x1, y1, x2, y2]: &[F; 4]| {
                let inverse: Option<F> = (x2 - x1).invert().into();
                inverse.map_or((x1, y1), |inverse| {
                    let slope = (y2 - y1) * inverse;
                    let x = slope.square() - x1 - x2;
                    (x, slope * (x1 - x) - y1)
                })
            };
            let expected: Vec<_> = batch.iter().map(sum).collect();
            let verticals = batch.iter().filter(|[x1, _, x2, _]| x1 == x2).count();
            let mut sums: Vec<_> = batch.iter().map(|case| (case[0], case[1])).collect();
            let seconds = batch.iter().map(|case| (case[2], case[3]));
            let mut pending: Vec<_> = seconds.enumerate().rev().collect();
            add(&mut sums, &mut pending);
            assert!(sums == expected, "a batch of {}", batch.len());
            assert_eq!(pending.len(), verticals);
        }
    }

    #[test]
    fn batches_equal_the_formula() {
        compare_with_the_formula::<Fp>(add_one_by_one);
        compare_with_the_formula::<Fp2>(add_one_by_one);
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    #[ignore = "needs AVX-512 IFMA"]
    fn batches_equal_the_formula_with_vector_instructions() {
        assert!(ifma::is_supported(), "this processor lacks IFMA");
        compare_with_the_formula::<Fp>(add_batch);
        compare_with_the_formula::<Fp2>(add_batch);
    }
}
