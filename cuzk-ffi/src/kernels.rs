//! The kernels. Field elements are in Montgomery form; `cuda-src/kernels` gives the layouts.

use std::ops::Range;

use crate::bridge::ffi;
use crate::{CudaError, Curve, MsmPlan, MsmSize, Span, Stream};

/// A set of columns on the device.
#[derive(Clone, Copy, Debug)]
pub struct Set<'a> {
    /// One bit per column, in 64-bit words.
    pub words: Span<'a>,
    /// For each word, the number of members before it, in 32 bits.
    pub ranks: Span<'a>,
}

impl Set<'_> {
    fn raw(self) -> ffi::SetSpans {
        let (words, ranks) = (self.words.0, self.ranks.0);
        ffi::SetSpans { words, ranks }
    }
}

/// A witness on the device.
#[derive(Clone, Copy, Debug)]
pub struct PackedWitness<'a> {
    /// One bit per column: whether its value is the bit 1.
    pub ones: Span<'a>,
    /// The columns whose values are listed.
    pub wide: Set<'a>,
    /// Their values.
    pub values: Span<'a>,
}

/// One matrix of a block, and the block's instances.
#[derive(Clone, Copy, Debug)]
pub struct BlockRows<'a> {
    /// Where each row starts among the terms, and where the last ends.
    pub starts: Span<'a>,
    /// Pairs of a column and the index of a coefficient.
    pub terms: Span<'a>,
    /// The coefficients, starting with 1 and −1.
    pub coefficients: Span<'a>,
    /// The rows that have more terms than `short_limit`.
    pub long_rows: Span<'a>,
    /// The most terms that one thread sums.
    pub short_limit: u32,
    /// For each instance its first row, its first column, and its links.
    pub instances: Span<'a>,
    /// The 32-bit words that one instance takes.
    pub instance_words: u32,
}

/// Some of a query's bases.
#[derive(Clone, Copy, Debug)]
pub struct Bases<'a> {
    /// The points.
    pub points: Span<'a>,
    /// The index of the first of them in the query.
    pub first: usize,
}

impl Bases<'_> {
    fn raw(self) -> ffi::Bases {
        let (points, first) = (self.points.0, self.first);
        ffi::Bases { points, first }
    }
}

