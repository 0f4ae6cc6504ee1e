//! A request as its sender wrote it.

use crate::proof_type::ProofType;
use crate::{CircuitId, Kind, RequestError};

/// What is to be proved: the fields of Curio's `SubmitProofRequest`, unchecked. Fields that a kind does
/// not use are ignored.
///
/// [`Self::porep`], [`Self::snap`], [`Self::window_post`] and [`Self::winning_post`] take the arguments of
/// filecoin-proofs-api's provers, and [`Self::from_json`] reads a file. [`Self::sample`] needs no sector.
///
/// ```
/// # use cuzk_filecoin::{filecoin_proofs_api, prover_id, Request};
/// use filecoin_proofs_api::RegisteredPoStProof;
///
/// # let sample = Request::sample("wpost-2k".parse()?, 0);
/// # let (prover_id, vanilla_proofs) = (prover_id(1000), sample.vanilla_proofs);
/// # let randomness: [u8; 32] = sample.randomness[..].try_into()?;
/// // The vanilla proofs are those of `generate_single_vanilla_proof`, one for each sector.
/// let post_type = RegisteredPoStProof::StackedDrgWindow2KiBV1_2;
/// let request = Request::window_post(post_type, &randomness, prover_id, &vanilla_proofs, 0)?;
///
/// assert_eq!(request.circuit()?.to_string(), "wpost-2k");
/// assert!(request.check().is_ok());
/// assert_eq!(Request::from_json(&request.to_json(), None)?, request);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// The sender's name for the request. It need not be unique.
    pub request_id: String,
    /// What is to be proved.
    pub kind: Kind,
    /// The sector size in bytes, or 0 to leave it to `registered_proof`.
    pub sector_size: u64,
    /// The number of the seal, update or PoSt type in Filecoin's registry.
    pub registered_proof: u64,
    /// 1 to 4 for low, normal, high and critical; anything else for the kind's default.
    pub priority: u32,
    /// PoRep: the JSON that wraps the output of commit phase 1, or that output in compact form.
    pub vanilla_proof: Vec<u8>,
    /// SnapDeals: a bincode proof per partition. PoSt: one per sector.
    pub vanilla_proofs: Vec<Vec<u8>>,
    /// PoRep: the sector's number.
    pub sector_number: u64,
    /// The miner's actor number: 1000 for `f01000`.
    pub miner_id: u64,
    /// PoSt: 32 bytes that are a field element.
    pub randomness: Vec<u8>,
    /// WindowPoSt: the partition's position in its proof.
    pub partition_index: u32,
    /// SnapDeals: the sector's commitment before the update.
    pub comm_r_old: Vec<u8>,
    /// SnapDeals: the sector's commitment after it.
    pub comm_r_new: Vec<u8>,
    /// SnapDeals: the commitment to the new data.
    pub comm_d_new: Vec<u8>,
}

impl Request {
    /// A request whose other fields are empty or zero.
    pub fn new(kind: Kind, registered_proof: u64) -> Self {
        Self {
            request_id: String::new(),
            kind,
            sector_size: 0,
            registered_proof,
            priority: 0,
            vanilla_proof: Vec::new(),
            vanilla_proofs: Vec::new(),
            sector_number: 0,
            miner_id: 0,
            randomness: Vec::new(),
            partition_index: 0,
            comm_r_old: Vec::new(),
            comm_r_new: Vec::new(),
            comm_d_new: Vec::new(),
        }
    }

    /// The circuit that proves this request.
    pub fn circuit(&self) -> Result<CircuitId, RequestError> {
        Ok(self.proof_type()?.circuit)
    }

    pub(crate) fn proof_type(&self) -> Result<ProofType, RequestError> {
        let proof_type = ProofType::new(self.kind, self.registered_proof)?;
        let stated = self.sector_size;
        let implied = proof_type.circuit.sector_size();
        if stated != 0 && stated != implied {
            let evidence = format!("sector_size is {stated}, but the type's is {implied}");
            return Err(self.type_mismatch(evidence));
        }
        Ok(proof_type)
    }

    pub(crate) fn type_mismatch(&self, evidence: String) -> RequestError {
        let number = self.registered_proof;
        RequestError::TypeMismatch { number, evidence }
    }
}
