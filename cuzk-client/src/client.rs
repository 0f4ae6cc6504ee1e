//! A client for a daemon.

use std::error::Error;
use std::time::Duration;

use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_core::KeyForm;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::HealthCheckRequest;

use crate::address::Address;
use crate::at_fault::AtFault;
use crate::history::Record;
use crate::snapshot::Snapshot;
use crate::wire::await_proof_response::Status;
use crate::wire::monitor_client::MonitorClient;
use crate::wire::proving_engine_client::ProvingEngineClient;
use crate::wire::{
    AwaitProofResponse, GetHistoryRequest, GetSnapshotRequest, ProveRequest, KEY_FORM_HEADER,
    MAX_MESSAGE_BYTES,
};

const PARTITION_PROOF_BYTES: usize = 192;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A proof can take any time, so it is unanswered pings that tell of a daemon which has frozen.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How long a daemon may be silent. Calls wait for a part of this while one restarts.
const PATIENCE: Duration = Duration::from_secs(20);

/// Why a call to a daemon failed. Text that came from the daemon is quoted.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// There is no connection.
    #[error("cannot reach a daemon at {0}: {1}")]
    Unreachable(Address, String),
    /// The call failed.
    #[error("{}", explain(.0, &CAUSES_ON_ANY_SOCKET))]
    Call(tonic::Status),
    /// The TCP connection failed during the call, which can have further causes.
    #[error("{}", explain(.0, &CAUSES_ON_TCP))]
    Network(tonic::Status),
    /// No daemon has read the call.
    #[error("the daemon is shutting down, and has not read the call; send it again")]
    Unread,
    /// The job did not complete.
    #[error("the job ended as {}: {:?}", .0.as_str_name(), .1)]
    Job(Status, String, AtFault),
    /// A PoSt has failed for these sectors.
    #[error("the job ended as FAILED: {0:?}")]
    BadSectors(String, Vec<u64>),
    /// The snapshot or the history is not of a kind that this release reads.
    #[error("cannot read the daemon's report: {0}")]
    Snapshot(#[from] serde_json::Error),
}

impl ClientError {
    /// Whose fault it is.
    pub fn at_fault(&self) -> AtFault {
        match self {
            Self::Unreachable(..) | Self::Unread => AtFault::Moment,
            Self::Call(status) | Self::Network(status) => AtFault::of_status(status),
            Self::Job(.., at_fault) => *at_fault,
            Self::BadSectors(..) => AtFault::Request,
            Self::Snapshot(_) => AtFault::Machine,
        }
    }
}

impl From<tonic::Status> for ClientError {
    fn from(status: tonic::Status) -> Self {
        match was_never_read(&status) {
            true => Self::Unread,
            false => Self::Call(status),
        }
    }
}

/// Whether HTTP/2 guarantees that no daemon has acted on the call.
fn was_never_read(status: &tonic::Status) -> bool {
    let is_refusal = |error: &h2::Error| {
        let is_graceful = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
        error.is_remote() && (is_graceful || error.reason() == Some(h2::Reason::REFUSED_STREAM))
    };
    causes(status).any(|cause| cause.downcast_ref().is_some_and(is_refusal))
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// What most likely keeps a call from being answered.
struct LikelyCauses {
    of_silence: &'static str,
    of_closing: &'static str,
}

const CAUSES_ON_ANY_SOCKET: LikelyCauses = LikelyCauses {
    of_silence: "its process is stopped or frozen, or systemd holds its socket and it cannot start",
    of_closing: "the daemon has ended; its log says why",
};
const CAUSES_ON_TCP: LikelyCauses = LikelyCauses {
    of_silence: "its process is stopped or frozen, systemd holds its port and it cannot start, or \
                 the network is down",
    of_closing: "the daemon has ended, this host is not in daemon.allow_from, or the port is that \
                 for HTTP or TLS and not daemon.listen",
};

/// A status that the daemon sent has no source. One that has was made by the transport.
fn explain(status: &tonic::Status, likely: &LikelyCauses) -> String {
    let is_silence = |cause: &(dyn Error + 'static)| {
        let is_ping = (cause.downcast_ref()).is_some_and(hyper::Error::is_timeout);
        is_ping || cause.is::<tonic::TimeoutExpired>()
    };
    match causes(status).skip(1).last() {
        None => format!(
            "the daemon answered {:?}: {:?}",
            status.code(),
            status.message()
        ),
        Some(_) if causes(status).any(is_silence) => {
            format!(
                "the daemon does not answer: most likely {}",
                likely.of_silence
            )
        }
        Some(cause) => format!(
            "the connection ended without an answer ({cause}): most likely {}",
            likely.of_closing
        ),
    }
}

/// A result, unless it has no proof. A caller that passed one on would spend a message of the chain on it.
/// A daemon that does not say whose fault that is has not blamed the request.
fn with_proof(
    result: AwaitProofResponse,
    at_fault: Option<AtFault>,
) -> Result<AwaitProofResponse, ClientError> {
    let at_fault = at_fault.unwrap_or(AtFault::Machine);
    match (result.status(), result.proof.len()) {
        (Status::Completed, PARTITION_PROOF_BYTES..) => Ok(result),
        (Status::Completed, bytes) => Err(ClientError::Job(
            Status::Failed,
            format!(
                "the daemon gave {bytes} bytes, and a proof has at least {PARTITION_PROOF_BYTES}"
            ),
            at_fault,
        )),
        _ if !result.bad_sectors.is_empty() => Err(ClientError::BadSectors(
            result.error_message,
            result.bad_sectors,
        )),
        (status, _) => Err(ClientError::Job(status, result.error_message, at_fault)),
    }
}

fn impatient<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(PATIENCE);
    request
}

