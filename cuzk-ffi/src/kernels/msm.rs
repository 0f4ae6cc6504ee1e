//! Multi-scalar multiplication, a step at a time.

use std::ops::Range;

use super::columns::{ColumnRange, ColumnSet, DeviceWitness};
use crate::bridge::ffi;
use crate::{Accumulation, CudaError, Curve, DeviceSlice, Extent, MsmLayout, Stream, WindowBatch};

/// A multiplication in its scratch memory. Its buckets are emptied once; each step then recodes its
/// scalars and adds all their windows; at last the buckets are reduced.
#[derive(Clone, Copy)]
pub struct Msm<'a> {
    /// The stream that its kernels are queued on.
    pub stream: &'a Stream,
    /// Its dimensions.
    pub layout: MsmLayout,
    /// The memory that the layout describes.
    pub scratch: DeviceSlice<'a>,
}

impl Msm<'_> {
    fn part(&self, Extent { offset, bytes }: Extent) -> Result<DeviceSlice<'_>, CudaError> {
        self.scratch.get(offset..offset.saturating_add(bytes))
    }

    /// Sets every bucket to the identity.
    pub fn empty_buckets(&self) -> Result<(), CudaError> {
        self.stream.fill(self.part(self.layout.buckets)?, 0)
    }

    /// Recodes the scalars `range`. Unless `reversed_bits` is 0, each lies at its index with that
    /// many bits reversed.
    pub fn recode(
        &self,
        scalars: DeviceSlice<'_>,
        range: Range<usize>,
        reversed_bits: u32,
    ) -> Result<(), CudaError> {
        Ok(ffi::recode(
            &self.stream.0,
            &self.layout,
            self.scratch.0,
            scalars.0,
            range.start,
            range.len(),
            reversed_bits,
        )?)
    }

    /// Lists and recodes those scalars of BLS12-381 that are not zero, each times `scale`, which is
    /// little-endian and not in Montgomery form.
    pub fn recode_nonzero(&self, scalars: DeviceSlice<'_>, scale: &[u8]) -> Result<(), CudaError> {
        Ok(ffi::recode_nonzero(
            &self.stream.0,
            &self.layout,
            self.scratch.0,
            scalars.0,
            scale,
        )?)
    }

    /// Lists and recodes the wide values of those `columns` that have one of the step's `bases`.
    /// They are the terms of this `output`, and follow those of the outputs before it.
    pub fn recode_witness(
        &self,
        witness: &DeviceWitness<'_>,
        columns: &ColumnRange<'_>,
        bases: usize,
        output: u32,
    ) -> Result<(), CudaError> {
        Ok(ffi::recode_witness(
            &self.stream.0,
            &self.layout,
            self.scratch.0,
            &witness.raw(),
            &columns.raw(),
            bases,
            output,
        )?)
    }

    /// Waits for the stream, and returns the number of terms that were last listed.
    pub fn listed_terms(&self) -> Result<usize, CudaError> {
        Ok(self
            .stream
            .download_word(self.part(self.layout.counters)?)? as usize)
    }

    /// Adds the bases of the recoded terms to the buckets of some windows.
    pub fn add_windows(
        &self,
        bases: DeviceSlice<'_>,
        batch: WindowBatch,
        accumulation: Accumulation,
    ) -> Result<(), CudaError> {
        Ok(ffi::add_windows(
            &self.stream.0,
            &self.layout,
            self.scratch.0,
            bases.0,
            &batch,
            &accumulation,
        )?)
    }

    /// Adds each base to the bucket of its column's bits in all witnesses. `ones` has those
    /// witnesses' bits, one witness after another.
    pub fn add_patterns(
        &self,
        bases: DeviceSlice<'_>,
        columns: &ColumnRange<'_>,
        ones: DeviceSlice<'_>,
        accumulation: Accumulation,
    ) -> Result<(), CudaError> {
        Ok(ffi::add_patterns(
            &self.stream.0,
            &self.layout,
            self.scratch.0,
            bases.0,
            &columns.raw(),
            ones.0,
            &accumulation,
        )?)
    }

    /// Uses up the buckets, and writes Jacobian points: one for each witness, or else each output's
    /// partial sums, which `window_sums_kernel` describes.
    pub fn reduce(&self, out: DeviceSlice<'_>) -> Result<(), CudaError> {
        Ok(ffi::reduce_buckets(
            &self.stream.0,
            &self.layout,
            self.scratch.0,
            out.0,
        )?)
    }
}

impl Stream {
    /// Copies the base of each `wide` column among `columns` to that column's rank in `out`.
    pub fn gather_bases(
        &self,
        curve: Curve,
        out: DeviceSlice<'_>,
        bases: DeviceSlice<'_>,
        columns: &ColumnRange<'_>,
        wide: ColumnSet<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::gather_bases(
            &self.0,
            curve,
            out.0,
            bases.0,
            &columns.raw(),
            wide.raw(),
        )?)
    }

    /// Writes one Jacobian point: the sum of the bases of those `columns` whose bit in `ones` is set.
    /// A block of threads runs for each point that `block_sums` has room for.
    pub fn bit_sum(
        &self,
        curve: Curve,
        out: DeviceSlice<'_>,
        bases: DeviceSlice<'_>,
        columns: &ColumnRange<'_>,
        ones: DeviceSlice<'_>,
        block_sums: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::bit_sum(
            &self.0,
            curve,
            out.0,
            bases.0,
            &columns.raw(),
            ones.0,
            block_sums.0,
        )?)
    }
}
