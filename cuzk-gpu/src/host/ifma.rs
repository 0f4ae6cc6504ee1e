//! Eight affine additions at a time, on processors with AVX-512 IFMA.
//!
//! That extension multiplies 52-bit numbers in each of eight lanes. So a coordinate of BLS12-381
//! becomes eight limbs of that width, and each limb is a vector with one lane for each addition.
//! The values stay in blst's Montgomery form, and are always fully reduced.

use std::arch::x86_64::{
    __m512i, _mm512_add_epi64, _mm512_and_si512, _mm512_madd52hi_epu64, _mm512_madd52lo_epu64,
    _mm512_or_si512, _mm512_set1_epi64, _mm512_setzero_si512, _mm512_sllv_epi64, _mm512_srai_epi64,
    _mm512_srlv_epi64, _mm512_sub_epi64,
};

use blst::{blst_fp, blst_fp2};
use blstrs::{Fp, Fp2};
use ff::{BatchInvert, Field};

const LANES: usize = 8;
const LIMBS: usize = 8;
const LIMB_BITS: usize = 52;
/// blst's limbs, which have 64 bits.
const WORDS: usize = 6;
/// What is left of the 384 bits of Montgomery's radix after seven limbs.
const LAST_STEP_BITS: usize = 64 * WORDS - LIMB_BITS * (LIMBS - 1);

const MODULUS: [i64; LIMBS] = [
    0xeffffffffaaab,
    0xfeb153ffffb9f,
    0x6b0f6241eabff,
    0x12bf6730d2a0f,
    0x764774b84f385,
    0x1ba7b6434bacd,
    0x1ea397fe69a4b,
    0x1a011,
];
/// `−1/p` modulo 2^52.
const NEGATED_INVERSE: i64 = 0x3fffcfffcfffd;

/// A field whose elements have `DEGREE` components in Fp.
pub(super) trait Extension<const DEGREE: usize>: Field {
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
#[allow(unsafe_code)] // Rust has no safe way to call what needs a feature found at run time.
pub(super) fn add_batch<F: Extension<DEGREE>, const DEGREE: usize>(
    sums: &mut [(F, F)],
    pending: &[(usize, (F, F))],
) -> bool {
    let is_supported =
        is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma");
    // SAFETY: the function is safe but for its target features, which the processor has.
    is_supported && unsafe { add_in_lanes(sums, pending) }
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
struct Elements<const DEGREE: usize>([Limbs; DEGREE]);

impl<const DEGREE: usize> Elements<DEGREE> {
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn gather<F: Extension<DEGREE>>(element: impl Fn(usize) -> F) -> Self {
        let mut words = [[[0u64; LANES]; WORDS]; DEGREE];
        for lane in 0..LANES {
            for (words, component) in words.iter_mut().zip(element(lane).components()) {
                for (lanes, word) in words.iter_mut().zip(component.l) {
                    lanes[lane] = word;
                }
            }
        }
        let mut elements = Self([[_mm512_setzero_si512(); LIMBS]; DEGREE]);
        for (limbs, words) in elements.0.iter_mut().zip(words) {
            *limbs = recut::<WORDS, 64, LIMBS, LIMB_BITS>(&bytemuck::cast(words), 0);
        }
        elements
    }

    #[target_feature(enable = "avx512f,avx512ifma")]
    fn scatter<F: Extension<DEGREE>>(&self) -> [F; LANES] {
        let mut words = [[[0u64; LANES]; WORDS]; DEGREE];
        for (words, limbs) in words.iter_mut().zip(&self.0) {
            *words = bytemuck::cast(recut::<LIMBS, LIMB_BITS, WORDS, 64>(limbs, 0));
        }
        std::array::from_fn(|lane| {
            F::from_components(std::array::from_fn(|component| blst_fp {
                l: std::array::from_fn(|word| words[component][word][lane]),
            }))
        })
    }

    #[target_feature(enable = "avx512f,avx512ifma")]
    fn minus(mut self, other: &Self) -> Self {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own = difference(own, other);
        }
        self
    }

    /// In Fp2, where u² = −1, Karatsuba's method takes three products.
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn times(mut self, other: &Self) -> Self {
        match (&mut self.0[..], &other.0[..]) {
            ([a0, a1], [b0, b1]) => {
                let (low, high) = (product(a0, b0), product(a1, b1));
                let all = product(&sum(a0, a1), &sum(b0, b1));
                *a0 = difference(&low, &high);
                *a1 = difference(&difference(&all, &low), &high);
            }
            (a, b) => a[0] = product(&a[0], &b[0]),
        }
        self
    }

    #[target_feature(enable = "avx512f,avx512ifma")]
    fn square(mut self) -> Self {
        match &mut self.0[..] {
            [a0, a1] => {
                let real = product(&sum(a0, a1), &difference(a0, a1));
                *a1 = product(&sum(a0, a0), a1);
                *a0 = real;
            }
            a => a[0] = product(&a[0], &a[0]),
        }
        self
    }
}

/// A number in each lane, its least limb first.
type Limbs = [__m512i; LIMBS];

/// The bits of a number from bit `first` on, in digits of another width.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn recut<const FROM: usize, const FROM_BITS: usize, const TO: usize, const TO_BITS: usize>(
    digits: &[__m512i; FROM],
    first: usize,
) -> [__m512i; TO] {
    let mut new_digits = [_mm512_setzero_si512(); TO];
    for (i, new) in new_digits.iter_mut().enumerate() {
        let start = first + i * TO_BITS;
        let (lowest, below) = (start / FROM_BITS, start % FROM_BITS);
        *new = _mm512_srlv_epi64(digits[lowest], _mm512_set1_epi64(below as i64));
        // No digit is made of more than three of the other width.
        for above in 1..3 {
            let shift = above * FROM_BITS - below;
            if lowest + above < FROM && shift < TO_BITS {
                let part =
                    _mm512_sllv_epi64(digits[lowest + above], _mm512_set1_epi64(shift as i64));
                *new = _mm512_or_si512(*new, part);
            }
        }
        *new = lowest_bits(*new, TO_BITS);
    }
    new_digits
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn lowest_bits(lanes: __m512i, bits: usize) -> __m512i {
    _mm512_and_si512(lanes, _mm512_set1_epi64((u64::MAX >> (64 - bits)) as i64))
}

/// Passes on the signed carries, until only the top limb can be negative or have more than 52 bits.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn carry<const COUNT: usize>(limbs: &mut [__m512i; COUNT]) {
    for i in 1..COUNT {
        limbs[i] = _mm512_add_epi64(limbs[i], _mm512_srai_epi64::<52>(limbs[i - 1]));
        limbs[i - 1] = lowest_bits(limbs[i - 1], LIMB_BITS);
    }
}

