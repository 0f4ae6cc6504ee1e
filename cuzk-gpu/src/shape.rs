//! What a circuit demands of its key.

use std::fmt;

use blstrs::Scalar;
use cuzk_synth::{BitVec, CompiledCircuit, RankedSet, Side, SynthError, Witness};

/// A section of a proving key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Query {
    /// A base for each coefficient of the quotient.
    H,
    /// A base for each auxiliary variable.
    L,
    /// A base for each variable that occurs in matrix A.
    A,
    /// A base for each variable that occurs in matrix B. We blind proofs without it.
    BG1,
    /// The same in G2.
    BG2,
}

impl Query {
    /// In the order of a key file.
    pub const ALL: [Self; 5] = [Self::H, Self::L, Self::A, Self::BG1, Self::BG2];

    /// The queries that proving reads.
    pub(crate) const PROVING: [Self; 4] = [Self::H, Self::L, Self::A, Self::BG2];

    /// The size of a point, in a file and in memory.
    pub fn point_bytes(self) -> usize {
        match self {
            Self::BG2 => 192,
            _ => 96,
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["H", "L", "A", "B-G1", "B-G2"][*self as usize])
    }
}

/// A circuit, and the columns that each query of its key has bases for.
#[derive(Debug)]
pub struct KeyShape {
    circuit: CompiledCircuit<Scalar>,
    l: RankedSet,
    a: RankedSet,
    b: RankedSet,
}

impl KeyShape {
    /// Scans the circuit's matrices.
    pub fn new(circuit: CompiledCircuit<Scalar>) -> Self {
        let (a, b) = rayon::join(|| circuit.density(Side::A), || circuit.density(Side::B));
        let mut aux = BitVec::zeros(circuit.inputs());
        while aux.len() < circuit.columns() {
            aux.push(u64::MAX, (circuit.columns() - aux.len()).min(64) as u32);
        }
        let l = RankedSet::new(aux);
        Self { circuit, l, a, b }
    }

    /// The circuit.
    pub fn circuit(&self) -> &CompiledCircuit<Scalar> {
        &self.circuit
    }

    /// The columns that a query has bases for. Those of H belong to no column.
    pub fn density(&self, query: Query) -> Option<&RankedSet> {
        match query {
            Query::H => None,
            Query::L => Some(&self.l),
            Query::A => Some(&self.a),
            Query::BG1 | Query::BG2 => Some(&self.b),
        }
    }

    /// The number of a query's points.
    pub fn points(&self, query: Query) -> usize {
        let quotient_coefficients = self.circuit.domain_size() - 1;
        self.density(query)
            .map_or(quotient_coefficients, RankedSet::count)
    }

    /// The size of these queries' points.
    pub(crate) fn bytes(&self, queries: &[Query]) -> usize {
        let bytes = |&query: &Query| self.points(query) * query.point_bytes();
        queries.iter().map(bytes).sum()
    }

    /// Fails unless all witnesses are the circuit's.
    pub(crate) fn check(&self, witnesses: &[&Witness<Scalar>]) -> Result<(), SynthError> {
        witnesses
            .iter()
            .try_for_each(|witness| self.circuit.check_shape(witness))
    }

    /// The densities of L, A and B, the queries that multiply the witness.
    pub(crate) fn witness_densities(&self) -> [&RankedSet; 3] {
        [&self.l, &self.a, &self.b]
    }
}