/// One connection. Clones share it.
#[derive(Clone, Debug)]
pub struct Client {
    /// For the services that this type does not wrap.
    pub channel: Channel,
    is_tcp: bool,
}

impl Client {
    /// Connects now.
    pub async fn connect(address: &Address) -> Result<Self, ClientError> {
        let unreachable = |error: tonic::transport::Error| {
            let cause = causes(&error).last().unwrap_or(&error);
            ClientError::Unreachable(address.clone(), cause.to_string())
        };
        let uri = match address {
            Address::Unix(path) => format!("unix://{}", path.display()),
            Address::Tcp(address) => format!("http://{address}"),
        };
        let endpoint = Endpoint::from_shared(uri)
            .map_err(unreachable)?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE);
        Ok(Self {
            channel: endpoint.connect().await.map_err(unreachable)?,
            is_tcp: matches!(address, Address::Tcp(_)),
        })
    }

    /// The error of a call on this connection.
    pub fn error(&self, status: tonic::Status) -> ClientError {
        match status.into() {
            ClientError::Call(status) if self.is_tcp && status.source().is_some() => {
                ClientError::Network(status)
            }
            error => error,
        }
    }

    /// The generated client, for the methods that this type does not wrap.
    pub fn engine(&self) -> ProvingEngineClient<Channel> {
        ProvingEngineClient::new(self.channel.clone())
    }

    fn monitor(&self) -> MonitorClient<Channel> {
        MonitorClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Proves a request. Dropping the future cancels the job, unless other calls await it.
    pub async fn prove(&self, request: Request) -> Result<AwaitProofResponse, ClientError> {
        Ok(self.prove_naming_key(request).await?.0)
    }

    /// Like [`Self::prove`], and also returns which key the daemon used, if it says so.
    pub async fn prove_naming_key(
        &self,
        request: Request,
    ) -> Result<(AwaitProofResponse, Option<KeyForm>), ClientError> {
        let submit = Some(request.into());
        let reply = self.engine().prove(ProveRequest { submit }).await;
        let reply = reply.map_err(|status| self.error(status))?;
        let named = reply.metadata().get(KEY_FORM_HEADER);
        let key_form = [KeyForm::Stock, KeyForm::Derived]
            .into_iter()
            .find(|form| named.is_some_and(|name| name.as_bytes() == form.to_string().as_bytes()));
        let at_fault = AtFault::read(reply.metadata());
        let result = reply.into_inner().result.unwrap_or_default();
        Ok((with_proof(result, at_fault)?, key_form))
    }

    /// Whether the daemon has the key of this PoSt, and knows of nothing that would make it fail.
    pub async fn can_prove(&self, circuit: CircuitId) -> Result<bool, ClientError> {
        let service = circuit.to_string();
        let call = impatient(HealthCheckRequest { service });
        let reply = HealthClient::new(self.channel.clone()).check(call).await;
        let reply = reply.map_err(|status| self.error(status))?;
        Ok(reply.into_inner().status() == ServingStatus::Serving)
    }

    /// What the daemon is doing.
    pub async fn snapshot(&self) -> Result<Snapshot, ClientError> {
        let call = impatient(GetSnapshotRequest {});
        let reply = self.monitor().get_snapshot(call).await;
        let reply = reply.map_err(|status| self.error(status))?;
        Ok(serde_json::from_str(&reply.into_inner().json)?)
    }

    /// The jobs that run, and those jobs and refusals that the daemon remembers, oldest first.
    pub async fn history(&self) -> Result<Vec<Record>, ClientError> {
        let call = impatient(GetHistoryRequest {});
        let reply = self.monitor().get_history(call).await;
        let reply = reply.map_err(|status| self.error(status))?;
        Ok(serde_json::from_str(&reply.into_inner().json)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completed_job_without_a_whole_proof_has_failed() {
        let completed = |bytes| AwaitProofResponse {
            status: Status::Completed.into(),
            proof: vec![1; bytes],
            ..Default::default()
        };
        for bytes in [0, 191] {
            let outcome = with_proof(completed(bytes), None);
            assert!(matches!(
                outcome,
                Err(ClientError::Job(Status::Failed, _, AtFault::Machine))
            ));
        }
        assert_eq!(with_proof(completed(192), None).unwrap().proof.len(), 192);
    }
}