/// `a − b` modulo p, if it is at least −p and below p.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn difference(a: &Limbs, b: &Limbs) -> Limbs {
    let mut limbs = *a;
    for i in 0..LIMBS {
        limbs[i] = _mm512_sub_epi64(limbs[i], b[i]);
    }
    carry(&mut limbs);
    let is_negative = _mm512_srai_epi64::<63>(limbs[LIMBS - 1]);
    for (limb, modulus) in limbs.iter_mut().zip(modulus()) {
        *limb = _mm512_add_epi64(*limb, _mm512_and_si512(modulus, is_negative));
    }
    carry(&mut limbs);
    limbs
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn modulus() -> Limbs {
    let mut limbs = [_mm512_setzero_si512(); LIMBS];
    for (lanes, limb) in limbs.iter_mut().zip(MODULUS) {
        *lanes = _mm512_set1_epi64(limb);
    }
    limbs
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn sum(a: &Limbs, b: &Limbs) -> Limbs {
    let mut limbs = *a;
    for i in 0..LIMBS {
        limbs[i] = _mm512_add_epi64(limbs[i], b[i]);
    }
    difference(&limbs, &modulus())
}

/// Adds `a·factor` to a number that has one more limb.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn add_product(total: &mut [__m512i; LIMBS + 1], a: &Limbs, factor: __m512i) {
    for i in 0..LIMBS {
        total[i] = _mm512_madd52lo_epu64(total[i], a[i], factor);
        total[i + 1] = _mm512_madd52hi_epu64(total[i + 1], a[i], factor);
    }
}

/// `a·b / 2^384` modulo p. Seven of Montgomery's steps divide by a whole limb, and the last by less.
#[target_feature(enable = "avx512f,avx512ifma")]
fn product(a: &Limbs, b: &Limbs) -> Limbs {
    let zero = _mm512_setzero_si512();
    let modulus = modulus();
    let multiple = |lowest| _mm512_madd52lo_epu64(zero, lowest, _mm512_set1_epi64(NEGATED_INVERSE));
    let mut total = [zero; LIMBS + 1];
    for &factor in &b[..LIMBS - 1] {
        add_product(&mut total, a, factor);
        let multiple = multiple(total[0]);
        add_product(&mut total, &modulus, multiple);
        let [lowest, next, c, d, e, f, g, h, i] = total;
        let next = _mm512_add_epi64(next, _mm512_srai_epi64::<52>(lowest));
        total = [next, c, d, e, f, g, h, i, zero];
    }
    add_product(&mut total, a, b[LIMBS - 1]);
    let multiple = lowest_bits(multiple(total[0]), LAST_STEP_BITS);
    add_product(&mut total, &modulus, multiple);
    carry(&mut total);
    let below_twice = recut::<{ LIMBS + 1 }, LIMB_BITS, LIMBS, LIMB_BITS>(&total, LAST_STEP_BITS);
    difference(&below_twice, &modulus)
}
