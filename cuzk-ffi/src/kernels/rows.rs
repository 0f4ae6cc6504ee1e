//! Row evaluation.

use super::columns::DeviceWitness;
use crate::bridge::ffi;
use crate::{CudaError, DeviceSlice, Stream};

/// One matrix of a block, and some of the block's instances.
#[derive(Clone, Copy, Debug)]
pub struct BlockRows<'a> {
    /// Where each row starts among the terms, and where the last ends.
    pub starts: DeviceSlice<'a>,
    /// Pairs of a column and the index of a coefficient.
    pub terms: DeviceSlice<'a>,
    /// The coefficients, starting with 1 and −1.
    pub coefficients: DeviceSlice<'a>,
    /// Each of them as a signed byte, or −128 if no other byte stands for it.
    pub small_coefficients: DeviceSlice<'a>,
    /// The rows that have more terms than `short_limit`.
    pub long_rows: DeviceSlice<'a>,
    /// The most terms that one thread sums.
    pub short_limit: u32,
    /// For each instance its first row, its first column, and its links.
    pub instances: DeviceSlice<'a>,
    /// The 32-bit words that one instance takes.
    pub instance_words: u32,
    /// Empty, or a signed byte for each row, which is subtracted from it.
    pub reference: DeviceSlice<'a>,
    /// The field element that each of the 256 signed bytes stands for.
    pub byte_values: DeviceSlice<'a>,
}

/// Where evaluated rows go.
#[derive(Clone, Copy, Debug)]
pub struct RowOutput<'a> {
    /// An element for each row of the circuit. Rows beyond its end are dropped.
    pub rows: DeviceSlice<'a>,
    /// What each row is first multiplied by. It may be `rows` itself.
    pub factor: Option<DeviceSlice<'a>>,
    /// Whether the result is added to `rows`, and does not replace them.
    pub accumulates: bool,
}

impl Stream {
    /// Multiplies each instance's rows with the witness.
    pub fn evaluate_rows(
        &self,
        output: RowOutput<'_>,
        block: BlockRows<'_>,
        witness: &DeviceWitness<'_>,
    ) -> Result<(), CudaError> {
        let output = ffi::RowOutput {
            rows: output.rows.0,
            factor: output.factor.unwrap_or_default().0,
            accumulates: output.accumulates,
        };
        let block = ffi::BlockRegions {
            starts: block.starts.0,
            terms: block.terms.0,
            coefficients: block.coefficients.0,
            small_coefficients: block.small_coefficients.0,
            long_rows: block.long_rows.0,
            short_limit: block.short_limit,
            instances: block.instances.0,
            instance_words: block.instance_words,
            reference: block.reference.0,
            byte_values: block.byte_values.0,
        };
        Ok(ffi::evaluate_rows(
            &self.0,
            &output,
            &block,
            &witness.raw(),
        )?)
    }
}
