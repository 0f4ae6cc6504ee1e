//! The daemon's requests, from the parts that both callers send.

use std::fmt::Display;

use cuzk_client::wire::MAX_MESSAGE_BYTES;
use cuzk_client::ClientError;
use cuzk_filecoin::untrusted::{from_json, one_line, List};
use cuzk_filecoin::{porep_request, Kind, Phase1Text, Request};
use serde::Deserialize;

/// The most bytes of one task as its caller sends it. A 64 GiB non-interactive PoRep fits.
pub const MAX_TASK_BYTES: usize = Request::MAX_JSON_BYTES;

/// Why a task can never be proved.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct BadTask {
    reason: String,
    /// The sectors of a PoSt that the daemon has named.
    pub bad_sectors: Vec<u64>,
}

impl BadTask {
    pub fn new(reason: impl Display) -> Self {
        Self {
            reason: one_line(reason),
            bad_sectors: Vec::new(),
        }
    }
}

impl From<ClientError> for BadTask {
    fn from(error: ClientError) -> Self {
        let mut task = Self::new(&error);
        if let ClientError::BadSectors(_, numbers) = error {
            task.bad_sectors = numbers;
        }
        task
    }
}

/// One entry for each partition of a SnapDeals update.
pub type PartitionProofs<T> = List<T, 16>;

/// Parses a task, or a part of one.
pub fn read<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, BadTask> {
    from_json(json).map_err(unreadable)
}

pub fn unreadable(reason: impl Display) -> BadTask {
    BadTask::new(format_args!("cannot read the task: {reason}"))
}

pub fn porep(
    seal_type: u64,
    miner: u64,
    sector: u64,
    phase1: Phase1Text<'_>,
) -> Result<Request, BadTask> {
    within_message_limit(porep_request(seal_type, miner, sector, phase1).map_err(BadTask::new)?)
}

/// A SnapDeals request. The commitments are the old CommR, the new CommR and the new CommD.
pub fn snap(
    update_type: u64,
    commitments: [[u8; 32]; 3],
    vanilla_proofs: Vec<Vec<u8>>,
) -> Result<Request, BadTask> {
    let mut request = Request::new(Kind::Snap, update_type);
    request.sector_size = request.circuit().map_err(BadTask::new)?.sector_size();
    [request.comm_r_old, request.comm_r_new, request.comm_d_new] = commitments.map(Vec::from);
    request.vanilla_proofs = vanilla_proofs;
    within_message_limit(request)
}

/// A message that no daemon takes is not worth its upload.
fn within_message_limit(request: Request) -> Result<Request, BadTask> {
    const TAG_AND_LENGTH: usize = 6;
    const OTHER_FIELDS: usize = 1024;
    let payloads = request
        .vanilla_proofs
        .iter()
        .chain([&request.vanilla_proof]);
    let bytes = OTHER_FIELDS
        + payloads
            .map(|payload| TAG_AND_LENGTH + payload.len())
            .sum::<usize>();
    if bytes > MAX_MESSAGE_BYTES {
        return Err(BadTask::new(format_args!(
            "the request has {bytes} bytes, but the daemon takes at most {MAX_MESSAGE_BYTES}"
        )));
    }
    Ok(request)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_the_daemon_would_never_take_is_a_bad_task() {
        let of_length = |length| snap(0, [[1; 32]; 3], vec![vec![0; length]]).map(drop);
        assert!(of_length(MAX_MESSAGE_BYTES - 2048).is_ok());
        let error = of_length(MAX_MESSAGE_BYTES).unwrap_err().to_string();
        assert!(error.contains("the daemon takes at most"), "{error}");
    }
}
