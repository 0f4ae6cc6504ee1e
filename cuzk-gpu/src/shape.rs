//! What a circuit demands of its key.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_synth::{BitVec, CompiledCircuit, RankedSet, Side, SynthError, Witness};

use crate::Reference;

/// A section of a proving key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

    /// Those of them that multiply the witness.
    pub(crate) const OF_WITNESS: [Self; 3] = [Self::L, Self::A, Self::BG2];

    /// The size of a point's coordinate.
    pub(crate) fn coordinate_bytes(self) -> usize {
        self.point_bytes() / 2
    }

    /// The size of a point in Jacobian coordinates, in which kernels leave their results.
    pub(crate) fn jacobian_bytes(self) -> usize {
        3 * self.coordinate_bytes()
    }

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

/// Which points a key has for the queries H and L.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyForm {
    /// Those of bellperson's key file.
    #[default]
    Stock,
    /// Those derived from them, with which a proof takes four NTTs instead of six.
    Derived,
}

impl fmt::Display for KeyForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stock => "stock",
            Self::Derived => "derived",
        })
    }
}

/// A circuit, and the columns that each query of its key has bases for. Clones share the circuit.
#[derive(Clone, Debug)]
pub struct KeyShape {
    circuit: Arc<CompiledCircuit<Scalar>>,
    l: Arc<RankedSet>,
    a: Arc<RankedSet>,
    b: Arc<RankedSet>,
    most_wide: usize,
    usual_batch: usize,
    reference: Option<Arc<Reference>>,
}

/// The set of a circuit's columns from `first` on.
fn columns_from(first: usize, circuit: &CompiledCircuit<Scalar>) -> Arc<RankedSet> {
    let columns = circuit.columns();
    Arc::new(RankedSet::new(BitVec::with_ones(first..columns, columns)))
}

impl KeyShape {
    /// The shape of the circuit's stock key. This scans the circuit's matrices.
    pub fn new(circuit: CompiledCircuit<Scalar>) -> Self {
        let (a, b) = rayon::join(|| circuit.density(Side::A), || circuit.density(Side::B));
        Self {
            l: columns_from(circuit.inputs(), &circuit),
            a: Arc::new(a),
            b: Arc::new(b),
            most_wide: circuit.columns(),
            usual_batch: 1,
            reference: None,
            circuit: Arc::new(circuit),
        }
    }

    /// Says that witnesses have at most this many wide values, that is, values other than 0 and 1,
    /// so that no memory is set aside for more.
    pub fn with_most_wide(self, most_wide: usize) -> Self {
        let most_wide = most_wide.min(self.circuit.columns());
        Self { most_wide, ..self }
    }

    /// Says how many witnesses usually come together. If they are sparse, the plan expects them to
    /// share their passes over the key.
    pub fn with_usual_batch(self, usual_batch: NonZeroUsize) -> Self {
        let usual_batch = usual_batch.get();
        Self {
            usual_batch,
            ..self
        }
    }

    pub(crate) fn usual_batch(&self) -> usize {
        self.usual_batch
    }

    /// The shape of the key that is derived from this one with a reference. Its query H has a base
    /// for each row of the domain, and its query L one for each column, the public inputs included.
    /// Either may contain the identity.
    pub fn derived(&self, reference: Arc<Reference>) -> Self {
        Self {
            l: columns_from(0, &self.circuit),
            reference: Some(reference),
            ..self.clone()
        }
    }

    /// The circuit.
    pub fn circuit(&self) -> &CompiledCircuit<Scalar> {
        &self.circuit
    }

    /// Whether this is the shape of a stock key or of a derived one.
    pub fn form(&self) -> KeyForm {
        match self.reference {
            Some(_) => KeyForm::Derived,
            None => KeyForm::Stock,
        }
    }

    /// The reference of a derived key.
    pub fn reference(&self) -> Option<&Reference> {
        self.reference.as_deref()
    }

    /// The most wide values that a witness is expected to have.
    pub fn most_wide(&self) -> usize {
        self.most_wide
    }

    /// The columns that a query has bases for. The bases of H belong to no column.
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
        match (self.density(query), self.form()) {
            (Some(columns), _) => columns.count(),
            (None, KeyForm::Stock) => self.circuit.domain_size() - 1,
            (None, KeyForm::Derived) => self.circuit.domain_size(),
        }
    }

    /// Whether a point of this query may be the identity, which bellperson never writes.
    pub fn admits_identity(&self, query: Query) -> bool {
        self.form() == KeyForm::Derived && matches!(query, Query::H | Query::L)
    }

    /// The size of these queries' points.
    pub fn bytes(&self, queries: &[Query]) -> usize {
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

/// The points of a key, as a key file encodes them.
pub trait KeySource: Send + Sync {
    /// Fills `bytes` with a query's points from index `first`.
    fn read(&self, query: Query, first: usize, bytes: &mut [u8]) -> std::io::Result<()>;
}
