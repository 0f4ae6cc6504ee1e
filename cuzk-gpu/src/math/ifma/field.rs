//! An element of one of BLS12-381's prime fields in each of eight lanes.
//!
//! The instructions multiply 52-bit numbers. So an element is cut into limbs of that width, and each
//! limb is a vector. The values stay in blst's Montgomery form, and are always fully reduced.

use std::arch::x86_64::{
    __m512i, _mm512_add_epi64, _mm512_and_si512, _mm512_madd52hi_epu64, _mm512_madd52lo_epu64,
    _mm512_or_si512, _mm512_set1_epi64, _mm512_setzero_si512, _mm512_sllv_epi64, _mm512_srai_epi64,
    _mm512_srlv_epi64, _mm512_sub_epi64,
};

pub(super) const LANES: usize = 8;
const LIMB_BITS: usize = 52;

/// Numbers of `LIMBS` limbs, the least first, which blst holds in `WORDS` words of 64 bits.
#[derive(Clone, Copy)]
pub(super) struct Lanes<const LIMBS: usize, const WORDS: usize>([__m512i; LIMBS]);

pub(super) type FpLanes = Lanes<8, 6>;
pub(super) type ScalarLanes = Lanes<5, 4>;

/// The field of a size of [`Lanes`].
pub(super) trait Modulus<const LIMBS: usize> {
    const MODULUS: [i64; LIMBS];
    /// `−1/p` modulo 2^52.
    const NEGATED_INVERSE: i64;
}

impl Modulus<8> for FpLanes {
    const MODULUS: [i64; 8] = [
        0xeffffffffaaab,
        0xfeb153ffffb9f,
        0x6b0f6241eabff,
        0x12bf6730d2a0f,
        0x764774b84f385,
        0x1ba7b6434bacd,
        0x1ea397fe69a4b,
        0x1a011,
    ];
    const NEGATED_INVERSE: i64 = 0x3fffcfffcfffd;
}

impl Modulus<5> for ScalarLanes {
    const MODULUS: [i64; 5] = [
        0xfffff00000001,
        0x2fffe5bfefff,
        0x9a1d80553bda4,
        0x7d483339d8080,
        0x73eda753299d,
    ];
    const NEGATED_INVERSE: i64 = 0xffffeffffffff;
}