/// All scalars of a multiplication, and which base each goes with.
#[derive(Clone, Copy, Debug)]
pub enum Scalars<'a> {
    /// In the order of their bases.
    Natural(Span<'a>),
    /// Each at its base's index with this many bits reversed.
    BitReversed(Span<'a>, u32),
    /// The scalars, and their bases as [`Stream::find_wide_bases`] lists them.
    Listed(Span<'a>, Span<'a>),
}

impl Stream {
    /// Writes each instance's rows times the witness to their places in `out`.
    pub fn evaluate_rows(
        &self,
        out: Span<'_>,
        block: BlockRows<'_>,
        witness: PackedWitness<'_>,
    ) -> Result<(), CudaError> {
        let block = ffi::BlockSpans {
            starts: block.starts.0,
            terms: block.terms.0,
            coefficients: block.coefficients.0,
            long_rows: block.long_rows.0,
            short_limit: block.short_limit,
            instances: block.instances.0,
            instance_words: block.instance_words,
        };
        let witness = ffi::WitnessSpans {
            ones: witness.ones.0,
            wide: witness.wide.raw(),
            values: witness.values.0,
        };
        Ok(ffi::evaluate_rows(&self.0, out.0, &block, &witness)?)
    }

    /// Lists, for each wide column, its base in a query that has bases for `density`.
    pub fn find_wide_bases(
        &self,
        out: Span<'_>,
        wide: Set<'_>,
        density: Set<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::find_wide_bases(
            &self.0,
            out.0,
            wide.raw(),
            density.raw(),
        )?)
    }

    /// Transforms scalars of `curve` in place, unscaled, from natural order to bit-reversed.
    pub fn ntt(
        &self,
        curve: Curve,
        data: Span<'_>,
        roots: Span<'_>,
        inverse: bool,
    ) -> Result<(), CudaError> {
        Ok(ffi::ntt(&self.0, curve, data.0, roots.0, inverse)?)
    }

    /// Undoes bit-reversed order in place, and multiplies by `scale`.
    pub fn reorder(&self, curve: Curve, data: Span<'_>, scale: &[u8]) -> Result<(), CudaError> {
        Ok(ffi::reorder(&self.0, curve, data.0, scale)?)
    }

    /// Turns the rows `a` and `b` into the quotient's coefficients, in `a`, in bit-reversed order.
    ///
    /// The scales are `−1/2n³` and `−1/2n`. `b` and `spare` are overwritten.
    pub fn quotient(
        &self,
        [a, b, spare]: [Span<'_>; 3],
        roots: Span<'_>,
        [d_scale, c_scale]: [&[u8]; 2],
    ) -> Result<(), CudaError> {
        Ok(ffi::quotient(
            &self.0, a.0, b.0, spare.0, roots.0, d_scale, c_scale,
        )?)
    }

    /// Plans a multiplication.
    pub fn plan_msm(&self, size: &MsmSize) -> Result<MsmPlan, CudaError> {
        Ok(ffi::plan_msm(&self.0, size)?)
    }

    /// Adds the scalars `range`, whose bases are all in `bases`, to the buckets in `scratch`.
    /// Unless `resume` is set, the buckets are emptied first. It takes a call for each of the
    /// plan's batches, in order.
    pub fn msm_step(
        &self,
        size: &MsmSize,
        bases: Bases<'_>,
        (scalars, range): (Scalars<'_>, Range<usize>),
        (batch, resume): (u32, bool),
        scratch: Span<'_>,
    ) -> Result<(), CudaError> {
        let (scalars, listed, reversed_bits) = match scalars {
            Scalars::Natural(values) => (values, Span::default(), 0),
            Scalars::BitReversed(values, bits) => (values, Span::default(), bits),
            Scalars::Listed(values, list) => (values, list, 0),
        };
        let step = ffi::MsmStep {
            bases: bases.raw(),
            scalars: scalars.0,
            listed: listed.0,
            first: range.start,
            count: range.len(),
            reversed_bits,
            batch,
            resume,
        };
        Ok(ffi::msm_step(&self.0, size, &step, scratch.0)?)
    }

    /// Adds `bases`, those of the columns of `density` in `words`, each to the bucket of its
    /// column's bits in all witnesses. `ones` has those witnesses' bits, one after another.
    pub fn pattern_step(
        &self,
        size: &MsmSize,
        (bases, density, words): (Bases<'_>, Set<'_>, Range<usize>),
        ones: Span<'_>,
        resume: bool,
        scratch: Span<'_>,
    ) -> Result<(), CudaError> {
        let step = ffi::PatternStep {
            bases: bases.raw(),
            ones: ones.0,
            density: density.raw(),
            first_word: words.start,
            end_word: words.end,
            resume,
        };
        Ok(ffi::pattern_step(&self.0, size, &step, scratch.0)?)
    }

    /// Copies the listed bases, which are all in `bases`, and the identity where none is listed.
    pub fn gather_bases(
        &self,
        curve: Curve,
        out: Span<'_>,
        bases: Bases<'_>,
        listed: Span<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::gather_bases(
            &self.0,
            curve,
            out.0,
            bases.raw(),
            listed.0,
        )?)
    }

    /// Reduces the buckets in `scratch` to the points that the plan describes.
    pub fn msm_finish(
        &self,
        size: &MsmSize,
        out: Span<'_>,
        scratch: Span<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::msm_finish(&self.0, size, out.0, scratch.0)?)
    }

    /// The scratch memory that suffices for [`Self::bit_sum`].
    pub const BIT_SUM_SCRATCH: usize = 1 << 20;

    /// Writes one Jacobian point: the sum of the bases of the columns in both sets.
    pub fn bit_sum(
        &self,
        curve: Curve,
        out: Span<'_>,
        (bases, density): (Bases<'_>, Set<'_>),
        ones: Span<'_>,
        scratch: Span<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::bit_sum(
            &self.0,
            curve,
            out.0,
            bases.raw(),
            ones.0,
            density.raw(),
            scratch.0,
        )?)
    }

    /// Decodes a key file's points in place. Lowers `first_bad`, 32 bits, to the index of any
    /// point that is not on the curve.
    pub fn decode_points(
        &self,
        curve: Curve,
        points: Span<'_>,
        first_bad: Span<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::decode_points(&self.0, curve, points.0, first_bad.0)?)
    }

    /// Writes each scalar times the table's generator, encoded as in a key file. `scratch` has
    /// twice the size of `out`.
    pub fn multiply_generator(
        &self,
        curve: Curve,
        out: Span<'_>,
        scalars: Span<'_>,
        table: Span<'_>,
        scratch: Span<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::multiply_generator(
            &self.0, curve, out.0, scalars.0, table.0, scratch.0,
        )?)
    }
}
