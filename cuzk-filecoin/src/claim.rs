//! A request that passed its checks.

use bellperson::groth16::aggregate::AggregateProof;
use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_synth::Witness;
use rayon::prelude::*;

use crate::{CircuitId, Fault, RequestError, StockError};

/// The operations that differ between the kinds of proof.
pub(crate) trait Statement: Send + Sync {
    fn partitions(&self) -> usize;

    /// Derives a partition's public inputs from commitments and challenges alone, as a verifier does.
    fn public_inputs(&self, partition: usize) -> Vec<Scalar>;

    /// A partition's witness, in the memory of a `recycled` one if there is one.
    fn witness(
        &self,
        partition: usize,
        recycled: Option<Witness<Scalar>>,
    ) -> Result<Witness<Scalar>, RequestError>;

    fn aggregation_transcript(&self) -> Option<[u8; 32]> {
        None
    }

    fn verify_with_stock(&self, proof: &[u8]) -> anyhow::Result<bool>;
}

/// A request whose vanilla proofs hold, so that each partition satisfies its circuit.
pub struct Claim {
    circuit: CircuitId,
    statement: Box<dyn Statement>,
}

impl Claim {
    pub(crate) fn new(circuit: CircuitId, statement: Box<dyn Statement>) -> Self {
        Self { circuit, statement }
    }

    /// The circuit of every partition.
    pub fn circuit(&self) -> CircuitId {
        self.circuit
    }

    /// The number of Groth16 proofs needed.
    pub fn partitions(&self) -> usize {
        self.statement.partitions()
    }

    /// A partition's public inputs, derived without the witness.
    pub fn public_inputs(&self, partition: usize) -> Result<Vec<Scalar>, RequestError> {
        self.ensure_exists(partition)?;
        Ok(self.statement.public_inputs(partition))
    }

    /// Computes a partition's witness, in parallel.
    pub fn witness(&self, partition: usize) -> Result<Witness<Scalar>, RequestError> {
        self.witness_in(partition, None)
    }

    /// Like [`Self::witness`], but reuses the memory of a `recycled` witness if there is one.
    pub fn witness_in(
        &self,
        partition: usize,
        recycled: Option<Witness<Scalar>>,
    ) -> Result<Witness<Scalar>, RequestError> {
        self.ensure_exists(partition)?;
        self.statement.witness(partition, recycled)
    }

    /// For a non-interactive PoRep, whose partitions are aggregated with SnarkPack, the bytes that
    /// the aggregate is bound to. Other proofs are their partitions' proofs, concatenated.
    pub fn aggregation_transcript(&self) -> Option<[u8; 32]> {
        self.statement.aggregation_transcript()
    }

    /// Asks the stock Filecoin verifier.
    ///
    /// It finds its keys through `FIL_PROOFS_PARAMETER_CACHE`, which it reads once per process.
    pub fn verify_with_stock(&self, proof: &[u8]) -> Result<bool, StockError> {
        Ok(self.statement.verify_with_stock(proof)?)
    }

    /// Whether `proof` has the length and the encoding of this claim's proofs. An error of the stock
    /// verifier for such a proof is about its own keys or settings, and is no verdict.
    #[doc(hidden)]
    pub fn is_well_formed(&self, proof: &[u8]) -> bool {
        match self.aggregation_transcript() {
            Some(_) => AggregateProof::<Bls12>::read(proof).is_ok(),
            None => Proof::<Bls12>::read_many(proof, self.partitions()).is_ok(),
        }
    }

    fn ensure_exists(&self, partition: usize) -> Result<(), Fault> {
        let count = self.partitions();
        match partition < count {
            true => Ok(()),
            false => Err(Fault::new(
                "partition",
                format_args!("{partition} is not among the request's {count}"),
            )),
        }
    }
}

impl std::fmt::Debug for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Claim({}, {} partitions)",
            self.circuit,
            self.partitions()
        )
    }
}

/// Collects parallel results so that the first error in order wins, whichever came first in time.
pub(crate) fn in_parallel<T: Send>(
    results: impl ParallelIterator<Item = Result<T, Fault>>,
) -> Result<Vec<T>, Fault> {
    results.collect::<Vec<_>>().into_iter().collect()
}
