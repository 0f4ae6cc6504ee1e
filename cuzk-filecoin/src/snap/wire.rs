//! One partition's vanilla proof of an update, as bincode.

use serde::{Deserialize, Serialize};

use crate::merkle::MerkleProof;
use crate::untrusted::List;
use crate::wire::Element;

#[derive(Deserialize, Serialize)]
pub(super) struct PartitionProof {
    pub comm_c: Element,
    /// A whole level of the partition's part of the data tree.
    pub apex_leafs: List<Element, 128>,
    pub challenge_proofs: List<ChallengeProof, 86>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct ChallengeProof {
    pub proof_r_old: MerkleProof,
    pub proof_d_new: MerkleProof,
    pub proof_r_new: MerkleProof,
}
