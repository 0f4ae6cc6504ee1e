//! The soak's callers. They share one connection, and send again only what a daemon that stops has not taken.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{bail, ensure, Result};
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{AwaitProofRequest, CancelProofRequest, SubmitProofRequest};
use cuzk_client::{Address, AtFault, Client, ClientError};
use cuzk_core::filecoin::{Kind, Request};
use cuzk_filecoin::Claim;
use rand::Rng;
use tokio::time::{sleep, timeout};
use tonic::Code;

const RESUBMIT_INTERVAL: Duration = Duration::from_millis(200);

pub struct Sample {
    request: Request,
    claim: Claim,
}

impl Sample {
    pub fn new(request: Request) -> Result<Self> {
        let claim = request.check()?;
        Ok(Self { request, claim })
    }

    fn is_sealing(&self) -> bool {
        matches!(self.request.kind, Kind::PoRep | Kind::Snap)
    }

    /// Equal requests would share a job, so each has its number in a field that its kind ignores.
    fn numbered(&self, number: usize) -> Request {
        let mut request = self.request.clone();
        request.request_id = format!("soak-{number}");
        match self.is_sealing() {
            true => request.partition_index = number as u32,
            false => request.sector_number = number as u64,
        }
        request
    }
}

/// What a caller does with its job.
#[derive(Clone, Copy)]
pub enum Fate {
    Prove,
    CancelAfter(Duration),
    DisconnectAfter(Duration),
    SendDamaged,
}

impl Fate {
    pub fn choose(rng: &mut impl Rng) -> Self {
        // Most callers give up while their jobs wait, and some while those are on the device.
        let longest_ms = if rng.gen_bool(0.9) { 300 } else { 4000 };
        let patience = Duration::from_millis(rng.gen_range(0..longest_ms));
        match rng.gen_range(0..9) {
            0 | 1 => Self::CancelAfter(patience),
            2 | 3 => Self::DisconnectAfter(patience),
            4 | 5 => Self::SendDamaged,
            _ => Self::Prove,
        }
    }
}

#[derive(Clone)]
pub struct Caller {
    address: Address,
    client: Client,
    /// The names of the counts that this call adds one to.
    events: Vec<String>,
}

impl Caller {
    pub async fn connect(address: Address) -> Result<Self> {
        Ok(Self {
            client: Client::connect(&address).await?,
            address,
            events: Vec::new(),
        })
    }

    /// Makes one job's calls, and returns what is to be counted.
    pub async fn call(
        mut self,
        sample: Arc<Sample>,
        number: usize,
        fate: Fate,
    ) -> Result<Vec<String>> {
        let request = sample.numbered(number);
        let proof = loop {
            let error = match self.attempt(request.clone(), fate).await {
                Ok(proof) => break proof,
                Err(error) => error,
            };
            match error.downcast_ref() {
                Some(ClientError::Unread) => self.count("calls sent again, unread, after a GOAWAY"),
                Some(ClientError::Call(status)) if was_never_sent(status) => {
                    self.count("calls sent again, unread, after a GOAWAY");
                }
                Some(ClientError::Call(status)) if status.code() == Code::Unavailable => {
                    self.count("refusals of SubmitProof during a drain");
                    sleep(RESUBMIT_INTERVAL).await;
                }
                _ => return Err(error),
            }
        };
        if let Some(proof) = proof {
            let circuit = sample.claim.circuit();
            let verdict =
                tokio::task::spawn_blocking(move || sample.claim.verify_with_stock(&proof));
            ensure!(
                verdict.await??,
                "the stock verifier rejects its {circuit} proof"
            );
            self.count(&format!("accepted by the stock verifier: {circuit}"));
        }
        Ok(self.events)
    }

    fn count(&mut self, event: &str) {
        self.events.push(event.into());
    }

    /// The proof, if the job has got as far as that.
    async fn attempt(&mut self, mut request: Request, fate: Fate) -> Result<Option<Vec<u8>>> {
        match fate {
            Fate::Prove => Ok(Some(self.client.prove(request).await?.bytes)),
            Fate::CancelAfter(patience) => self.cancel(request, patience).await,
            Fate::DisconnectAfter(patience) => {
                let own_connection = Client::connect(&self.address).await?;
                let outcome = timeout(patience, own_connection.prove(request)).await.ok();
                if outcome.is_none() {
                    self.count("callers that disconnected");
                }
                Ok(outcome.transpose()?.map(|proof| proof.bytes))
            }
            Fate::SendDamaged => {
                let payload =
                    (request.vanilla_proofs.first_mut()).unwrap_or(&mut request.vanilla_proof);
                let middle = payload.len() / 2;
                payload[middle] ^= 0x80;
                match self.client.prove(request).await {
                    Err(
                        ClientError::BadSectors(..)
                        | ClientError::Job(JobStatus::Failed, _, AtFault::Request),
                    ) => self.count("bad requests that failed"),
                    Err(error) => return Err(error.into()),
                    Ok(_) => bail!("a damaged request was proved"),
                }
                Ok(None)
            }
        }
    }

    async fn cancel(&mut self, request: Request, patience: Duration) -> Result<Option<Vec<u8>>> {
        let mut engine = self.client.engine();
        let submitted = engine.submit_proof(SubmitProofRequest::from(request)).await;
        let job_id = submitted.map_err(ClientError::from)?.into_inner().job_id;
        sleep(patience).await;
        let cancel_and_fetch = async {
            engine
                .cancel_proof(CancelProofRequest {
                    job_id: job_id.clone(),
                })
                .await?;
            engine
                .await_proof(AwaitProofRequest {
                    job_id,
                    timeout_ms: 0,
                })
                .await
        };
        match cancel_and_fetch.await.map(tonic::Response::into_inner) {
            Ok(result) if result.status() == JobStatus::Completed => return Ok(Some(result.proof)),
            Ok(result) if result.status() == JobStatus::Cancelled => self.count("cancelled"),
            Ok(result) => bail!("a cancelled job ended as {result:?}"),
            Err(status) if status.code() == Code::NotFound => {
                self.count("cancellations that reached the next daemon");
            }
            Err(status) => return Err(ClientError::from(status).into()),
        }
        Ok(None)
    }
}

/// grpc-go, and so Curio, sends such a call again by itself. tonic leaves that to its caller.
fn was_never_sent(status: &tonic::Status) -> bool {
    let mut causes = std::iter::successors(status.source(), |&error| error.source());
    causes.any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_canceled))
}
