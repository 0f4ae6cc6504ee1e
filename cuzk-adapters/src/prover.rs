//! Gets a proof from the daemon, however long the daemon takes to be able to make it.

use std::sync::Arc;
use std::time::Duration;

use cuzk_client::wire::GetStatusRequest;
use cuzk_client::{Address, AtFault, Client, ClientError};
use cuzk_filecoin::{CircuitId, Request};
use tokio::sync::Mutex;

use crate::backoff::Backoff;
use crate::blocking;
use crate::requests::BadTask;

/// The least time between two uploads that are repeated, whichever requests they are for. Without
/// it, a hundred waiting requests would keep a busy daemon reading gigabytes that it then refuses.
const RESEND_SPACING: Duration = Duration::from_millis(100);

pub struct Prover {
    address: Address,
    resending: Mutex<()>,
}

impl Prover {
    pub fn new(address: Address) -> Self {
        Self {
            address,
            resending: Mutex::new(()),
        }
    }

    /// Proves the request that `build` makes, and fails only if `build` does or the request is at fault.
    ///
    /// Each attempt builds the request anew, so that no second copy is held while the daemon works.
    pub async fn prove<E: From<BadTask> + Send + 'static>(
        &self,
        build: impl Fn() -> Result<Request, E> + Send + Sync + 'static,
    ) -> Result<Vec<u8>, E> {
        let build = Arc::new(build);
        let rebuild = || {
            let build = build.clone();
            blocking(move || build())
        };
        // This comes before connecting, so that a malformed task is answered even without a daemon.
        let mut first = Some(rebuild().await?);
        let mut while_unavailable = Backoff::brief();
        let mut while_failing = Backoff::long();
        loop {
            let outcome = match (Client::connect(&self.address).await, first.take()) {
                (Ok(client), Some(request)) => client.prove(request).await,
                (Ok(client), None) => {
                    self.wait_for_turn_to_resend().await;
                    client.prove(rebuild().await?).await
                }
                (Err(error), _) => Err(error),
            };
            let error = match outcome {
                Ok(proof) => return Ok(proof.bytes),
                Err(error) => error,
            };
            match error.at_fault() {
                AtFault::Request => return Err(BadTask::from(error).into()),
                AtFault::Moment => while_unavailable.pause(error).await,
                AtFault::Machine => while_failing.pause(error).await,
            }
        }
    }

    async fn wait_for_turn_to_resend(&self) {
        let _turn = self.resending.lock().await;
        tokio::time::sleep(RESEND_SPACING).await;
    }

    pub async fn can_prove(&self, circuit: CircuitId) -> Result<bool, ClientError> {
        Client::connect(&self.address)
            .await?
            .can_prove(circuit)
            .await
    }

    /// The names of the daemon's devices.
    pub async fn devices(&self) -> Result<Vec<String>, ClientError> {
        let client = Client::connect(&self.address).await?;
        let status = client.engine().get_status(GetStatusRequest {}).await;
        let status = status.map_err(|status| client.error(status))?;
        let devices = status.into_inner().gpus.into_iter();
        Ok(devices.map(|device| device.name).collect())
    }
}
