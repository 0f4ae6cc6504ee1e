//! A compiled circuit's matrices A and B on the GPU.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{BlockRows, Buffer, CudaError, PackedWitness, Span, Stream};
use cuzk_synth::{Block, CompiledCircuit, Matrix, Side};

use super::gpu::copy_in;
use super::plain::bytes_of;

/// A longer row gets a warp to itself.
const SHORT_LIMIT: u32 = 24;
const SIDES: [Side; 2] = [Side::A, Side::B];

pub(super) struct DeviceCircuit {
    blocks: Vec<DeviceBlock>,
    rows: usize,
}

struct DeviceBlock {
    /// For A and for B: the rows' starts, the terms, and the long rows.
    matrices: [[Buffer; 3]; 2],
    coefficients: Buffer,
    instances: Buffer,
    instance_words: u32,
}

impl DeviceCircuit {
    /// Close to the memory that [`Self::new`] takes.
    pub fn bytes(circuit: &CompiledCircuit<Scalar>) -> usize {
        let matrix = |m: &Matrix| size_of_val(m.starts()) + size_of_val(m.terms());
        let block = |b: &Block<Scalar>| SIDES.map(|side| matrix(b.matrix(side)));
        circuit.blocks().iter().flat_map(block).sum()
    }

    pub fn new(
        ordinal: u32,
        stream: &Stream,
        circuit: &CompiledCircuit<Scalar>,
    ) -> Result<Self, CudaError> {
        let copy = |bytes: &[u8]| copy_in(ordinal, stream, bytes);
        let matrix = |matrix: &Matrix| -> Result<[Buffer; 3], CudaError> {
            let lengths = matrix.starts().windows(2).map(|pair| pair[1] - pair[0]);
            let long = (0..)
                .zip(lengths)
                .filter(|&(_, length)| length > SHORT_LIMIT);
            let long: Vec<u32> = long.map(|(row, _)| row).collect();
            Ok([
                copy(cast_slice(matrix.starts()))?,
                copy(cast_slice(matrix.terms()))?,
                copy(cast_slice(&long))?,
            ])
        };
        let block = |(index, block): (usize, &Block<Scalar>)| {
            let (mut instances, mut instance_words) = (Vec::new(), 2);
            for instance in circuit.instances().iter().filter(|i| i.block == index) {
                instances.extend([instance.first_row as u32, instance.first_column as u32]);
                instances.extend(&instance.links);
                instance_words = 2 + instance.links.len() as u32;
            }
            Ok(DeviceBlock {
                matrices: [
                    matrix(block.matrix(Side::A))?,
                    matrix(block.matrix(Side::B))?,
                ],
                coefficients: copy(bytes_of(block.coefficients()))?,
                instances: copy(cast_slice(&instances))?,
                instance_words,
            })
        };
        let blocks = circuit.blocks().iter().enumerate().map(block);
        Ok(Self {
            blocks: blocks.collect::<Result<_, CudaError>>()?,
            rows: circuit.rows(),
        })
    }

    /// Fills each of `out` with a matrix times the witness, and zeros after the last row.
    pub fn evaluate(
        &self,
        stream: &Stream,
        witness: PackedWitness<'_>,
        out: [Span<'_>; 2],
    ) -> Result<(), CudaError> {
        for (side, out) in out.into_iter().enumerate() {
            stream.fill(out.split_at(self.rows * size_of::<Scalar>()).1, 0)?;
            for block in &self.blocks {
                let [starts, terms, long_rows] = block.matrices[side].each_ref().map(Buffer::span);
                let rows = BlockRows {
                    starts,
                    terms,
                    coefficients: block.coefficients.span(),
                    long_rows,
                    short_limit: SHORT_LIMIT,
                    instances: block.instances.span(),
                    instance_words: block.instance_words,
                };
                stream.evaluate_rows(out, rows, witness)?;
            }
        }
        Ok(())
    }
}
