//! A daemon's reply to `Prove`, as a proof or as an error.

use std::time::Duration;

use crate::at_fault::AtFault;
use crate::error::ClientError;
use crate::wire::await_proof_response::Status;
use crate::wire::{ProveResponse, KEY_FORM_HEADER};

const PARTITION_PROOF_BYTES: usize = 192;

/// A proof that the daemon has verified.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Proof {
    /// What the chain takes: the partitions' 192-byte proofs in order, or for a non-interactive PoRep
    /// their aggregate.
    pub bytes: Vec<u8>,
    /// The job's id in the daemon's log and in `cuzk jobs`.
    pub job_id: String,
    /// Whether a derived key made it, and not the stock key.
    pub used_derived_key: bool,
    /// The time from the job's admission to its end.
    pub total_time: Duration,
    /// The time for which devices worked on it, summed over its partitions.
    pub device_time: Duration,
}

impl Proof {
    /// A reply that claims success without a whole proof is an error too, because a caller that passed it
    /// on would spend a message of the chain on it.
    pub(crate) fn from_reply(reply: tonic::Response<ProveResponse>) -> Result<Self, ClientError> {
        let (headers, message, _) = reply.into_parts();
        let result = message.result.unwrap_or_default();
        // A daemon that does not say whose fault it is has not blamed the request.
        let at_fault = AtFault::read(&headers).unwrap_or(AtFault::Machine);
        match (result.status(), result.proof.len()) {
            (Status::Completed, PARTITION_PROOF_BYTES..) => Ok(Self {
                bytes: result.proof,
                job_id: result.job_id,
                used_derived_key: headers.get(KEY_FORM_HEADER).is_some_and(|key| key == "derived"),
                total_time: Duration::from_millis(result.total_ms),
                device_time: Duration::from_millis(result.gpu_compute_ms),
            }),
            (Status::Completed, bytes) => Err(ClientError::Job(
                Status::Failed,
                format!("the daemon gave {bytes} bytes, and a proof has at least {PARTITION_PROOF_BYTES}"),
                at_fault,
            )),
            _ if !result.bad_sectors.is_empty() => Err(ClientError::BadSectors(
                result.error_message,
                result.bad_sectors,
            )),
            (status, _) => Err(ClientError::Job(status, result.error_message, at_fault)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::AwaitProofResponse;

    #[test]
    fn a_completed_job_without_a_whole_proof_has_failed() {
        let completed = |bytes| {
            let result = Some(AwaitProofResponse {
                status: Status::Completed.into(),
                proof: vec![1; bytes],
                ..Default::default()
            });
            Proof::from_reply(tonic::Response::new(ProveResponse { result }))
        };
        for bytes in [0, 191] {
            assert!(matches!(
                completed(bytes),
                Err(ClientError::Job(Status::Failed, _, AtFault::Machine))
            ));
        }
        assert_eq!(completed(192).unwrap().bytes.len(), 192);
    }
}
