//! Requests from the arguments of filecoin-proofs-api's own provers.

use filecoin_proofs_api::seal::SealCommitPhase1Output;
use filecoin_proofs_api::{
    ChallengeSeed, Commitment, PartitionProofBytes, ProverId, RegisteredPoStProof,
    RegisteredUpdateProof, SectorId,
};

use crate::proof_type::miner_of;
use crate::{porep_request, Fault, Kind, Phase1Text, Request, RequestError};

impl Request {
    /// The request for what `seal_commit_phase2` proves, in any variant of PoRep.
    ///
    /// It encodes tens of megabytes for a 32 GiB sector, so an async service should call it on a thread
    /// that may block.
    pub fn porep(
        phase1_output: &SealCommitPhase1Output,
        prover_id: ProverId,
        sector_id: SectorId,
    ) -> Result<Self, RequestError> {
        let miner = miner_of(prover_id)?;
        let json = serde_json::to_string(phase1_output)
            .map_err(|error| Fault::new("phase1_output", error))?;
        let seal_type = phase1_output.registered_proof as u64;
        porep_request(seal_type, miner, sector_id.into(), Phase1Text::Json(&json))
    }

    /// The request for what `generate_empty_sector_update_proof_with_vanilla` proves.
    pub fn snap(
        registered_proof: RegisteredUpdateProof,
        vanilla_proofs: Vec<PartitionProofBytes>,
        comm_r_old: Commitment,
        comm_r_new: Commitment,
        comm_d_new: Commitment,
    ) -> Self {
        Self {
            vanilla_proofs: vanilla_proofs.into_iter().map(|proof| proof.0).collect(),
            comm_r_old: comm_r_old.into(),
            comm_r_new: comm_r_new.into(),
            comm_d_new: comm_d_new.into(),
            ..Self::new(Kind::Snap, registered_proof as u64)
        }
    }

    /// The request for what `generate_single_window_post_with_vanilla` proves: one partition.
    pub fn window_post(
        registered_proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
        partition_index: usize,
    ) -> Result<Self, RequestError> {
        let out_of_range = |_| {
            let problem = format_args!("{partition_index} is out of range");
            Fault::new("partition_index", problem)
        };
        Self {
            partition_index: partition_index.try_into().map_err(out_of_range)?,
            ..Self::new(Kind::WindowPoSt, registered_proof as u64)
        }
        .with_post_inputs(randomness, prover_id, vanilla_proofs)
    }

    /// The request for what `generate_winning_post_with_vanilla` proves.
    pub fn winning_post(
        registered_proof: RegisteredPoStProof,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> Result<Self, RequestError> {
        let request = Self::new(Kind::WinningPoSt, registered_proof as u64);
        request.with_post_inputs(randomness, prover_id, vanilla_proofs)
    }

    fn with_post_inputs(
        self,
        randomness: &ChallengeSeed,
        prover_id: ProverId,
        vanilla_proofs: &[Vec<u8>],
    ) -> Result<Self, RequestError> {
        Ok(Self {
            // Both kinds of PoSt share one enum of types, so this fails for a type of the other kind.
            sector_size: self.circuit()?.sector_size(),
            miner_id: miner_of(prover_id)?,
            randomness: randomness.into(),
            vanilla_proofs: vanilla_proofs.into(),
            ..self
        })
    }
}
