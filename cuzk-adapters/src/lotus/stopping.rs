//! Ends the worker without refusing a task.
//!
//! While the worker's slots are full, the miner holds further tasks as prepared. It sends one as soon as a
//! result frees a slot, without asking whether the worker still takes tasks. If that is refused, the sector
//! fails until the miner restarts, and is soon removed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::error::WorkerError;
use super::registration;
use super::worker::Worker;

/// How long a task may be on its way: the miner no longer lists it then, and its call has not begun here.
const DISPATCH_TIME: Duration = Duration::from_secs(3);
/// The miner asks for `Session` every ten seconds, and this adds a margin.
const MINER_HEARTBEAT: Duration = Duration::from_secs(12);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a worker that must end tries to tell the miner of the calls that it could not store.
const LAST_DELIVERY_TIME: Duration = Duration::from_secs(10);

/// Asks for no more tasks, and returns when every call is delivered and the miner has none left to send.
pub async fn drain(worker: &Worker) {
    worker.is_draining.store(true, Ordering::Relaxed);
    tracing::info!(calls = worker.calls.len(), "draining");
    finish_calls(worker).await;
    if !worker.posts.is_empty() {
        hand_back_posts(worker).await;
        finish_calls(worker).await;
    }
}

/// A PoSt that the miner sends to a worker that has gone is lost, so the miner must first see `Session` fail.
async fn hand_back_posts(worker: &Worker) {
    for post in &worker.posts {
        post.is_stopping.store(true, Ordering::Relaxed);
    }
    let seen = async {
        while (worker.posts.iter()).any(|post| post.is_enabled.load(Ordering::Relaxed)) {
            sleep(CHECK_INTERVAL).await;
        }
    };
    let _ = timeout(MINER_HEARTBEAT, seen).await;
}

async fn finish_calls(worker: &Worker) {
    worker.expect_dispatch();
    let mut has_explained = false;
    loop {
        sleep(CHECK_INTERVAL).await;
        if !worker.calls.is_empty() {
            continue;
        }
        // Without a call here no result can free a slot, so a miner that does not answer need not be
        // waited for.
        let has_tasks = registration::has_unsent_tasks(worker).await;
        let explanation = match has_tasks {
            Ok(true) => {
                worker.expect_dispatch();
                Some("the miner still has tasks for this worker".into())
            }
            Ok(false) => None,
            Err(error) => Some(format!(
                "cannot ask for the miner's prepared tasks: {error}"
            )),
        };
        if let Some(explanation) = explanation.filter(|_| !has_explained) {
            tracing::info!("{explanation}");
            has_explained = true;
        }
        if is_quiet(worker) {
            return;
        }
    }
}

/// Leaves the stored calls to the next start, and fails the others to the miner.
pub async fn end(worker: &Worker) -> Result<(), WorkerError> {
    tracing::warn!("stopping now; the next start finishes the calls that are stored");
    worker.ending.cancel();
    let quiet = async {
        while !is_quiet(worker) {
            sleep(CHECK_INTERVAL).await;
        }
    };
    let _ = timeout(LAST_DELIVERY_TIME, quiet).await;
    match worker.unstored.len() {
        0 => Ok(()),
        count => Err(WorkerError::Unreported(count)),
    }
}

/// A request becomes a call before it ends, so in this order it is never missed.
fn is_quiet(worker: &Worker) -> bool {
    worker.requests.is_empty()
        && worker.calls.is_empty()
        && worker.dispatch_expected.lock().elapsed() >= DISPATCH_TIME
}
