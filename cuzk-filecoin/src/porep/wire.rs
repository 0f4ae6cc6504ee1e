//! The output of commit phase 1, as JSON in any key order.

use filecoin_proofs_api::RegisteredSealProof;
use serde::{Deserialize, Serialize};

use crate::merkle::MerkleProof;
use crate::untrusted::{from_json, List};
use crate::wire::{Base64, Element};
use crate::Fault;

/// What errors call the output.
pub(super) const PAYLOAD: &str = "vanilla_proof.Phase1Out";

/// Curio's envelope, which is also lotus-bench's `c1.json`.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Envelope {
    #[serde(skip_deserializing)]
    pub sector_num: u64,
    pub phase1_out: Base64,
    #[serde(skip_deserializing)]
    pub sector_size: u64,
}

/// Decodes what an envelope holds.
pub(super) fn open<T: serde::de::DeserializeOwned>(envelope: &[u8]) -> Result<T, Fault> {
    let envelope: Envelope = from_json(envelope).map_err(|e| Fault::new("vanilla_proof", e))?;
    from_json(&envelope.phase1_out.0).map_err(|e| Fault::new(PAYLOAD, e))
}

#[derive(Deserialize, Serialize)]
pub(super) struct Phase1Output {
    pub registered_proof: RegisteredSealProof,
    pub vanilla_proofs: BySize,
    pub comm_r: Element,
    pub comm_d: Element,
    pub replica_id: Element,
    pub seed: [u8; 32],
    pub ticket: [u8; 32],
}

pub(super) type Partitions = List<List<ChallengeProof, 18>, 126>;

#[derive(Deserialize, Serialize)]
pub(super) enum BySize {
    #[serde(rename = "StackedDrg2KiBV1")]
    KiB2(Partitions),
    #[serde(rename = "StackedDrg8MiBV1")]
    MiB8(Partitions),
    #[serde(rename = "StackedDrg512MiBV1")]
    MiB512(Partitions),
    #[serde(rename = "StackedDrg32GiBV1")]
    GiB32(Partitions),
    #[serde(rename = "StackedDrg64GiBV1")]
    GiB64(Partitions),
}

impl BySize {
    pub fn new(size: usize, partitions: Partitions) -> Self {
        [
            Self::KiB2,
            Self::MiB8,
            Self::MiB512,
            Self::GiB32,
            Self::GiB64,
        ][size](partitions)
    }

    pub fn into_parts(self) -> (usize, Partitions) {
        match self {
            Self::KiB2(partitions) => (0, partitions),
            Self::MiB8(partitions) => (1, partitions),
            Self::MiB512(partitions) => (2, partitions),
            Self::GiB32(partitions) => (3, partitions),
            Self::GiB64(partitions) => (4, partitions),
        }
    }
}

#[derive(Deserialize, Serialize)]
pub(super) struct ChallengeProof {
    pub comm_d_proofs: MerkleProof,
    pub comm_r_last_proof: MerkleProof,
    pub replica_column_proofs: ColumnProofs,
    pub labeling_proofs: List<Labeling, 11>,
    pub encoding_proof: Labeling,
}

#[derive(Deserialize, Serialize)]
pub(super) struct ColumnProofs {
    pub c_x: ColumnProof,
    pub drg_parents: List<ColumnProof, 6>,
    pub exp_parents: List<ColumnProof, 8>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct ColumnProof {
    pub column: Column,
    pub inclusion_proof: MerkleProof,
}

/// A node's label in every layer.
#[derive(Deserialize, Serialize)]
pub(super) struct Column {
    pub index: u64,
    pub rows: List<Element, 11>,
    /// This is always null, but the stock decoder requires the field.
    #[serde(rename = "_h", skip_deserializing)]
    pub marker: (),
}

/// The labels that were hashed into a node's label in one layer.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(super) struct Labeling {
    pub parents: List<Element, 37>,
    pub layer_index: u64,
    pub node: u64,
}
