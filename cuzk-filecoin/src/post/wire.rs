//! One sector's vanilla proof of spacetime, as bincode.

use serde::{Deserialize, Serialize};

use crate::merkle::MerkleProof;
use crate::untrusted::List;
use crate::wire::Element;

#[derive(Deserialize, Serialize)]
pub(super) struct SectorEntry {
    pub sector_id: u64,
    pub comm_r: Element,
    pub sectors: List<SectorProof, 1>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct SectorProof {
    pub inclusion_proofs: List<MerkleProof, 66>,
    pub comm_c: Element,
    pub comm_r_last: Element,
}
