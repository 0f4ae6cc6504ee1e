//! Poseidon's linear forms on the limbs of BLS12-381's scalars, with one reduction for each sum.
//!
//! Values stay in blst's Montgomery form. The twin of these forms is the plain one, a `Vec` of
//! coefficients.

use blst::blst_fr;
use blstrs::Scalar;
use cuzk_synth::gadgets::LinearForm;
use ff::Field;

type Limbs = [u64; 4];

const MODULUS: Limbs = [
    0xffff_ffff_0000_0001,
    0x53bd_a402_fffe_5bfe,
    0x3339_d808_09a1_d805,
    0x73ed_a753_299d_7d48,
];
/// `−1/MODULUS` modulo 2^64.
const NEGATED_INVERSE: u64 = 0xffff_fffe_ffff_ffff;
/// The least common multiple of the numbers up to 36. An MDS matrix of Poseidon is a Cauchy matrix
/// with the entries `1/(i + j + width)`, and the widest has a width of 12.
const COMMON_DENOMINATOR: u64 = 144_403_552_893_600;

#[derive(Clone, Debug)]
pub(crate) enum ScalarForm {
    /// The limbs of any coefficients, times 2^64 for a fifth step of the reduction.
    Wide(Vec<Limbs>),
    /// Numerators over [`COMMON_DENOMINATOR`] whose sum fits in a limb, and 2^64 over that denominator.
    Fractions(Vec<[u64; 1]>, Scalar),
}

impl LinearForm<Scalar> for ScalarForm {
    fn new(coefficients: Vec<Scalar>) -> Self {
        let limb = Scalar::from(1 << 32).square();
        let denominator = Scalar::from(COMMON_DENOMINATOR);
        let numerator = |coefficient: &Scalar| {
            let bytes = (coefficient * denominator).to_bytes_le();
            let (low, high) = bytes.split_first_chunk()?;
            let is_short = high.iter().all(|&byte| byte == 0);
            is_short.then_some([u64::from_le_bytes(*low)])
        };
        let sum_fits = |numerators: &Vec<[u64; 1]>| {
            let mut all = numerators.as_flattened().iter();
            all.try_fold(0u64, |sum, &n| sum.checked_add(n)).is_some()
        };
        let numerators: Option<Vec<_>> = coefficients.iter().map(numerator).collect();
        match (
            numerators.filter(sum_fits),
            denominator.invert().into_option(),
        ) {
            (Some(numerators), Some(inverse)) => Self::Fractions(numerators, limb * inverse),
            _ => Self::Wide(coefficients.iter().map(|c| limbs(c * limb)).collect()),
        }
    }

    fn apply(&self, values: &[Scalar]) -> Scalar {
        match self {
            Self::Wide(coefficients) => sum_of_products::<4, 5>(coefficients, values),
            Self::Fractions(numerators, scale) => {
                sum_of_products::<1, 1>(numerators, values) * scale
            }
        }
    }
}

#[inline]
fn limbs(value: Scalar) -> Limbs {
    blst_fr::from(value).l
}

/// The sum of the products that have one weight, with what the lower weights carried into it.
#[derive(Default)]
struct ColumnSum {
    low: u128,
    high: u64,
}

impl ColumnSum {
    #[inline(always)]
    fn add_product(&mut self, a: u64, b: u64) {
        let (low, carry) = self.low.overflowing_add(u128::from(a) * u128::from(b));
        self.low = low;
        self.high = self.high.wrapping_add(carry.into());
    }

    /// Returns the lowest limb, and keeps the rest for the next weight.
    #[inline(always)]
    fn shift(&mut self) -> u64 {
        let lowest = self.low as u64;
        self.low = self.low >> 64 | u128::from(self.high) << 64;
        self.high = 0;
        lowest
    }
}

