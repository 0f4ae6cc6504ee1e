//! A sealing worker for lotus-miner that takes Commit2 and ProveReplicaUpdate2.
//!
//! The miner calls the worker, which answers at once with a call id, and later calls the miner back
//! with the result. Both directions are JSON-RPC over HTTP.
//!
//! Lotus gives a session to one scheduler only, so PoSt would be further sessions on further paths
//! of the same server.

mod api_info;
mod calls;
mod connections;
#[cfg(fuzzing)]
pub mod fuzzing;
mod miner;
mod registration;
mod resources;
mod server;
mod stopping;
mod store;
mod tasks;
mod tokens;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::Instant;

use cuzk_client::address::Address;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::api_info::{ApiInfo, BadApiInfo};
pub use self::miner::{Miner, MinerError};
use self::resources::Offer;
use self::store::Store;
use self::tokens::Tokens;
use crate::prover::Prover;

/// What a worker needs to know.
#[derive(Debug)]
pub struct WorkerSettings {
    /// Where the miner calls the worker.
    pub listener: TcpListener,
    /// How many file descriptors its connections may take.
    pub descriptors: usize,
    /// The directory of the calls that are not yet delivered.
    pub state: PathBuf,
    /// The daemon that proves.
    pub daemon: Address,
    /// The miner.
    pub miner: ApiInfo,
    /// The tasks of each kind to take at once, or `None` for enough to keep the daemon's GPUs full.
    pub concurrent: Option<NonZeroU16>,
}

/// Why a worker cannot start, or has ended badly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The listener does not tell its address.
    #[error("cannot listen: {0}")]
    Listen(io::Error),
    /// The state directory cannot be made, read or written.
    #[error("cannot keep calls in {0:?}: {1}")]
    State(PathBuf, io::Error),
    /// Another process holds the state directory's lock.
    #[error("another worker uses {0:?}; give each worker a directory of its own")]
    StateInUse(PathBuf),
    /// The miner will never take this worker.
    #[error("{}; {}", .0, .0.fix())]
    Miner(#[from] MinerError),
    /// It had to end with calls that are neither stored nor delivered.
    #[error(
        "{0} calls could be neither stored nor failed to the miner; make room in the state directory, \
         start the worker again, and end those that stay in `lotus-miner sealing jobs` with `sealing abort`"
    )]
    Unreported(usize),
}

/// What the server, the registration and the running calls share.
struct Worker {
    miner: Miner,
    prover: Prover,
    store: Store,
    offer: Mutex<Offer>,
    listening: SocketAddr,
    tokens: Tokens,
    /// The requests that have shown a token, and are not answered yet.
    requests: TaskTracker,
    /// The calls that are not delivered yet, and those among them that are only in memory.
    calls: TaskTracker,
    unstored: TaskTracker,
    /// The size of the last call that could not be stored, until there is room for such a one again.
    lacking_bytes: Mutex<Option<usize>>,
    /// The last moment at which the miner may have begun to send a task.
    dispatch_expected: Mutex<Instant>,
    is_draining: AtomicBool,
    ending: CancellationToken,
}

impl Worker {
    /// Why the miner should assign no tasks to this worker now.
    fn reason_to_pause(&self) -> Option<&'static str> {
        if self.is_draining.load(Ordering::Relaxed) {
            return Some("the worker is stopping");
        }
        let is_disk_full = self.lacking_bytes.lock().is_some() || !self.unstored.is_empty();
        is_disk_full.then_some("the worker cannot store calls")
    }

    fn expect_dispatch(&self) {
        *self.dispatch_expected.lock() = Instant::now();
    }
}

/// Serves the miner. The first `signal` drains the worker, and the second ends it within seconds.
/// Dropping the future at any moment loses no call that was stored.
pub async fn run(
    settings: WorkerSettings,
    mut signal: impl AsyncFnMut(),
) -> Result<(), WorkerError> {
    let (store, stored_calls) = Store::open(&settings.state)?;
    let listening = (settings.listener.local_addr()).map_err(WorkerError::Listen)?;
    let worker = Arc::new(Worker {
        miner: Miner::new(settings.miner)?,
        prover: Prover::new(settings.daemon),
        store,
        offer: Mutex::new(Offer::new(settings.concurrent, Vec::new())),
        listening,
        tokens: Tokens::new(),
        requests: TaskTracker::new(),
        calls: TaskTracker::new(),
        unstored: TaskTracker::new(),
        lacking_bytes: Mutex::new(None),
        dispatch_expected: Mutex::new(Instant::now()),
        is_draining: AtomicBool::new(false),
        ending: CancellationToken::new(),
    });
    tracing::info!(
        stored_calls = stored_calls.len(),
        "listening on {listening}"
    );
    for call in stored_calls {
        calls::resume(&worker, call);
    }

    let life = async {
        tokio::select! {
            error = registration::maintain(&worker, settings.concurrent) => return Err(error.into()),
            () = signal() => {}
        }
        tokio::select! {
            () = stopping::drain(&worker) => return Ok(()),
            () = signal() => {}
        }
        stopping::end(&worker).await
    };
    let router = server::router(worker.clone());
    tokio::select! {
        outcome = life => outcome,
        never = connections::serve(settings.listener, router, settings.descriptors) => match never {},
        never = calls::watch_disk(&worker) => match never {},
    }
}
