//! Bit vectors in the layout that devices read: 64 bits a word, lowest first.

use std::ops::Range;

/// A growable sequence of bits. Bits past the end of the last word are zero.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BitVec {
    words: Vec<u64>,
    len: usize,
}

impl BitVec {
    /// `len` zeros.
    pub fn zeros(len: usize) -> Self {
        let words = vec![0; len.div_ceil(64)];
        Self { words, len }
    }

    /// `len` bits, of which those in the range are ones.
    pub fn with_ones(range: Range<usize>, len: usize) -> Self {
        let mut bits = Self::default();
        for (word, end) in [(0, range.start), (u64::MAX, range.end), (0, len)] {
            while bits.len < end.min(len) {
                bits.push(word, (end.min(len) - bits.len).min(64) as u32);
            }
        }
        bits
    }

    /// Appends the `count` lowest bits of `bits`, for `count` up to 64.
    #[inline]
    pub fn push(&mut self, bits: u64, count: u32) {
        if count == 0 {
            return;
        }
        let bits = bits & (u64::MAX >> (64 - count));
        let used = (self.len % 64) as u32;
        self.len += count as usize;
        match self.words.last_mut() {
            Some(last) if used > 0 => {
                *last |= bits << used;
                if used + count > 64 {
                    self.words.push(bits >> (64 - used));
                }
            }
            _ => self.words.push(bits),
        }
    }

    /// Removes all bits, and keeps their memory.
    pub(crate) fn clear(&mut self) {
        self.words.clear();
        self.len = 0;
    }

    /// Appends all of `other`.
    pub fn append(&mut self, other: &Self) {
        self.words.reserve(other.words.len());
        for (i, &word) in other.words.iter().enumerate() {
            self.push(word, (other.len - 64 * i).min(64) as u32);
        }
    }

    /// Sets bit `index`, which must exist.
    pub fn set(&mut self, index: usize) {
        self.words[index / 64] |= 1 << (index % 64);
    }

    /// Bit `index`, which must exist.
    #[inline]
    pub fn get(&self, index: usize) -> bool {
        self.words[index / 64] >> (index % 64) & 1 == 1
    }

    /// The number of bits.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bits.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bits, 64 to a word.
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    /// The positions of the set bits, ascending.
    pub fn ones(&self) -> impl Iterator<Item = usize> + '_ {
        self.words.iter().enumerate().flat_map(|(i, &word)| {
            let mut rest = word;
            std::iter::from_fn(move || {
                let bit = (rest != 0).then(|| 64 * i + rest.trailing_zeros() as usize);
                rest &= rest.wrapping_sub(1);
                bit
            })
        })
    }
}

/// A set of columns that also tells each member's position among the members.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RankedSet {
    bits: BitVec,
    ranks: Vec<u32>,
    count: usize,
}

impl RankedSet {
    /// The set of the positions where `bits` is one.
    pub fn new(bits: BitVec) -> Self {
        let mut count = 0;
        let mut ranks = Vec::with_capacity(bits.words.len());
        for word in &bits.words {
            ranks.push(count as u32);
            count += word.count_ones() as usize;
        }
        Self { bits, ranks, count }
    }

    /// How many members are smaller than `column`.
    #[inline]
    pub fn count_below(&self, column: usize) -> usize {
        match self.bits.words.get(column / 64) {
            Some(word) => {
                let below = word & ((1 << (column % 64)) - 1);
                (self.ranks[column / 64] + below.count_ones()) as usize
            }
            None => self.count,
        }
    }

    /// The position of `column` among the members, if it is one.
    #[inline]
    pub fn rank(&self, column: usize) -> Option<usize> {
        self.bits.get(column).then(|| self.count_below(column))
    }

    /// The number of members.
    pub fn count(&self) -> usize {
        self.count
    }

    /// One bit per column.
    pub fn bits(&self) -> &BitVec {
        &self.bits
    }

    pub(crate) fn into_bits(self) -> BitVec {
        self.bits
    }

    /// For each word of [`Self::bits`], the number of members before it.
    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }
}
