//! bellperson's `UInt32`, on machine words.
//!
//! The gadget allocates nothing for a constant bit and negates for free, so what an operation
//! allocates depends on which of its operands' bits are constant or negated.

use crate::Sink;

/// 32 bits of a circuit, each a constant, a variable or a negated variable.
#[derive(Clone, Copy, Debug, Default)]
pub struct Word {
    value: u32,
    constant: u32,
    /// `value ^ flipped` is the underlying variable, taken as 0 for a constant bit.
    flipped: u32,
}

impl Word {
    /// A word whose bits under `constant` are constants and whose other bits are variables.
    pub fn new(value: u32, constant: u32) -> Self {
        Self {
            value,
            constant,
            flipped: value & constant,
        }
    }

    /// 32 constants.
    pub fn constant(value: u32) -> Self {
        Self::new(value, u32::MAX)
    }

    /// 32 variables.
    pub fn variable(value: u32) -> Self {
        Self::new(value, 0)
    }

    pub(super) fn value(self) -> u32 {
        self.value
    }

    #[inline]
    pub(super) fn rotate_right(self, by: u32) -> Self {
        Self {
            value: self.value.rotate_right(by),
            constant: self.constant.rotate_right(by),
            flipped: self.flipped.rotate_right(by),
        }
    }

    #[inline]
    pub(super) fn shift_right(self, by: u32) -> Self {
        Self {
            value: self.value >> by,
            constant: !(!self.constant >> by),
            flipped: self.flipped >> by,
        }
    }

    #[inline]
    pub(super) fn xor<F>(self, sink: &mut impl Sink<F>, other: Self) -> Self {
        let result = Self {
            value: self.value ^ other.value,
            constant: self.constant & other.constant,
            flipped: self.flipped ^ other.flipped,
        };
        let variables = u64::from(result.value ^ result.flipped);
        let allocated = !(self.constant | other.constant);
        if allocated & allocated.wrapping_add(1) == 0 {
            sink.bits(variables, allocated.trailing_ones());
        } else {
            for bit in (0..32).filter(|bit| allocated >> bit & 1 == 1) {
                sink.bits(variables >> bit, 1);
            }
        }
        result
    }

    /// The sum of 2 to 8 words modulo 2³². The gadget allocates its carries too.
    #[inline]
    pub(super) fn sum<F, const N: usize>(sink: &mut impl Sink<F>, words: [Self; N]) -> Self {
        let sum: u64 = words.iter().map(|word| u64::from(word.value)).sum();
        if words.iter().all(|word| word.constant == u32::MAX) {
            return Self::constant(sum as u32);
        }
        sink.bits(sum, (N as u64 * u64::from(u32::MAX)).ilog2() + 1);
        Self::variable(sum as u32)
    }

    /// `a ? b : c`, bit by bit.
    #[inline]
    pub(super) fn choose<F>(sink: &mut impl Sink<F>, a: Self, b: Self, c: Self) -> Self {
        let value = (a.value & b.value) ^ (!a.value & c.value);
        if a.constant | b.constant | c.constant == 0 {
            sink.bits(value.into(), 32);
            return Self::variable(value);
        }
        Self::from_bits(|i| {
            let a = a.bit(i);
            let b = b.bit(i);
            let c = c.bit(i);
            match (a.known(), b.known(), c.known()) {
                (Some(false), _, _) => c,
                (_, Some(false), _) => a.not().and(sink, c),
                (_, _, Some(false)) => a.and(sink, b),
                (_, _, Some(true)) => a.and(sink, b.not()).not(),
                (_, Some(true), _) => a.not().and(sink, c.not()).not(),
                _ => Bit::allocate(sink, value >> i & 1 == 1),
            }
        })
    }

    /// The majority of three, bit by bit. The gadget allocates `b ∧ c` after each bit.
    #[inline]
    pub(super) fn majority<F>(sink: &mut impl Sink<F>, a: Self, b: Self, c: Self) -> Self {
        let both = b.value & c.value;
        let value = (a.value & (b.value ^ c.value)) ^ both;
        if a.constant | b.constant | c.constant == 0 {
            sink.bits(spread(value) | spread(both) << 1, 64);
            return Self::variable(value);
        }
        Self::from_bits(|i| {
            let a = a.bit(i);
            let b = b.bit(i);
            let c = c.bit(i);
            match (a.known(), b.known(), c.known()) {
                (Some(false), _, _) => b.and(sink, c),
                (_, Some(false), _) => a.and(sink, c),
                (_, _, Some(false)) => a.and(sink, b),
                (_, _, Some(true)) => a.not().and(sink, b.not()).not(),
                (_, Some(true), _) => a.not().and(sink, c.not()).not(),
                (Some(true), _, _) => b.not().and(sink, c.not()).not(),
                (None, None, None) => {
                    let result = Bit::allocate(sink, value >> i & 1 == 1);
                    b.and(sink, c);
                    result
                }
            }
        })
    }

    fn bit(self, index: u32) -> Bit {
        Bit {
            value: self.value >> index & 1 == 1,
            constant: self.constant >> index & 1 == 1,
            flipped: self.flipped >> index & 1 == 1,
        }
    }

    #[cold]
    fn from_bits(mut bit: impl FnMut(u32) -> Bit) -> Self {
        let mut word = Self::default();
        for index in 0..32 {
            let bit = bit(index);
            word.value |= u32::from(bit.value) << index;
            word.constant |= u32::from(bit.constant) << index;
            word.flipped |= u32::from(bit.flipped) << index;
        }
        word
    }
}

/// Moves bit `i` to bit `2i`.
#[inline]
fn spread(bits: u32) -> u64 {
    let mut x = u64::from(bits);
    x = (x | x << 16) & 0x0000_ffff_0000_ffff;
    x = (x | x << 8) & 0x00ff_00ff_00ff_00ff;
    x = (x | x << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    x = (x | x << 2) & 0x3333_3333_3333_3333;
    (x | x << 1) & 0x5555_5555_5555_5555
}

/// One bit of a [`Word`], for the few rounds that still see the constant initial state.
#[derive(Clone, Copy)]
struct Bit {
    value: bool,
    constant: bool,
    flipped: bool,
}

impl Bit {
    fn allocate<F>(sink: &mut impl Sink<F>, value: bool) -> Self {
        sink.bits(value.into(), 1);
        Self {
            value,
            constant: false,
            flipped: false,
        }
    }

    fn known(self) -> Option<bool> {
        self.constant.then_some(self.value)
    }

    fn not(self) -> Self {
        Self {
            value: !self.value,
            constant: self.constant,
            flipped: !self.flipped,
        }
    }

    fn and<F>(self, sink: &mut impl Sink<F>, other: Self) -> Self {
        match (self.known(), other.known()) {
            (Some(false), _) | (_, Some(true)) => self,
            (_, Some(false)) | (Some(true), _) => other,
            (None, None) => Self::allocate(sink, self.value && other.value),
        }
    }
}
