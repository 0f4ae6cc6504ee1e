//! A call from its acceptance to its delivery.
//!
//! The miner waits for ever for a call that it has an id for, and never sends it again. So the input
//! is on disk before the id is given out, and the file stays until the miner has taken the result.

use std::sync::Arc;

use serde_json::value::RawValue;
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::store::{ReadError, Record};
use super::tasks::{Call, CallId, Outcome, SectorId, Task};
use super::Worker;
use crate::backoff::Backoff;
use crate::blocking;
use crate::requests::BadTask;

/// Stores a new call and starts it. This blocks until the call is on disk, and cannot fail: an error
/// at this point would block the sector until the miner restarts.
pub fn accept(worker: &Arc<Worker>, task: Task, sector: SectorId, params: &RawValue) -> CallId {
    let uuid = Uuid::new_v4();
    let id = CallId { sector, uuid };
    let call = Call { task, id };
    let _entered = span(&call).entered();
    let params = params.get().as_bytes();
    let unstored_input = worker.store.write_input(&call, params).err().map(|error| {
        tracing::error!("cannot store the call, so it will not outlive this process: {error}");
        params.into()
    });
    tracing::info!(bytes = params.len(), "accepted");
    let finishing = finish(worker.clone(), call, unstored_input);
    worker.unfinished.spawn(finishing.in_current_span());
    id
}

/// Goes on with a call that an earlier process stored.
pub fn resume(worker: &Arc<Worker>, call: Call) {
    let finishing = finish(worker.clone(), call, None);
    worker.unfinished.spawn(finishing.instrument(span(&call)));
}

fn span(call: &Call) -> Span {
    let SectorId { miner, number } = call.id.sector;
    let task = call.task.method();
    tracing::error_span!("call", %task, miner, sector = number, id = %call.id.uuid)
}

async fn finish(worker: Arc<Worker>, call: Call, unstored_input: Option<Arc<[u8]>>) {
    let outcome = prove(&worker, call, unstored_input).await;
    if let Err(reason) = &outcome {
        tracing::warn!(error = ?reason, "failed");
    }
    let (storing, result) = (worker.clone(), outcome.clone());
    if let Err(error) = blocking(move || storing.store.write_result(&call, &result)).await {
        tracing::warn!("cannot store the result: {error}");
    }

    let mut backoff = Backoff::brief();
    while let Err(error) = worker.miner.deliver(&call, &outcome).await {
        let reason = format!("the result is not delivered: {error}");
        backoff.pause(reason).await;
    }
    tracing::info!("delivered");
    if let Err(error) = blocking(move || worker.store.remove(&call)).await {
        tracing::warn!("cannot remove the call, so the next start will deliver it again: {error}");
    }
}

/// Why a call gives no request for the daemon.
enum NoRequest {
    /// It has its result already, or the task is bad.
    Ended(Outcome),
    Read(ReadError),
}

impl From<BadTask> for NoRequest {
    fn from(error: BadTask) -> Self {
        Self::Ended(Err(error.to_string()))
    }
}

async fn prove(worker: &Arc<Worker>, call: Call, unstored_input: Option<Arc<[u8]>>) -> Outcome {
    let reading = worker.clone();
    let build = move || match &unstored_input {
        Some(params) => Ok(call.request(params)?),
        None => match reading.store.read(&call).map_err(NoRequest::Read)? {
            Record::Input(params) => Ok(call.request(&params)?),
            Record::Result(outcome) => Err(NoRequest::Ended(outcome)),
        },
    };
    let mut backoff = Backoff::long();
    loop {
        match worker.prover.prove(build.clone()).await {
            Ok(proof) => return Ok(proof),
            Err(NoRequest::Ended(outcome)) => return outcome,
            // A failure makes the miner compute the input again.
            Err(NoRequest::Read(error @ (ReadError::Removed | ReadError::Damaged))) => {
                return Err(format!("the worker has lost the call's input: {error}"));
            }
            Err(NoRequest::Read(error)) => backoff.pause(error).await,
        }
    }
}
