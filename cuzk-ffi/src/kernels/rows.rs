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
    /// What each of the circuit's rows is multiplied by.
    pub factor: Option<DeviceSlice<'a>>,
}

impl BlockRows<'_> {
    fn raw(&self) -> ffi::BlockRegions {
        ffi::BlockRegions {
            starts: self.starts.0,
            terms: self.terms.0,
            coefficients: self.coefficients.0,
            small_coefficients: self.small_coefficients.0,
            long_rows: self.long_rows.0,
            short_limit: self.short_limit,
            instances: self.instances.0,
            instance_words: self.instance_words,
            reference: self.reference.0,
            byte_values: self.byte_values.0,
            factor: self.factor.unwrap_or_default().0,
        }
    }
}

impl Stream {
    /// Multiplies each instance's rows with the witness, and adds those of the same instances of an
    /// `added` matrix. `out` has an element for each row of the circuit, and rows beyond its end are
    /// dropped. It may be the factor of `block`.
    pub fn evaluate_rows(
        &self,
        out: DeviceSlice<'_>,
        block: BlockRows<'_>,
        added: Option<BlockRows<'_>>,
        witness: &DeviceWitness<'_>,
    ) -> Result<(), CudaError> {
        let (stream, block, witness) = (&self.0, &block.raw(), &witness.raw());
        Ok(match added {
            Some(added) => ffi::evaluate_sum_of_rows(stream, out.0, block, &added.raw(), witness),
            None => ffi::evaluate_rows(stream, out.0, block, witness),
        }?)
    }
}
