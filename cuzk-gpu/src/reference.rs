//! The reference rows of a derived key.

use blstrs::Scalar;
use cuzk_synth::{CompiledCircuit, Side};

/// The vectors α and β that proving with a derived key subtracts from the rows of A and of B.
///
/// Every instance of a block has the same reference, so it is stored once for each block. Any
/// reference gives the same proof; the more rows of a witness equal it, the faster the proof is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reference {
    /// For each block of the circuit, α and β with one small integer for each of its rows.
    blocks: Vec<[Vec<i8>; 2]>,
}

impl Reference {
    /// The reference that is zero in every row.
    pub fn zero(circuit: &CompiledCircuit<Scalar>) -> Self {
        let zeros = |rows| [vec![0; rows], vec![0; rows]];
        let blocks = circuit.blocks().iter().map(|block| zeros(block.rows()));
        Self {
            blocks: blocks.collect(),
        }
    }

    /// The reference for one matrix of a block. Matrix C has none.
    pub fn rows(&self, block: usize, side: Side) -> &[i8] {
        let sides = self.blocks.get(block);
        let rows = sides.and_then(|sides| sides.get(side as usize));
        rows.map_or(&[], Vec::as_slice)
    }
}
