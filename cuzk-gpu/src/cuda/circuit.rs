//! A circuit on the GPU: its matrices A and B, their reference, and the columns of its key's queries.

use std::ops::Range;

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{BlockRows, ColumnSet, CudaError, DeviceBuffer, DeviceSlice, DeviceWitness, Stream};
use cuzk_synth::{CompiledCircuit, Side};

use super::lane::upload_new;
use super::plain::bytes_of;
use crate::device::reference::small_integer;
use crate::plan::{ByQuery, SCALAR_BYTES};
use crate::{KeyShape, Query, Reference};

/// A longer row gets a warp to itself.
const SHORT_LIMIT: u32 = 24;

// The matrices are uploaded as they were compiled.
const _: () = assert!(cuzk_synth::Term::LINK == 1 << cuzk_ffi::geometry::LINK_BIT);

pub(super) struct DeviceCircuit {
    blocks: Vec<DeviceBlock>,
    rows: usize,
    instances: usize,
    /// The field element that each signed byte stands for.
    byte_values: DeviceBuffer,
    /// The words and the ranks of the columns that each query has bases for.
    densities: ByQuery<Option<[DeviceBuffer; 2]>>,
}

/// Where evaluated rows go.
#[derive(Clone, Copy)]
pub(super) struct RowOutput<'a> {
    pub rows: DeviceSlice<'a>,
    /// What each row is first multiplied by. It may be `rows` itself.
    pub factor: Option<DeviceSlice<'a>>,
    /// If there is one, the other matrix's rows are multiplied by it and added.
    pub other_factor: Option<DeviceSlice<'a>>,
}

struct DeviceBlock {
    a: DeviceMatrix,
    b: DeviceMatrix,
    coefficients: DeviceBuffer,
    small_coefficients: DeviceBuffer,
    /// The position of each of the block's instances among the circuit's.
    positions: Vec<usize>,
    instances: DeviceBuffer,
    instance_words: usize,
}

struct DeviceMatrix {
    starts: DeviceBuffer,
    terms: DeviceBuffer,
    long_rows: DeviceBuffer,
    reference: DeviceBuffer,
}

impl DeviceCircuit {
    pub fn new(ordinal: u32, stream: &Stream, shape: &KeyShape) -> Result<Self, CudaError> {
        let mut circuit = Self::of_matrices(ordinal, stream, shape.circuit(), shape.reference())?;
        for query in Query::OF_WITNESS {
            if let Some(set) = shape.density(query) {
                circuit.densities[query] = Some([
                    upload_new(ordinal, stream, cast_slice(set.bits().words()))?,
                    upload_new(ordinal, stream, cast_slice(set.ranks()))?,
                ]);
            }
        }
        Ok(circuit)
    }

    /// Only what evaluating rows needs.
    pub fn of_matrices(
        ordinal: u32,
        stream: &Stream,
        circuit: &CompiledCircuit<Scalar>,
        reference: Option<&Reference>,
    ) -> Result<Self, CudaError> {
        let upload = |bytes: &[u8]| upload_new(ordinal, stream, bytes);
        let matrix = |block: usize, side: Side| {
            let matrix = circuit.blocks()[block].matrix(side);
            let lengths = matrix.starts().windows(2).map(|pair| pair[1] - pair[0]);
            let long_rows = (0..)
                .zip(lengths)
                .filter(|&(_, length)| length > SHORT_LIMIT);
            let long_rows: Vec<u32> = long_rows.map(|(row, _)| row).collect();
            Ok::<_, CudaError>(DeviceMatrix {
                starts: upload(cast_slice(matrix.starts()))?,
                terms: upload(cast_slice(matrix.terms()))?,
                long_rows: upload(cast_slice(&long_rows))?,
                reference: upload(reference.map_or(&[], |all| cast_slice(all.rows(block, side))))?,
            })
        };
        let block = |block: usize| {
            let mut positions = Vec::new();
            let mut table = Vec::new();
            for (position, instance) in circuit.instances().iter().enumerate() {
                if instance.block == block {
                    positions.push(position);
                    table.extend([instance.first_row as u32, instance.first_column as u32]);
                    table.extend(&instance.links);
                }
            }
            let coefficients = circuit.blocks()[block].coefficients();
            let as_byte = |&value| small_integer(value).unwrap_or(i8::MIN).cast_unsigned();
            Ok(DeviceBlock {
                a: matrix(block, Side::A)?,
                b: matrix(block, Side::B)?,
                coefficients: upload(bytes_of(coefficients))?,
                small_coefficients: upload(&Vec::from_iter(coefficients.iter().map(as_byte)))?,
                instances: upload(cast_slice(&table))?,
                instance_words: table.len().checked_div(positions.len()).unwrap_or(2),
                positions,
            })
        };
        let signed = |byte: u8| Reference::scalar(byte as i8);
        Ok(Self {
            blocks: (0..circuit.blocks().len())
                .map(block)
                .collect::<Result<_, CudaError>>()?,
            rows: circuit.rows(),
            instances: circuit.instances().len(),
            byte_values: upload(bytes_of(&Vec::from_iter((0..=u8::MAX).map(signed))))?,
            densities: ByQuery::new(|_| None),
        })
    }

    /// The columns that a query has bases for. H has none.
    pub fn density(&self, query: Query) -> ColumnSet<'_> {
        let buffers = self.densities[query].as_ref();
        let [words, ranks] = buffers
            .map(|both| both.each_ref().map(DeviceBuffer::slice))
            .unwrap_or_default();
        ColumnSet { words, ranks }
    }

    pub fn all_instances(&self) -> Range<usize> {
        0..self.instances
    }

    /// Evaluates the rows of matrix A or B in some instances. The last instance is followed by rows
    /// of zeros, up to the end of the output.
    pub fn evaluate<'a>(
        &'a self,
        stream: &Stream,
        side: Side,
        instances: Range<usize>,
        witness: &DeviceWitness<'_>,
        output: RowOutput<'a>,
    ) -> Result<(), CudaError> {
        if instances.end == self.instances {
            stream.fill(output.rows.split_at(self.rows * SCALAR_BYTES)?.1, 0)?;
        }
        for block in &self.blocks {
            let (own, other) = match side {
                Side::A => (&block.a, &block.b),
                _ => (&block.b, &block.a),
            };
            let before = |end: usize| block.positions.partition_point(|&position| position < end);
            let wanted = before(instances.start)..before(instances.end);
            let instance_bytes = block.instance_words * size_of::<u32>();
            let instances = block.instances.slice().elements(wanted, instance_bytes)?;
            let rows = |matrix: &'a DeviceMatrix, factor| BlockRows {
                starts: matrix.starts.slice(),
                terms: matrix.terms.slice(),
                coefficients: block.coefficients.slice(),
                small_coefficients: block.small_coefficients.slice(),
                long_rows: matrix.long_rows.slice(),
                short_limit: SHORT_LIMIT,
                instances,
                instance_words: block.instance_words as u32,
                reference: matrix.reference.slice(),
                byte_values: self.byte_values.slice(),
                factor,
            };
            let added = output.other_factor.map(|factor| rows(other, Some(factor)));
            stream.evaluate_rows(output.rows, rows(own, output.factor), added, witness)?;
        }
        Ok(())
    }
}
