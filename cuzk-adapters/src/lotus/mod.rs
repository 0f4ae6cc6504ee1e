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
mod error;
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
mod worker;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;

use cuzk_client::address::Address;
use tokio::net::TcpListener;

pub use self::api_info::{ApiInfo, BadApiInfo};
pub use self::error::WorkerError;
pub use self::miner::{Miner, MinerError};
use self::resources::Offer;
use self::store::Store;
use self::worker::Worker;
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

/// Serves the miner. The first `signal` drains the worker, and the second ends it within seconds.
/// Dropping the future at any moment loses no call that was stored.
pub async fn run(
    settings: WorkerSettings,
    mut signal: impl AsyncFnMut(),
) -> Result<(), WorkerError> {
    let (store, stored_calls) = Store::open(&settings.state)?;
    let listening = (settings.listener.local_addr()).map_err(WorkerError::Listen)?;
    let (miner, prover) = (Miner::new(settings.miner)?, Prover::new(settings.daemon));
    let offer = Offer::new(settings.concurrent, Vec::new());
    let worker = Arc::new(Worker::new(miner, prover, store, offer, listening));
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
