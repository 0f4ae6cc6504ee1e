//! Eight affine additions at a time, in G1 or G2.

use blst::{blst_fp, blst_fp2};
use blstrs::{Fp, Fp2};
use ff::{BatchInvert, Field};

use super::field::{FpLanes, LANES};
use super::is_supported;

/// A field whose elements have `DEGREE` components in Fp.
pub(in crate::math) trait Extension<const DEGREE: usize>: Field {
    fn components(self) -> [blst_fp; DEGREE];
    fn from_components(components: [blst_fp; DEGREE]) -> Self;
}

impl Extension<1> for Fp {
    fn components(self) -> [blst_fp; 1] {
        [self.into()]
    }

    fn from_components([only]: [blst_fp; 1]) -> Self {
        only.into()
    }
}

impl Extension<2> for Fp2 {
    fn components(self) -> [blst_fp; 2] {
        blst_fp2::from(self).fp
    }

    fn from_components(fp: [blst_fp; 2]) -> Self {
        blst_fp2 { fp }.into()
    }
}

/// Adds each pending point to the sum at its index, as `affine::add_batch` does. Returns false and
/// changes nothing if the processor lacks the instructions, or if a point shares its sum's x.
#[allow(unsafe_code)]
pub(in crate::math) fn add_batch<F: Extension<DEGREE>, const DEGREE: usize>(
    sums: &mut [(F, F)],
    pending: &[(usize, (F, F))],
) -> bool {
    // SAFETY: the function is safe but for its target features, which the processor has.
    is_supported() && unsafe { add_in_lanes(sums, pending) }
}

/// Eight additions between the two passes of Montgomery's trick.
struct Additions<const DEGREE: usize> {
    x: Elements<DEGREE>,
    y: Elements<DEGREE>,
    run: Elements<DEGREE>,
    /// The rise, times the runs of all earlier additions in its lane.
    scaled_rise: Elements<DEGREE>,
}

#[target_feature(enable = "avx512f,avx512ifma")]
fn add_in_lanes<F: Extension<DEGREE>, const DEGREE: usize>(
    sums: &mut [(F, F)],
    pending: &[(usize, (F, F))],
) -> bool {
    // The sums are fetched in a loop of their own, so that their cache misses overlap.
    let firsts: Vec<(F, F)> = pending.iter().map(|(index, _)| sums[*index]).collect();
    let mut product = Elements::gather(|_| F::ONE);
    let mut groups = Vec::with_capacity(pending.len().div_ceil(LANES));
    for (firsts, seconds) in firsts.chunks(LANES).zip(pending.chunks(LANES)) {
        // The spare lanes of a short group repeat its last addition.
        let at = |lane: usize| lane.min(firsts.len() - 1);
        let x = Elements::gather(|lane| firsts[at(lane)].0);
        let y = Elements::gather(|lane| firsts[at(lane)].1);
        let run = Elements::gather(|lane| seconds[at(lane)].1 .0).minus(&x);
        let rise = Elements::gather(|lane| seconds[at(lane)].1 .1).minus(&y);
        let scaled_rise = rise.times(&product);
        product = product.times(&run);
        groups.push(Additions {
            x,
            y,
            run,
            scaled_rise,
        });
    }

    let mut inverses: [F; LANES] = product.scatter();
    if inverses.iter().any(F::is_zero_vartime) {
        return false;
    }
    inverses.iter_mut().batch_invert();
    let mut inverse = Elements::gather(|lane| inverses[lane]);
    for (group, seconds) in groups.iter().zip(pending.chunks(LANES)).rev() {
        let slope = group.scaled_rise.times(&inverse);
        inverse = inverse.times(&group.run);
        let x = slope.square().minus(&group.run);
        let x = x.minus(&group.x).minus(&group.x);
        let y = slope.times(&group.x.minus(&x)).minus(&group.y);
        let [xs, ys]: [[F; LANES]; 2] = [x.scatter(), y.scatter()];
        for (lane, (index, _)) in seconds.iter().enumerate() {
            sums[*index] = (xs[lane], ys[lane]);
        }
    }
    true
}

/// An element of Fp or of Fp2 in each lane.
#[derive(Clone, Copy)]
struct Elements<const DEGREE: usize>([FpLanes; DEGREE]);

impl<const DEGREE: usize> Elements<DEGREE> {
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn gather<F: Extension<DEGREE>>(element: impl Fn(usize) -> F) -> Self {
        let mut elements = Self([FpLanes::zero(); DEGREE]);
        for (component, limbs) in elements.0.iter_mut().enumerate() {
            *limbs = FpLanes::gather(|lane| element(lane).components()[component].l);
        }
        elements
    }

    #[target_feature(enable = "avx512f,avx512ifma")]
    fn scatter<F: Extension<DEGREE>>(&self) -> [F; LANES] {
        let mut components = [[blst_fp::default(); DEGREE]; LANES];
        for (component, limbs) in self.0.iter().enumerate() {
            limbs.scatter(|lane, words| components[lane][component].l = words);
        }
        components.map(F::from_components)
    }

    #[target_feature(enable = "avx512f,avx512ifma")]
    fn minus(mut self, other: &Self) -> Self {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own = own.minus(other);
        }
        self
    }

    /// In Fp2, where u² = −1, Karatsuba's method takes three products.
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn times(mut self, other: &Self) -> Self {
        match (&mut self.0[..], &other.0[..]) {
            ([a0, a1], [b0, b1]) => {
                let (low, high) = (a0.times(b0), a1.times(b1));
                let all = a0.plus(a1).times(&b0.plus(b1));
                *a0 = low.minus(&high);
                *a1 = all.minus(&low).minus(&high);
            }
            (a, b) => a[0] = a[0].times(&b[0]),
        }
        self
    }

    #[target_feature(enable = "avx512f,avx512ifma")]
    fn square(mut self) -> Self {
        match &mut self.0[..] {
            [a0, a1] => {
                let real = a0.plus(a1).times(&a0.minus(a1));
                *a1 = a0.plus(a0).times(a1);
                *a0 = real;
            }
            a => a[0] = a[0].times(&a[0]),
        }
        self
    }
}
