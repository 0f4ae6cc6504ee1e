//! The proof of replication, in all four variants.

mod graph;
mod payload;
mod sample;
mod trace;
mod wire;

use blstrs::Scalar;
use cuzk_synth::{Discard, Sink, Witness};
use ff::Field;
use filecoin_proofs_api::{ApiFeature, RegisteredSealProof};
use rayon::prelude::*;
use sha2::{Digest, Sha256};

pub use payload::{compact, porep_request, Phase1Text};
pub(crate) use sample::fill_sample;
pub use sample::SectorData;

use self::graph::{replica_id, Challenge, Parameters};
use self::trace::Sector;
use self::wire::{Partitions, Phase1Output, PAYLOAD};
use crate::claim::{in_parallel, Statement};
use crate::error::{ensure, ensure_count, Within};
use crate::proof_type::{prover_id, ProofType};
use crate::{CircuitId, Fault, Request, RequestError};

struct PoRep {
    seal: RegisteredSealProof,
    miner: u64,
    sector_number: u64,
    ticket: [u8; 32],
    seed: [u8; 32],
    sector: Sector,
    challenges: Vec<Vec<Challenge>>,
    proofs: Partitions,
}

/// The seal type that a payload says it has.
pub(crate) fn labelled_type(envelope: &[u8]) -> Result<u64, Fault> {
    #[derive(serde::Deserialize)]
    struct Label {
        registered_proof: RegisteredSealProof,
    }
    Ok(wire::open::<Label>(envelope)?.registered_proof as u64)
}

pub(crate) fn challenges_per_partition(circuit: CircuitId) -> usize {
    Parameters::of(ProofType::usual(circuit)).challenges_per_partition()
}

/// The payload in the stock crates' own types.
pub(crate) fn stock_output(
    request: &Request,
) -> Result<filecoin_proofs_api::seal::SealCommitPhase1Output, Fault> {
    wire::open(&request.vanilla_proof)
}

pub(crate) fn check(
    request: &Request,
    proof_type: ProofType,
) -> Result<Box<dyn Statement>, RequestError> {
    let output = payload::read(&request.vanilla_proof)?;
    check_identity(request, proof_type, &output)?;
    let parameters = Parameters::of(proof_type);
    let (size, proofs) = output.vanilla_proofs.into_parts();
    if size != proof_type.circuit.size {
        let other = CircuitId {
            size,
            ..proof_type.circuit
        };
        return Err(request.type_mismatch(format!("the vanilla proofs are those of {other}")));
    }
    ensure_count("vanilla_proofs", proofs.len(), parameters.partitions).within(PAYLOAD)?;
    for (k, partition) in proofs.iter().enumerate() {
        let field = format!("vanilla_proofs[{k}]");
        let expected = parameters.challenges_per_partition();
        ensure_count(&field, partition.len(), expected).within(PAYLOAD)?;
    }

    let first = &proofs[0][0];
    let porep = PoRep {
        seal: proof_type.seal(),
        miner: request.miner_id,
        sector_number: request.sector_number,
        ticket: output.ticket,
        seed: output.seed,
        sector: Sector {
            circuit: proof_type.circuit,
            layers: parameters.layers,
            replica_id: output.replica_id.0,
            comm_d: output.comm_d.0,
            comm_r: output.comm_r.0,
            comm_c: first.replica_column_proofs.c_x.inclusion_proof.root(),
            comm_r_last: first.comm_r_last_proof.root(),
        },
        challenges: parameters.challenges(output.replica_id.0, output.comm_r.0, output.seed),
        proofs,
    };
    for partition in 0..porep.partitions() {
        porep.run::<Discard>(partition)?;
    }
    Ok(Box::new(porep))
}

/// The replica id commits to the miner, the sector and the seal type. The payload's own label of
/// its type is no evidence: SupraSeal's batch sealer always writes the same one.
fn check_identity(
    request: &Request,
    proof_type: ProofType,
    output: &Phase1Output,
) -> Result<(), RequestError> {
    const ZERO: &str = "is all zeros";
    ensure(output.seed != [0; 32], "seed", ZERO).within(PAYLOAD)?;
    ensure(output.comm_r.0 != Scalar::ZERO, "comm_r", ZERO).within(PAYLOAD)?;
    ensure(output.comm_d.0 != Scalar::ZERO, "comm_d", ZERO).within(PAYLOAD)?;

    let sealed_as =
        |seal| replica_id(request, seal, &output.ticket, output.comm_d.0) == output.replica_id.0;
    if sealed_as(proof_type.seal()) {
        return Ok(());
    }
    let mut types = (0..).map_while(|number| ProofType::new(request.kind, number).ok());
    if let Some(other) = types.find(|other| sealed_as(other.seal())) {
        let evidence = format!("the sector was sealed as type {}", other.number);
        return Err(request.type_mismatch(evidence));
    }
    let miner = request.miner_id;
    let sector = request.sector_number;
    let problem =
        format!("does not follow from miner {miner}, sector {sector}, the ticket and comm_d");
    Ok(Err(Fault::new("replica_id", problem)).within(PAYLOAD)?)
}

impl PoRep {
    /// Traces the prefix and each challenge of a partition into a sink of its own.
    fn run<S: Sink<Scalar> + Default + Send>(&self, k: usize) -> Result<Vec<S>, Fault> {
        let instance = |position: usize| {
            let mut sink = S::default();
            match position.checked_sub(1) {
                None => self.sector.trace_prefix(&mut sink),
                Some(i) => (self.sector)
                    .trace_challenge(&mut sink, &self.challenges[k][i], &self.proofs[k][i])
                    .within(format_args!("vanilla_proofs[{k}][{i}]")),
            }
            .within(PAYLOAD)?;
            Ok(sink)
        };
        in_parallel((0..1 + self.proofs[k].len()).into_par_iter().map(instance))
    }
}

impl Statement for PoRep {
    fn partitions(&self) -> usize {
        self.proofs.len()
    }

    fn public_inputs(&self, partition: usize) -> Vec<Scalar> {
        let mut inputs = vec![
            self.sector.replica_id,
            self.sector.comm_d,
            self.sector.comm_r,
        ];
        for &Challenge { node, parents } in &self.challenges[partition] {
            let nodes = [node].into_iter().chain(parents).chain([node; 3]);
            inputs.extend(nodes.map(Scalar::from));
        }
        inputs
    }

    fn witness(
        &self,
        partition: usize,
        recycled: Option<Witness<Scalar>>,
    ) -> Result<Witness<Scalar>, RequestError> {
        Ok(Witness::join(self.run(partition)?, recycled))
    }

    fn aggregation_transcript(&self) -> Option<[u8; 32]> {
        let aggregated = self.seal.feature_enabled(ApiFeature::NonInteractivePoRep);
        aggregated.then(|| Sha256::digest(self.sector.comm_r.to_bytes_le()).into())
    }

    fn verify_with_stock(&self, proof: &[u8]) -> anyhow::Result<bool> {
        filecoin_proofs_api::seal::verify_seal(
            self.seal,
            self.sector.comm_r.to_bytes_le(),
            self.sector.comm_d.to_bytes_le(),
            prover_id(self.miner),
            self.sector_number.into(),
            self.ticket,
            self.seed,
            proof,
        )
    }
}
