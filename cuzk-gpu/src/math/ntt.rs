//! Recursive transforms in which each half-size subproblem has a single twiddle.

use blstrs::Scalar;
use ff::PrimeField;
use rayon::prelude::*;

use super::roots::{inverse_power_of_two, quotient_scales};
use crate::{collect_large, copy_large, Direction};

/// The fewest elements that are worth a parallel task of their own.
const TASK: usize = 1 << 11;

/// Entry k is the root of order `2·count`, or its inverse, to the power of k with its bits reversed.
fn twiddles<F: PrimeField>(count: usize, direction: Direction) -> Vec<F> {
    let mut table = collect_large(rayon::iter::repeat_n(F::ONE, count.max(1)));
    for level in 0..table.len().ilog2() {
        let root: F = direction.root(level + 2);
        let (known, rest) = table.split_at_mut(1 << level);
        let pairs = rest.par_iter_mut().zip(known).with_min_len(TASK);
        pairs.for_each(|(new, known)| *new = *known * root);
    }
    table
}

/// From natural order to bit-reversed if `SPLIT`; otherwise the transpose, which goes back. It leaves
/// out the subproblems of length `leaf`, and so does the whole transform if that is 1.
fn recurse<F: PrimeField, const SPLIT: bool>(
    values: &mut [F],
    twiddles: &[F],
    node: usize,
    leaf: usize,
) {
    if values.len() <= leaf {
        return;
    }
    let parallel = values.len() > TASK;
    let (low, high) = values.split_at_mut(values.len() / 2);
    let twiddle = &twiddles[node];
    // The first subproblem of each level has the twiddle 1.
    let multiplies = node > 0;
    let butterfly = |(low, high): (&mut F, &mut F)| {
        if SPLIT && multiplies {
            *high *= twiddle;
        }
        let mut difference = *low;
        difference -= &*high;
        *low += &*high;
        if !SPLIT && multiplies {
            difference *= twiddle;
        }
        *high = difference;
    };
    let butterflies = |low: &mut [F], high: &mut [F]| match parallel {
        true => low
            .par_iter_mut()
            .zip(high)
            .with_min_len(TASK)
            .for_each(butterfly),
        false => low.iter_mut().zip(high).for_each(butterfly),
    };

    if SPLIT {
        butterflies(low, high);
    }
    let mut left = || recurse::<F, SPLIT>(low, twiddles, 2 * node, leaf);
    let mut right = || recurse::<F, SPLIT>(high, twiddles, 2 * node + 1, leaf);
    if parallel {
        rayon::join(left, right);
    } else {
        left();
        right();
    }
    if !SPLIT {
        butterflies(low, high);
    }
}

/// The whole of [`recurse`], with vector instructions for its lower levels if the processor has them.
fn run<const SPLIT: bool>(values: &mut [Scalar], twiddles: &[Scalar]) {
    #[cfg(target_arch = "x86_64")]
    {
        use super::ifma;
        /// A task copies its eight subproblems, which this keeps to 40 MiB.
        const LONGEST_LEAF: usize = 1 << 17;
        let tasks = rayon::current_num_threads().next_power_of_two();
        let leaf = LONGEST_LEAF.min(values.len() / (8 * tasks));
        if leaf > 1 && ifma::is_supported() {
            if SPLIT {
                recurse::<_, SPLIT>(values, twiddles, 0, leaf);
            }
            let groups = values.par_chunks_mut(8 * leaf).enumerate();
            groups.for_each(|(group, values)| {
                ifma::ntt::transform_eighths::<SPLIT>(values, twiddles, 8 * group)
            });
            if !SPLIT {
                recurse::<_, SPLIT>(values, twiddles, 0, leaf);
            }
            return;
        }
    }
    recurse::<_, SPLIT>(values, twiddles, 0, 1);
}

/// The lowest `bits` bits of `index`, in reverse order.
pub(crate) fn reverse_bits(index: usize, bits: u32) -> usize {
    index.reverse_bits().unbounded_shr(usize::BITS - bits)
}

/// The first `count` entries in natural order. Swapping in place would leave all cores but one idle.
fn undo_bit_reversal<F: PrimeField>(values: &[F], count: usize) -> Vec<F> {
    let log_n = values.len().ilog2();
    let indices = (0..count).into_par_iter();
    collect_large(indices.map(|index| values[reverse_bits(index, log_n)]))
}

fn multiply<F: PrimeField>(values: &mut [F], factors: &[F]) {
    let pairs = values.par_iter_mut().zip(factors).with_min_len(TASK);
    pairs.for_each(|(value, factor)| *value *= factor);
}