impl<const LIMBS: usize, const WORDS: usize> Lanes<LIMBS, WORDS>
where
    Self: Modulus<LIMBS>,
{
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn zero() -> Self {
        Self([_mm512_setzero_si512(); LIMBS])
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn modulus() -> Self {
        let mut modulus = Self::zero();
        for (lanes, limb) in modulus.0.iter_mut().zip(Self::MODULUS) {
            *lanes = _mm512_set1_epi64(limb);
        }
        modulus
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn gather(words_of_lane: impl Fn(usize) -> [u64; WORDS]) -> Self {
        let mut words = [[0; LANES]; WORDS];
        for lane in 0..LANES {
            for (lanes, word) in words.iter_mut().zip(words_of_lane(lane)) {
                lanes[lane] = word;
            }
        }
        Self(recut::<WORDS, 64, LIMBS, LIMB_BITS>(
            &words.map(bytemuck::cast),
        ))
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn scatter(&self, mut store: impl FnMut(usize, [u64; WORDS])) {
        let words = recut::<LIMBS, LIMB_BITS, WORDS, 64>(&self.0);
        let words: [[u64; LANES]; WORDS] = words.map(bytemuck::cast);
        (0..LANES).for_each(|lane| store(lane, std::array::from_fn(|word| words[word][lane])));
    }

    /// Passes on the signed carries, until only the top limb can be negative or have more than 52 bits.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    fn carry(&mut self) {
        for i in 1..LIMBS {
            self.0[i] = _mm512_add_epi64(self.0[i], _mm512_srai_epi64::<52>(self.0[i - 1]));
            self.0[i - 1] = lowest_bits(self.0[i - 1], LIMB_BITS);
        }
    }

    /// Either operand may be unreduced, if their difference is at least −p and below p.
    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn minus(mut self, other: &Self) -> Self {
        for i in 0..LIMBS {
            self.0[i] = _mm512_sub_epi64(self.0[i], other.0[i]);
        }
        self.carry();
        let is_negative = _mm512_srai_epi64::<63>(self.0[LIMBS - 1]);
        for (limb, modulus) in self.0.iter_mut().zip(Self::modulus().0) {
            *limb = _mm512_add_epi64(*limb, _mm512_and_si512(modulus, is_negative));
        }
        self.carry();
        self
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn plus(mut self, other: &Self) -> Self {
        for i in 0..LIMBS {
            self.0[i] = _mm512_add_epi64(self.0[i], other.0[i]);
        }
        self.minus(&Self::modulus())
    }

    /// Montgomery's product. Its last step divides by less than a limb, to arrive at blst's radix.
    #[target_feature(enable = "avx512f,avx512ifma")]
    pub fn times(&self, other: &Self) -> Self {
        let zero = _mm512_setzero_si512();
        let modulus = Self::modulus();
        let inverse = _mm512_set1_epi64(Self::NEGATED_INVERSE);
        // The products' low halves, and their high halves, which weigh one limb more.
        let mut low = Self::zero();
        let mut high = Self::zero();
        let mut bits = 0;
        for (step, &factor) in other.0.iter().enumerate() {
            let carry = _mm512_srai_epi64::<52>(low.0[0]);
            for i in 0..LIMBS {
                let above = if i + 1 < LIMBS { low.0[i + 1] } else { zero };
                low.0[i] =
                    _mm512_madd52lo_epu64(_mm512_add_epi64(above, high.0[i]), self.0[i], factor);
                high.0[i] = _mm512_madd52hi_epu64(zero, self.0[i], factor);
            }
            low.0[0] = _mm512_add_epi64(low.0[0], carry);
            bits = LIMB_BITS.min(64 * WORDS - LIMB_BITS * step);
            let multiple = lowest_bits(_mm512_madd52lo_epu64(zero, low.0[0], inverse), bits);
            for i in 0..LIMBS {
                low.0[i] = _mm512_madd52lo_epu64(low.0[i], modulus.0[i], multiple);
                high.0[i] = _mm512_madd52hi_epu64(high.0[i], modulus.0[i], multiple);
            }
        }

        // The lowest bits are now zero. Each limb's lowest go to the top of the limb below.
        let mut shifted = Self::zero();
        for i in 0..LIMBS {
            let own = if i > 0 {
                _mm512_add_epi64(low.0[i], high.0[i - 1])
            } else {
                low.0[0]
            };
            shifted.0[i] = shift_right(own, bits);
            if i > 0 {
                let lowest = shift_left(lowest_bits(own, bits), LIMB_BITS - bits);
                shifted.0[i - 1] = _mm512_add_epi64(shifted.0[i - 1], lowest);
            }
        }
        let top = shift_left(high.0[LIMBS - 1], LIMB_BITS - bits);
        shifted.0[LIMBS - 1] = _mm512_add_epi64(shifted.0[LIMBS - 1], top);
        shifted.minus(&modulus)
    }
}

/// The same number in digits of another width.
#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn recut<const FROM: usize, const FROM_BITS: usize, const TO: usize, const TO_BITS: usize>(
    digits: &[__m512i; FROM],
) -> [__m512i; TO] {
    let mut new_digits = [_mm512_setzero_si512(); TO];
    for (i, new) in new_digits.iter_mut().enumerate() {
        let (lowest, below) = (i * TO_BITS / FROM_BITS, i * TO_BITS % FROM_BITS);
        *new = shift_right(digits[lowest], below);
        // No digit is made of more than three of the other width.
        for above in 1..3 {
            let shift = above * FROM_BITS - below;
            if lowest + above < FROM && shift < TO_BITS {
                *new = _mm512_or_si512(*new, shift_left(digits[lowest + above], shift));
            }
        }
        *new = lowest_bits(*new, TO_BITS);
    }
    new_digits
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn shift_left(lanes: __m512i, bits: usize) -> __m512i {
    _mm512_sllv_epi64(lanes, _mm512_set1_epi64(bits as i64))
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn shift_right(lanes: __m512i, bits: usize) -> __m512i {
    _mm512_srlv_epi64(lanes, _mm512_set1_epi64(bits as i64))
}

#[inline]
#[target_feature(enable = "avx512f,avx512ifma")]
fn lowest_bits(lanes: __m512i, bits: usize) -> __m512i {
    _mm512_and_si512(lanes, _mm512_set1_epi64((u64::MAX >> (64 - bits)) as i64))
}
