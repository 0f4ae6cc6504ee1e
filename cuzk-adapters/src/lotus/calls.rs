//! A call from its acceptance to its delivery.
//!
//! The miner waits for ever for a call that it has an id for, and never sends it again. So the input
//! is on disk before the id is given out, and the file stays until the miner has taken the result.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::sleep;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::{Instrument, Span};
use uuid::Uuid;

use super::store::{ReadError, Record};
use super::tasks::{Call, CallId, Outcome, SectorId, Task};
use super::worker::Worker;
use crate::backoff::Backoff;
use crate::blocking;
use crate::requests::BadTask;

const DISK_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// The input of a call that is only in memory.
struct Unstored {
    params: Arc<[u8]>,
    _counted: TaskTrackerToken,
}

/// Stores a new call and starts it. This blocks until the call is on disk, and cannot fail: an error
/// at this point would block the sector until the miner restarts.
pub fn accept(worker: &Arc<Worker>, task: Task, sector: SectorId, params: &RawValue) -> CallId {
    let uuid = Uuid::new_v4();
    let id = CallId { sector, uuid };
    let call = Call { task, id };
    let _entered = span(&call).entered();
    let params = params.get().as_bytes();
    let unstored = worker.store.write_input(&call, params).err().map(|error| {
        tracing::error!("cannot store the call, and asks for no tasks until it can: {error}");
        let _counted = worker.unstored.token();
        *worker.lacking_bytes.lock() = Some(params.len());
        // If this process is killed, the name lets the next one fail the call.
        let _ = worker.store.write_name(&call);
        let params = params.into();
        Unstored { params, _counted }
    });
    tracing::info!(bytes = params.len(), "accepted");
    let finishing = finish(worker.clone(), call, unstored);
    worker.calls.spawn(finishing.in_current_span());
    id
}

/// Goes on with a call that an earlier process stored.
pub fn resume(worker: &Arc<Worker>, call: Call) {
    let finishing = finish(worker.clone(), call, None);
    worker.calls.spawn(finishing.instrument(span(&call)));
}

/// Finds out when a disk that was full has room for one more call.
pub async fn watch_disk(worker: &Arc<Worker>) -> std::convert::Infallible {
    loop {
        sleep(DISK_RETRY_INTERVAL).await;
        let lacking = *worker.lacking_bytes.lock();
        let Some(bytes) = lacking.filter(|_| worker.unstored.is_empty()) else {
            continue;
        };
        let checking = worker.clone();
        if blocking(move || checking.store.check_room(bytes))
            .await
            .is_ok()
        {
            tracing::info!("calls can be stored again");
            *worker.lacking_bytes.lock() = None;
        }
    }
}

fn span(call: &Call) -> Span {
    let SectorId { miner, number } = call.id.sector;
    let task = call.task.method();
    tracing::error_span!("call", %task, miner, sector = number, id = %call.id.uuid)
}

async fn finish(worker: Arc<Worker>, call: Call, mut unstored: Option<Unstored>) {
    let Some(outcome) = get_outcome(&worker, call, &mut unstored).await else {
        return;
    };
    if let Err(reason) = &outcome {
        tracing::warn!(error = ?reason, "failed");
    }
    let (storing, result) = (worker.clone(), outcome.clone());
    match blocking(move || storing.store.write_result(&call, &result)).await {
        Ok(()) => unstored = None,
        Err(error) => tracing::warn!("cannot store the result: {error}"),
    }

    let mut backoff = Backoff::brief();
    while let Err(error) = worker.miner.deliver(&call, &outcome).await {
        tokio::select! {
            () = backoff.pause(format!("the result is not delivered: {error}")) => {}
            () = worker.ending.cancelled(), if unstored.is_none() => return,
        }
    }
    worker.expect_dispatch();
    tracing::info!("delivered");
    if let Err(error) = blocking(move || worker.store.remove(&call)).await {
        tracing::warn!("cannot remove the call, so the next start will deliver it again: {error}");
    }
}

/// Proves a call, and meanwhile tries to store it if it is not. A worker that ends leaves a stored call to
/// the next start, and then there is no outcome.
async fn get_outcome(
    worker: &Arc<Worker>,
    call: Call,
    unstored: &mut Option<Unstored>,
) -> Option<Outcome> {
    let params = unstored.as_ref().map(|input| input.params.clone());
    let mut proving = std::pin::pin!(prove(worker, call, params.clone()));
    loop {
        tokio::select! {
            outcome = &mut proving => return Some(outcome),
            () = worker.ending.cancelled() => {
                let reason = "the worker could not store the call, and has stopped";
                return unstored.is_some().then(|| Err(reason.into()));
            }
            () = sleep(DISK_RETRY_INTERVAL), if unstored.is_some() => {}
        }
        let (storing, params) = (worker.clone(), params.clone().unwrap_or_default());
        if blocking(move || storing.store.write_input(&call, &params))
            .await
            .is_ok()
        {
            tracing::info!("stored");
            *unstored = None;
        }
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
