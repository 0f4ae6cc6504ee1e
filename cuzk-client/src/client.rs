//! A client for a daemon.

use std::error::Error;
use std::time::Duration;

use cuzk_core::filecoin::Request;
use cuzk_core::KeyForm;
use tonic::transport::{Channel, Endpoint};

use crate::address::Address;
use crate::snapshot::Snapshot;
use crate::wire::await_proof_response::Status;
use crate::wire::monitor_client::MonitorClient;
use crate::wire::proving_engine_client::ProvingEngineClient;
use crate::wire::{AwaitProofResponse, GetSnapshotRequest, ProveRequest, KEY_FORM_HEADER};

const PATIENCE: Duration = Duration::from_secs(10);

/// Why a call to a daemon failed. Text that came from the daemon is quoted.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// There is no connection.
    #[error("cannot reach a daemon at {0}: {1}")]
    Unreachable(Address, String),
    /// The call failed.
    #[error("the daemon answered {:?}: {:?}", .0.code(), .0.message())]
    Call(#[from] tonic::Status),
    /// The job did not complete.
    #[error("the job ended as {}: {:?}", .0.as_str_name(), .1)]
    Job(Status, String),
    /// The snapshot is not of a kind that this release reads.
    #[error("cannot read the daemon's snapshot: {0}")]
    Snapshot(#[from] serde_json::Error),
}

/// One connection. Clones share it.
#[derive(Clone, Debug)]
pub struct Client(pub Channel);

impl Client {
    /// Connects now.
    pub async fn connect(address: &Address) -> Result<Self, ClientError> {
        let unreachable = |error: tonic::transport::Error| {
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            ClientError::Unreachable(address.clone(), causes.last().unwrap_or(&error).to_string())
        };
        let uri = match address {
            Address::Unix(path) => format!("unix://{}", path.display()),
            Address::Tcp(address) => format!("http://{address}"),
        };
        let endpoint = Endpoint::from_shared(uri).map_err(unreachable)?;
        let channel = endpoint.connect_timeout(PATIENCE).connect().await;
        channel.map(Self).map_err(unreachable)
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
        let mut engine = ProvingEngineClient::new(self.0.clone());
        let reply = engine.prove(ProveRequest { submit }).await?;
        let named = reply.metadata().get(KEY_FORM_HEADER);
        let key_form = [KeyForm::Stock, KeyForm::Derived]
            .into_iter()
            .find(|form| named.is_some_and(|name| name.as_bytes() == form.to_string().as_bytes()));
        let result = reply.into_inner().result.unwrap_or_default();
        match result.status() {
            Status::Completed => Ok((result, key_form)),
            status => Err(ClientError::Job(status, result.error_message)),
        }
    }

    /// What the daemon is doing.
    pub async fn snapshot(&self) -> Result<Snapshot, ClientError> {
        let mut request = tonic::Request::new(GetSnapshotRequest {});
        request.set_timeout(PATIENCE);
        let reply = MonitorClient::new(self.0.clone())
            .get_snapshot(request)
            .await?;
        Ok(serde_json::from_str(&reply.into_inner().json)?)
    }
}
