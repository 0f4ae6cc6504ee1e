//! A connection to a daemon, and the calls on it.

use std::error::Error;
use std::time::{Duration, Instant};

use cuzk_filecoin::{CircuitId, Request};
use tonic::transport::{Channel, Endpoint};
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::HealthCheckRequest;

use crate::address::Address;
use crate::error::{causes, is_tls_failure, root_cause, ClientError};
use crate::history::Record;
use crate::proof::Proof;
use crate::snapshot::Snapshot;
use crate::tls::Tls;
use crate::wire::monitor_client::MonitorClient;
use crate::wire::proving_engine_client::ProvingEngineClient;
use crate::wire::{GetHistoryRequest, GetSnapshotRequest, ProveRequest, MAX_MESSAGE_BYTES};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A proof can take any time, so it is unanswered pings that tell of a daemon which has frozen.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// How long a daemon may be silent. Calls wait for a part of this while one restarts.
const PATIENCE: Duration = Duration::from_secs(20);
/// tonic panics on a timeout that gRPC's header cannot hold, such as `Duration::MAX`.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

const DAEMON_NOT_ACCEPTED: &str =
    "check that the port is the daemon's tls.listen, and that its certificate names this host and \
     is signed by the given authority";
const CLIENT_NOT_ACCEPTED: &str =
    "the daemon closed the connection after the handshake: most likely the client's certificate has \
     expired or is not signed by the daemon's tls.client_ca";

fn endpoint(uri: String) -> Result<Endpoint, tonic::transport::Error> {
    Ok(Endpoint::from_shared(uri)?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PATIENCE))
}

fn impatient<T>(message: T) -> tonic::Request<T> {
    let mut request = tonic::Request::new(message);
    request.set_timeout(PATIENCE);
    request
}

/// A connection to a daemon. Clones share it, and many calls may use it at once. If it breaks, the
/// open calls fail and the next one connects again.
///
/// ```no_run
/// # async fn prove() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
///
/// use cuzk_client::{Client, Request};
///
/// let client = Client::connect(&"prover-1:9820".parse()?).await?;
/// let request = Request::sample("winning-32g".parse()?, 0);
/// let proof = client.with_timeout(Duration::from_secs(20)).prove(request).await?;
/// assert_eq!(proof.bytes.len(), 192);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    /// For the services that this type does not wrap.
    #[doc(hidden)]
    pub channel: Channel,
    address: Address,
    timeout: Option<Duration>,
}

impl Client {
    /// Connects to a daemon's `daemon.listen`, over a Unix socket or plain TCP.
    pub async fn connect(address: &Address) -> Result<Self, ClientError> {
        let uri = match address {
            Address::Unix(path) => format!("unix://{}", path.display()),
            Address::Tcp(host_and_port) => format!("http://{host_and_port}"),
        };
        let connecting = async { Self::open(endpoint(uri)?, address).await };
        let unreachable = |error| ClientError::Unreachable(address.clone(), root_cause(&error));
        connecting.await.map_err(unreachable)
    }

    /// Connects to a daemon's `tls.listen`, whose certificate must name the host of `address`.
    pub async fn connect_tls(address: &Address, tls: &Tls) -> Result<Self, ClientError> {
        let refusal = |problem| ClientError::Tls(address.clone(), problem);
        let Address::Tcp(host_and_port) = address else {
            return Err(refusal("TLS needs an address of the form host:port".into()));
        };
        let endpoint = endpoint(format!("https://{host_and_port}"))
            .and_then(|endpoint| endpoint.tls_config(tls.0.clone().timeout(CONNECT_TIMEOUT)))
            .map_err(|error| refusal(root_cause(&error)))?;
        let client = Self::open(endpoint, address).await.map_err(|error| {
            let cause = root_cause(&error);
            match is_tls_failure(&error) {
                true => refusal(format!("{cause}; {DAEMON_NOT_ACCEPTED}")),
                false => ClientError::Unreachable(address.clone(), cause),
            }
        })?;
        // In TLS 1.3 the client's handshake ends before the daemon has judged its certificate. So only
        // the answer to a call shows that the daemon has accepted it.
        match client.is_serving(String::new()).await {
            Err(ClientError::Network(_) | ClientError::Tls(..)) => {
                Err(refusal(CLIENT_NOT_ACCEPTED.into()))
            }
            answer => answer.map(|_| client),
        }
    }

    async fn open(endpoint: Endpoint, address: &Address) -> Result<Self, tonic::transport::Error> {
        Ok(Self {
            channel: endpoint.connect().await?,
            address: address.clone(),
            timeout: None,
        })
    }

    /// A clone whose calls of [`Self::prove`] each end with [`ClientError::Deadline`] after this time.
    ///
    /// The daemon is told the deadline, and gives the job up then. Until then it holds a sealing request
    /// whose key is missing or bad, which would fail at once without a deadline.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout.min(LONGEST_TIMEOUT)),
            ..self.clone()
        }
    }

    /// Proves a request, and waits for its turn if the daemon's queue is full.
    ///
    /// Dropping the future cancels the job, unless other calls await the same request.
    pub async fn prove(&self, request: Request) -> Result<Proof, ClientError> {
        let submit = Some(request.into());
        let mut call = tonic::Request::new(ProveRequest { submit });
        let mut engine = self.engine();
        let reply = match self.timeout {
            None => engine.prove(call).await,
            Some(timeout) => {
                call.set_timeout(timeout);
                let start = Instant::now();
                // tonic and the daemon keep the same deadline, and either may be the first to report it.
                let has_expired = |status: &tonic::Status| match status.code() {
                    Code::DeadlineExceeded => start.elapsed() >= timeout,
                    _ => causes(status).any(|cause| cause.is::<tonic::TimeoutExpired>()),
                };
                // tonic's own timer does not count the time that connecting again takes.
                let reply = tokio::time::timeout(timeout, engine.prove(call)).await.ok();
                reply
                    .filter(|reply| !reply.as_ref().is_err_and(has_expired))
                    .ok_or(ClientError::Deadline(timeout))?
            }
        };
        Proof::from_reply(reply.map_err(|status| self.error(status))?)
    }
}

/// What cuzk's own commands, adapters and benchmarks need besides. Any release may change these.
#[doc(hidden)]
impl Client {
    /// The error of a call on this connection.
    pub fn error(&self, status: tonic::Status) -> ClientError {
        let is_tcp = matches!(self.address, Address::Tcp(_));
        match status.into() {
            ClientError::Call(status) if is_tls_failure(&status) => {
                ClientError::Tls(self.address.clone(), root_cause(&status))
            }
            ClientError::Call(status) if is_tcp && status.source().is_some() => {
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

    /// Whether the daemon has the key of this PoSt, and knows of nothing that would make it fail.
    pub async fn can_prove(&self, circuit: CircuitId) -> Result<bool, ClientError> {
        self.is_serving(circuit.to_string()).await
    }

    async fn is_serving(&self, service: String) -> Result<bool, ClientError> {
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
