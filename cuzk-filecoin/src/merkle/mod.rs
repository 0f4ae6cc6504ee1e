//! Filecoin's Merkle trees: their shapes, their proofs, and the circuits that check those.

mod proof;
mod sample;
mod trace;

use blstrs::Scalar;
use cuzk_synth::Sink;

pub(crate) use proof::{Level, MerkleProof};
pub(crate) use sample::{random_node, SampleTree};
pub(crate) use trace::{climb, trace_inclusion};

use crate::hash::{poseidon, sha_node};
use crate::CircuitId;

/// The hash function and the arity of each level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// The binary SHA-256 tree over a sector's data, with this many levels.
    Data(usize),
    /// A Poseidon tree: `base` levels of arity 8, then perhaps one of 8, then perhaps one of 2.
    Replica { base: usize, sub: bool, top: bool },
}

impl Shape {
    pub fn data(circuit: CircuitId) -> Self {
        Self::Data(circuit.nodes().ilog2() as usize)
    }

    pub fn replica(circuit: CircuitId) -> Self {
        let bits = circuit.nodes().ilog2() as usize;
        let sub = bits >= 30;
        let top = bits == 31;
        let base = bits / 3 - usize::from(sub);
        Self::Replica { base, sub, top }
    }

    /// The number of levels in the base tree, the sub-tree and the top tree.
    fn parts(self) -> [usize; 3] {
        match self {
            Self::Data(levels) => [levels, 0, 0],
            Self::Replica { base, sub, top } => [base, sub.into(), top.into()],
        }
    }

    /// The number of levels above the leaves.
    pub fn height(self) -> usize {
        self.parts().iter().sum()
    }

    /// The number of children of a node at `level + 1`.
    fn arity(self, level: usize) -> usize {
        match self {
            Self::Replica { base, .. } if level <= base => 8,
            _ => 2,
        }
    }

    /// The number of leaves under a node at `level`.
    fn leaves_under(self, level: usize) -> u64 {
        (0..level).map(|below| self.arity(below) as u64).product()
    }

    fn hash(self, sink: &mut impl Sink<Scalar>, children: &[Scalar]) -> Scalar {
        match self {
            Self::Data(_) => sha_node(sink, children[0], children[1]),
            Self::Replica { .. } => poseidon(sink, children),
        }
    }
}