pub(crate) fn transform<F: PrimeField>(values: &mut [F], log_n: u32, direction: Direction) {
    recurse::<F, true>(values, &twiddles(values.len() / 2, direction), 0, 1);
    let scale = (direction == Direction::Inverse).then(|| inverse_power_of_two::<F>(log_n));
    let natural = undo_bit_reversal(values, values.len());
    let pairs = values.par_iter_mut().zip(natural).with_min_len(TASK);
    pairs.for_each(|(value, entry)| *value = scale.map_or(entry, |scale| entry * scale));
}

/// The n − 1 coefficients of `(a·b − c) / (Xⁿ − 1)`, given `a` and `b` on the domain.
///
/// There `c = a·b`, so matrix C is never needed. With `d` the interpolant of `a·b` on the coset
/// of `g`, the quotient is `(d − c) / (gⁿ − 1)`.
pub(crate) fn quotient(mut a: Vec<Scalar>, mut b: Vec<Scalar>) -> Vec<Scalar> {
    let n = a.len();
    let log_n = a.len().ilog2();
    // With g of order 2n, these are also the powers of g and of 1/g in bit-reversed order.
    let forward = twiddles(n, Direction::Forward);
    let inverse = twiddles(n, Direction::Inverse);
    let interpolate = |values: &mut [Scalar]| run::<true>(values, &inverse);

    let mut c = copy_large(&a);
    multiply(&mut c, &b);
    interpolate(&mut c);
    for rows in [&mut a, &mut b] {
        interpolate(rows);
        multiply(rows, &forward);
        run::<false>(rows, &forward);
    }
    let mut d = a;
    multiply(&mut d, &b);
    interpolate(&mut d);
    multiply(&mut d, &inverse);

    let [d_scale, c_scale] = quotient_scales::<Scalar>(log_n);
    let pairs = d.par_iter_mut().zip(c);
    pairs.for_each(|(d, c)| *d = *d * d_scale - c * c_scale);
    undo_bit_reversal(&d, n - 1)
}

/// The scalars `Da∘b + a∘Db` for a derived key's query H, where D is `X·d/dX` on evaluations:
/// `Dv = NTT(i·INTT(v)ᵢ)`. The reference has already been subtracted from `a` and `b`, whose length
/// is the same power of two.
pub fn derived_scalars(mut a: Vec<Scalar>, b: Vec<Scalar>) -> Vec<Scalar> {
    let log_n = a.len().ilog2();
    let forward = twiddles(a.len() / 2, Direction::Forward);
    let inverse = twiddles(a.len() / 2, Direction::Inverse);
    // The low bits of a coefficient's position and its high bits each give a summand of its degree.
    let over_n: Scalar = inverse_power_of_two(log_n);
    let degree_over_n = |position| Scalar::from(reverse_bits(position, log_n) as u64) * over_n;
    let of_low_bits: Vec<_> = (0..TASK.min(a.len())).map(degree_over_n).collect();
    let differentiate = |values: &mut [Scalar]| {
        run::<true>(values, &inverse);
        let tasks = values.par_chunks_mut(TASK).enumerate();
        tasks.for_each(|(task, coefficients)| {
            let of_high_bits = degree_over_n(task * TASK);
            for (coefficient, of_low_bits) in coefficients.iter_mut().zip(&of_low_bits) {
                *coefficient *= of_high_bits + of_low_bits;
            }
        });
        run::<false>(values, &forward);
    };

    let mut scalars = copy_large(&b);
    differentiate(&mut scalars);
    multiply(&mut scalars, &a);
    differentiate(&mut a);
    let terms = scalars.par_iter_mut().zip(a).zip(b).with_min_len(TASK);
    terms.for_each(|((scalar, da), b)| *scalar += da * b);
    scalars
}

#[cfg(test)]
#[cfg(target_arch = "x86_64")]
mod tests {
    use ff::Field;
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn compare<const SPLIT: bool>(values: &[Scalar]) {
        let twiddles = twiddles(values.len() / 2, Direction::Forward);
        let [mut plain, mut fast] = [values.to_vec(), values.to_vec()];
        recurse::<_, SPLIT>(&mut plain, &twiddles, 0, 1);
        run::<SPLIT>(&mut fast, &twiddles);
        assert!(plain == fast, "{} values", values.len());
    }

    #[test]
    #[ignore = "needs AVX-512 IFMA"]
    fn transforms_are_the_same_with_and_without_vector_instructions() {
        assert!(
            crate::math::ifma::is_supported(),
            "this processor lacks IFMA"
        );
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        // Its Montgomery form is the largest.
        let largest = -inverse_power_of_two::<Scalar>(256);
        for n in (0..=14).map(|log_n| 1 << log_n) {
            let random = (0..n).map(|_| Scalar::random(&mut *rng)).collect();
            for values in [random, vec![largest; n], vec![Scalar::ZERO; n]] {
                compare::<true>(&values);
                compare::<false>(&values);
            }
        }
    }
}
