//! The windows of an MSM, and their buckets.

use std::ops::Range;

use cuzk_ffi::geometry::SCALAR_BITS;

/// Cuts a scalar into windows whose widths differ by at most one, as `kernels/windows.cuh` does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub count: usize,
    pub(super) narrow_width: usize,
    wide_count: usize,
    outputs: usize,
}

impl Windows {
    pub(super) fn of_scalar(count: usize, outputs: usize) -> Self {
        Self {
            count,
            narrow_width: SCALAR_BITS / count,
            wide_count: SCALAR_BITS % count,
            outputs,
        }
    }

    pub(super) fn of_patterns(witnesses: usize) -> Self {
        Self {
            count: 1,
            narrow_width: witnesses + 1,
            wide_count: 0,
            outputs: 1,
        }
    }

    pub(super) fn widest(self) -> usize {
        self.narrow_width + usize::from(self.wide_count > 0)
    }

    pub(super) fn first_bit(self, window: usize) -> usize {
        window * self.narrow_width + window.min(self.wide_count)
    }

    /// Digits are signed, so each output has half as many buckets in a window as its width can count.
    pub fn buckets(self, windows: Range<usize>) -> usize {
        let before = |w: usize| (w + w.min(self.wide_count)) << (self.narrow_width - 1);
        self.outputs * (before(windows.end) - before(windows.start))
    }

    pub(super) fn all_buckets(self) -> usize {
        self.buckets(0..self.count)
    }
}
