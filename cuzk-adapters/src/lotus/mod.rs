//! A sealing worker for lotus-miner that takes Commit2 and ProveReplicaUpdate2.
//!
//! The miner calls the worker, which answers at once with a call id, and later calls the miner back
//! with the result. Both directions are JSON-RPC over HTTP.
//!
//! Lotus gives a session to one scheduler only, so PoSt would be further sessions on further paths
//! of the same server.

mod api_info;
mod calls;
#[cfg(fuzzing)]
pub mod fuzzing;
mod miner;
mod registration;
mod resources;
mod server;
mod store;
mod tasks;

use std::future::{Future, IntoFuture};
use std::io;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::Duration;

use cuzk_client::address::Address;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::TaskTracker;

pub use self::api_info::{ApiInfo, BadApiInfo};
pub use self::miner::{Miner, MinerError};
use self::resources::Offer;
use self::store::Store;
use crate::prover::Prover;

/// How long a worker that stops still listens for a task that the miner had just assigned to it.
const LAST_DISPATCH_WAIT: Duration = Duration::from_secs(2);

/// What a worker needs to know.
#[derive(Debug)]
pub struct WorkerSettings {
    /// The `host:port` on which the miner calls the worker.
    pub listen: String,
    /// The directory of the calls that are not yet delivered.
    pub state: PathBuf,
    /// The daemon that proves.
    pub daemon: Address,
    /// The miner.
    pub miner: ApiInfo,
    /// The tasks of each kind to take at once, or `None` for enough to keep the daemon's GPUs full.
    pub concurrent: Option<NonZeroU16>,
}

/// Why a worker cannot start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The address cannot be bound.
    #[error("cannot listen on {0:?}: {1}")]
    Listen(String, io::Error),
    /// The state directory cannot be made, read or written.
    #[error("cannot keep calls in {0:?}: {1}")]
    State(PathBuf, io::Error),
    /// Another process holds the state directory's lock.
    #[error("another worker uses {0:?}; give each worker a directory of its own")]
    StateInUse(PathBuf),
    /// The miner will never take this worker.
    #[error("{}; {}", .0, .0.fix())]
    Miner(#[from] MinerError),
}

/// What the server, the registration and the running calls share.
struct Worker {
    miner: Miner,
    prover: Prover,
    store: Store,
    offer: Mutex<Offer>,
    is_draining: AtomicBool,
    /// The requests that are being received, and the calls that are not yet delivered.
    unfinished: TaskTracker,
}

/// Serves the miner. Once `stop` has ended, it asks for no more tasks, and returns when all that it
/// has taken are delivered. Dropping the future at any moment loses no call that was accepted.
pub async fn run(
    settings: WorkerSettings,
    stop: impl Future<Output = ()>,
) -> Result<(), WorkerError> {
    let (store, stored_calls) = Store::open(&settings.state)?;
    let cannot_listen = |error| WorkerError::Listen(settings.listen.clone(), error);
    let listener = TcpListener::bind(&settings.listen).await;
    let listener = listener.map_err(cannot_listen)?;
    let address = listener.local_addr().map_err(cannot_listen)?;
    let worker = Arc::new(Worker {
        miner: Miner::new(settings.miner)?,
        prover: Prover::new(settings.daemon),
        store,
        offer: Mutex::new(Offer::new(settings.concurrent, Vec::new())),
        is_draining: AtomicBool::new(false),
        unfinished: TaskTracker::new(),
    });
    tracing::info!(stored_calls = stored_calls.len(), "listening on {address}");
    for call in stored_calls {
        calls::resume(&worker, call);
    }

    let life = async {
        tokio::select! {
            error = registration::maintain(&worker, address, settings.concurrent) => {
                return Err(error.into());
            }
            () = stop => worker.drain().await,
        }
        Ok(())
    };
    // The server closes no idle connection: the miner might be sending a task on it at that moment,
    // and it never sends a task twice.
    let serving = axum::serve(listener, server::router(worker.clone())).into_future();
    tokio::select! {
        outcome = life => outcome,
        outcome = serving => outcome.map_err(cannot_listen),
    }
}

impl Worker {
    async fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
        tracing::info!(calls = self.unfinished.len(), "draining");
        tokio::time::sleep(LAST_DISPATCH_WAIT).await;
        self.unfinished.close();
        self.unfinished.wait().await;
    }
}
