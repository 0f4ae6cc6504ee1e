//! Compares our circuit, witness and public inputs for a request with the stock crates'.
//!
//! The stock side decodes and checks the request for itself and shares no code with ours.

use anyhow::{ensure, Context};
use bellpepper_core::Circuit;
use blstrs::Scalar;
use cuzk_synth::{check_conformance, CompiledCircuit, Mismatch, Witness};
use filecoin_proofs::{
    as_safe_commitment, single_partition_vanilla_proofs, DefaultPieceHasher,
    FallbackPoStSectorProof,
};
use storage_proofs_core::compound_proof::CompoundProof;
use storage_proofs_core::proof::ProofScheme;
use storage_proofs_porep::stacked::{self, StackedDrg};
use storage_proofs_post::fallback;
use storage_proofs_update::{self as update, EmptySectorUpdate};

use super::{with_tree, PoRep, PoSt, Snap, Tree};
use crate::proof_type::{prover_id, ProofType};
use crate::wire::bytes32;
use crate::{porep, Kind, Request, RequestError, StockError};

/// How our circuit or witness differs from the stock one.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConformanceError {
    /// We refuse the request.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// The stock crates refuse the request.
    #[error("the stock crates refuse the request: {0}")]
    Stock(#[from] StockError),
    /// The public inputs differ.
    #[error("the public inputs differ from the stock verifier's")]
    PublicInputs,
    /// A row or a value differs.
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

struct OurPartition<'a> {
    circuit: &'a CompiledCircuit<Scalar>,
    witness: Witness<Scalar>,
    inputs: Vec<Scalar>,
    progress: &'a (dyn Fn(usize) + Sync),
}

/// The outer error is a failure of the stock crates, and the inner one is a difference from ours.
type ComparisonResult = anyhow::Result<Result<(), ConformanceError>>;

impl OurPartition<'_> {
    fn compare(&self, circuit: impl Circuit<Scalar>, inputs: Vec<Scalar>) -> ComparisonResult {
        if inputs != self.inputs || inputs != self.witness.public_inputs() {
            return Ok(Err(ConformanceError::PublicInputs));
        }
        Ok(
            check_conformance(circuit, self.circuit, &self.witness, self.progress)
                .map_err(Into::into),
        )
    }
}

impl Request {
    /// Streams the stock circuit of one partition, and compares every row with `circuit` and every
    /// value and public input with ours. `progress` is told the rows compared so far.
    pub fn check_conformance(
        &self,
        circuit: &CompiledCircuit<Scalar>,
        partition: usize,
        progress: &(dyn Fn(usize) + Sync),
    ) -> Result<(), ConformanceError> {
        let claim = self.check()?;
        let proof_type = self.proof_type()?;
        let ours = OurPartition {
            circuit,
            witness: claim.witness(partition)?,
            inputs: claim.public_inputs(partition)?,
            progress,
        };
        let id = claim.circuit();
        match self.kind {
            Kind::PoRep => with_tree!(id, compare_porep(self, proof_type, partition, &ours)),
            Kind::Snap => with_tree!(id, compare_snap(self, proof_type, partition, &ours)),
            _ => with_tree!(id, compare_post(self, proof_type, &ours)),
        }
        .map_err(StockError::from)?
    }
}

fn compare_porep<T: Tree>(
    request: &Request,
    proof_type: ProofType,
    k: usize,
    ours: &OurPartition<'_>,
) -> ComparisonResult {
    let output = porep::stock_output(request)?;
    let proofs: Vec<Vec<stacked::Proof<T, DefaultPieceHasher>>> =
        output.vanilla_proofs.try_into()?;
    let params =
        filecoin_proofs::parameters::public_params::<T>(&proof_type.seal().as_v1_config())?;
    let public = stacked::PublicInputs {
        replica_id: output.replica_id,
        seed: Some(output.seed),
        tau: Some(stacked::Tau {
            comm_d: as_safe_commitment(&output.comm_d, "comm_d")?,
            comm_r: as_safe_commitment(&output.comm_r, "comm_r")?,
        }),
        k: None,
    };
    let valid =
        StackedDrg::<T, DefaultPieceHasher>::verify_all_partitions(&params, &public, &proofs)?;
    ensure!(valid, "the vanilla proof does not verify");
    ours.compare(
        PoRep::<T>::circuit(&public, (), &proofs[k], &params, Some(k))?,
        PoRep::<T>::generate_public_inputs(&public, &params, Some(k))?,
    )
}

fn compare_snap<T: Tree>(
    request: &Request,
    proof_type: ProofType,
    k: usize,
    ours: &OurPartition<'_>,
) -> ComparisonResult {
    let config = proof_type.update().as_v1_config();
    let params = update::PublicParams::from_sector_size(config.sector_size.into());
    let public = update::PublicInputs {
        k,
        comm_r_old: as_safe_commitment(&bytes32("comm_r_old", &request.comm_r_old)?, "")?,
        comm_d_new: as_safe_commitment(&bytes32("comm_d_new", &request.comm_d_new)?, "")?,
        comm_r_new: as_safe_commitment(&bytes32("comm_r_new", &request.comm_r_new)?, "")?,
        h: filecoin_proofs::SectorUpdateConfig::from_porep_config(&config).h,
    };
    let proof: update::PartitionProof<T> = bincode::deserialize(&request.vanilla_proofs[k])?;
    let valid = EmptySectorUpdate::<T>::verify(&params, &public, &proof)?;
    ensure!(valid, "the vanilla proof does not verify");
    ours.compare(
        Snap::<T>::circuit(&public, (), &proof, &params, Some(k))?,
        Snap::<T>::generate_public_inputs(&public, &params, Some(k))?,
    )
}

fn compare_post<T: Tree>(
    request: &Request,
    proof_type: ProofType,
    ours: &OurPartition<'_>,
) -> ComparisonResult {
    use filecoin_proofs::parameters::{window_post_public_params, winning_post_public_params};

    let config = proof_type.post().as_v1_config();
    let entries = request
        .vanilla_proofs
        .iter()
        .map(|bytes| bincode::deserialize(bytes));
    let proofs: Vec<FallbackPoStSectorProof<T>> = entries.collect::<Result<_, _>>()?;
    let (params, k, listed) = match request.kind {
        Kind::WinningPoSt => (
            winning_post_public_params::<T>(&config)?,
            0,
            config.challenge_count,
        ),
        _ => (
            window_post_public_params::<T>(&config)?,
            request.partition_index as usize,
            1,
        ),
    };
    let sectors = proofs.iter().map(|proof| fallback::PublicSector {
        id: proof.sector_id,
        comm_r: proof.comm_r,
    });
    let mut public = fallback::PublicInputs {
        randomness: as_safe_commitment(&bytes32("randomness", &request.randomness)?, "")?,
        prover_id: as_safe_commitment(&prover_id(request.miner_id), "")?,
        sectors: sectors.cycle().take(listed * proofs.len()).collect(),
        k: Some(k),
    };
    let partition = single_partition_vanilla_proofs(&config, &params, &public, &proofs)?;

    // The compound proof picks partition k from a list of all sectors; those before do not matter.
    let filler = public.sectors.first().context("no sectors")?.clone();
    public
        .sectors
        .splice(..0, vec![filler; k * params.sector_count]);
    ours.compare(
        PoSt::<T>::circuit(&public, Default::default(), &partition, &params, Some(k))?,
        PoSt::<T>::generate_public_inputs(&public, &params, Some(k))?,
    )
}
