//! Witnesses and sets of columns on the device.

use std::ops::Range;

use crate::bridge::ffi;
use crate::DeviceSlice;

/// A set of columns.
#[derive(Clone, Copy, Debug)]
pub struct ColumnSet<'a> {
    /// One bit per column, in 64-bit words.
    pub words: DeviceSlice<'a>,
    /// For each word, the number of members before it, in 32 bits.
    pub ranks: DeviceSlice<'a>,
}

impl ColumnSet<'_> {
    pub(super) fn raw(self) -> ffi::SetRegions {
        ffi::SetRegions {
            words: self.words.0,
            ranks: self.ranks.0,
        }
    }
}

/// The columns that some consecutive bases of a query belong to.
#[derive(Clone, Debug)]
pub struct ColumnRange<'a> {
    /// The columns that the whole query has bases for.
    pub density: ColumnSet<'a>,
    /// The range, in words of 64 columns.
    pub words: Range<usize>,
    /// The index in the query of the range's first base.
    pub first_base: usize,
}

impl ColumnRange<'_> {
    pub(super) fn raw(&self) -> ffi::ColumnRange {
        ffi::ColumnRange {
            density: self.density.raw(),
            first_word: self.words.start,
            end_word: self.words.end,
            first_base: self.first_base,
        }
    }
}

/// A witness, with all or some of its wide values.
#[derive(Clone, Debug)]
pub struct DeviceWitness<'a> {
    /// One bit per column: whether its value is the bit 1.
    pub ones: DeviceSlice<'a>,
    /// The columns whose values are listed.
    pub wide: ColumnSet<'a>,
    /// Their values.
    pub values: DeviceSlice<'a>,
    /// The ranks of wide values that are left out of `values`, where the later ones move up.
    pub omitted: Range<usize>,
}

impl DeviceWitness<'_> {
    pub(super) fn raw(&self) -> ffi::WitnessRegions {
        ffi::WitnessRegions {
            ones: self.ones.0,
            wide: self.wide.raw(),
            values: self.values.0,
            linked_values: self.omitted.start as u32,
            omitted_values: self.omitted.len() as u32,
        }
    }
}
