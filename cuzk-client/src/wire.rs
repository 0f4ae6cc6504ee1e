//! `proto/cuzk.proto`, and its requests as the engine takes them.

use cuzk_filecoin::{Kind, Request};

#[allow(missing_docs, clippy::derive_partial_eq_without_eq)]
mod generated {
    tonic::include_proto!("cuzk.v1");
}

pub use generated::*;

/// The encoded descriptors of the file.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message, as in Curio's client.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The header of a reply to `Prove` or `AwaitProof` that says which key made the proof: `stock` or
/// `derived`. It is not a field, so that the messages stay exactly Curio's.
pub const KEY_FORM_HEADER: &str = "cuzk-key";

/// Each kind, in the order of their numbers from 1, with its names in statuses and in metrics.
pub const KINDS: [(Kind, &str, &str); 4] = [
    (Kind::PoRep, "porep-c2", "porep_c2"),
    (Kind::Snap, "snap-update", "snap_update"),
    (Kind::WindowPoSt, "window-post", "window_post"),
    (Kind::WinningPoSt, "winning-post", "winning_post"),
];

/// The kind of proof that has this number on the wire.
pub fn kind(number: i32) -> Option<Kind> {
    let index = usize::try_from(number).ok()?.checked_sub(1)?;
    KINDS.get(index).map(|&(kind, ..)| kind)
}

/// The kind of proof that has this name in statuses.
pub fn kind_named(name: &str) -> Option<Kind> {
    let entry = KINDS.iter().find(|entry| entry.1 == name);
    entry.map(|&(kind, ..)| kind)
}

/// A kind's position in [`KINDS`].
pub fn index(kind: Kind) -> usize {
    KINDS
        .iter()
        .position(|entry| entry.0 == kind)
        .unwrap_or_default()
}

impl SubmitProofRequest {
    /// The request as the engine takes it, or `None` if `proof_kind` is not valid.
    pub fn into_request(self) -> Option<Request> {
        let mut request = Request::new(kind(self.proof_kind)?, self.registered_proof);
        request.request_id = self.request_id;
        request.sector_size = self.sector_size;
        request.priority = self.priority as u32;
        request.vanilla_proof = self.vanilla_proof;
        request.vanilla_proofs = self.vanilla_proofs;
        request.sector_number = self.sector_number;
        request.miner_id = self.miner_id;
        request.randomness = self.randomness;
        request.partition_index = self.partition_index;
        request.comm_r_old = self.comm_r_old;
        request.comm_r_new = self.comm_r_new;
        request.comm_d_new = self.comm_d_new;
        Some(request)
    }
}

impl From<Request> for SubmitProofRequest {
    fn from(request: Request) -> Self {
        Self {
            request_id: request.request_id,
            proof_kind: index(request.kind) as i32 + 1,
            sector_size: request.sector_size,
            registered_proof: request.registered_proof,
            priority: request.priority as i32,
            vanilla_proof: request.vanilla_proof,
            vanilla_proofs: request.vanilla_proofs,
            sector_number: request.sector_number,
            miner_id: request.miner_id,
            randomness: request.randomness,
            partition_index: request.partition_index,
            comm_r_old: request.comm_r_old,
            comm_r_new: request.comm_r_new,
            comm_d_new: request.comm_d_new,
        }
    }
}