/// `Σ coefficients[i]·values[i] / 2^(64·STEPS)`, by product scanning with Montgomery's reduction. The
/// coefficients must add up to less than that divisor, which keeps the result below twice the modulus.
#[inline]
fn sum_of_products<const LIMBS: usize, const STEPS: usize>(
    coefficients: &[[u64; LIMBS]],
    values: &[Scalar],
) -> Scalar {
    let mut sum = ColumnSum::default();
    let mut multiples = [0; STEPS];
    let mut result = [0; 4];
    // The compiler does not unroll a loop over the weights, and each needs its own bounds.
    macro_rules! scan {
        ($($weight:literal)*) => {$(
            let weight: usize = $weight;
            let first = weight.saturating_sub(3);
            if first < LIMBS {
                for (coefficient, &value) in coefficients.iter().zip(values) {
                    for i in first..LIMBS.min(weight + 1) {
                        sum.add_product(coefficient[i], limbs(value)[weight - i]);
                    }
                }
            }
            for i in first..STEPS.min(weight) {
                sum.add_product(multiples[i], MODULUS[weight - i]);
            }
            if let Some(multiple) = multiples.get_mut(weight) {
                *multiple = (sum.low as u64).wrapping_mul(NEGATED_INVERSE);
                sum.add_product(*multiple, MODULUS[0]);
                sum.shift();
            } else if let Some(limb) = result.get_mut(weight - STEPS) {
                *limb = sum.shift();
            }
        )*};
    }
    scan!(0 1 2 3 4 5 6 7 8);
    blst_fr {
        l: reduced_once(result),
    }
    .into()
}

/// From below twice the modulus to below it.
#[inline]
fn reduced_once(value: Limbs) -> Limbs {
    let mut difference = value;
    let mut borrow = false;
    for (limb, modulus) in difference.iter_mut().zip(MODULUS) {
        (*limb, borrow) = limb.borrowing_sub(modulus, borrow);
    }
    if borrow {
        value
    } else {
        difference
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Half of the time random, and otherwise with limbs that are all zeros, all ones or the largest.
    fn awkward(rng: &mut ChaCha8Rng) -> Scalar {
        let largest = [MODULUS[0] - 1, MODULUS[1], MODULUS[2], MODULUS[3]];
        let edges = [[0; 4], [1, 0, 0, 0], [!0, !0, !0, MODULUS[3] - 1], largest];
        match edges.get(rng.gen_range(0..2 * edges.len())) {
            Some(&l) => blst_fr { l }.into(),
            None => Scalar::random(rng),
        }
    }

    /// Returns whether the form is one of fractions.
    fn compare(coefficients: Vec<Scalar>, rng: &mut ChaCha8Rng) -> bool {
        let form = ScalarForm::new(coefficients.clone());
        for round in 0..200 {
            let same = awkward(rng);
            let value = |_| if round % 2 == 0 { same } else { awkward(rng) };
            let values: Vec<_> = (0..coefficients.len() + round % 3).map(value).collect();
            // Scalars are equal only if their limbs are, so this also finds an unreduced one.
            assert_eq!(
                limbs(form.apply(&values)),
                limbs(coefficients.apply(&values))
            );
        }
        matches!(form, ScalarForm::Fractions(..))
    }

    fn over(denominator: Scalar) -> Scalar {
        denominator.invert().unwrap()
    }

    #[test]
    fn wide_forms_equal_the_plain_ones() {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let over_limb = over(Scalar::from(1 << 32).square());
        for length in 1..=20 {
            let mut coefficients: Vec<_> = (0..length).map(|_| awkward(rng) * over_limb).collect();
            coefficients.push(Scalar::random(&mut *rng));
            assert!(!compare(coefficients, rng));
        }
    }

    #[test]
    fn cauchy_columns_are_fractions_and_equal_the_plain_forms() {
        let rng = &mut ChaCha8Rng::seed_from_u64(2);
        for width in [3, 9, 12] {
            for first in width..2 * width {
                let column = (first..first + width).map(|n| over(Scalar::from(n)));
                assert!(compare(column.collect(), rng));
            }
        }
    }

    #[test]
    fn numerators_are_used_only_while_their_sum_fits_in_a_limb() {
        let rng = &mut ChaCha8Rng::seed_from_u64(3);
        let fraction = |n: u64| Scalar::from(n) * over(Scalar::from(COMMON_DENOMINATOR));
        assert!(compare(vec![fraction(u64::MAX - 1), fraction(1)], rng));
        assert!(!compare(vec![fraction(u64::MAX), fraction(1)], rng));
    }
}
