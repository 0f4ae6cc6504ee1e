//! A worker for lotus-miner that takes Commit2, ProveReplicaUpdate2 and both PoSts.
//!
//! For sealing, the miner calls the worker, which answers at once with a call id, and later calls the
//! miner back with the result. A PoSt is answered within its call. Both directions are JSON-RPC over HTTP.
//!
//! Lotus gives a session to one scheduler only, so each PoSt has a session and a path of its own.

mod api_info;
mod calls;
mod connections;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
mod miner;
mod post_session;
mod post_tasks;
mod registration;
mod resources;
mod server;
mod stopping;
mod storage;
mod store;
mod tasks;
mod tokens;
mod worker;

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;

use cuzk_client::Address;
use cuzk_filecoin::Kind;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::TcpListener;

pub use self::api_info::{ApiInfo, BadApiInfo};
pub use self::error::WorkerError;
pub use self::miner::{Miner, MinerError};
use self::post_session::PostSession;
use self::resources::Offer;
pub use self::storage::read_any_sector;
use self::store::Store;
use self::worker::Worker;
use crate::post::{PostLimits, PostProver};
use crate::prover::Prover;

/// What a worker needs to know.
#[derive(Debug)]
pub struct WorkerSettings {
    /// Where the miner calls the worker.
    pub listener: TcpListener,
    /// How many file descriptors its connections and its reads of sectors may take together.
    pub descriptors: usize,
    /// The directory of the calls that are not yet delivered.
    pub state: PathBuf,
    /// The daemon that proves.
    pub daemon: Address,
    /// The miner.
    pub miner: ApiInfo,
    /// The sealing tasks of each kind to take at once, or `None` for enough to keep the daemon's GPUs full.
    pub concurrent: Option<NonZeroU16>,
    /// Whether it asks for sealing tasks. It finishes those of an earlier process in any case.
    pub seals: bool,
    /// Whether it asks for WindowPoSt.
    pub proves_window_post: bool,
    /// Whether it asks for WinningPoSt.
    pub proves_winning_post: bool,
    /// How long those may take.
    pub post_limits: PostLimits,
}

/// Serves the miner. The first `signal` drains the worker, and the second ends it within seconds.
/// Dropping the future at any moment loses no call that was stored.
pub async fn run(
    settings: WorkerSettings,
    mut signal: impl AsyncFnMut(),
) -> Result<(), WorkerError> {
    let (store, stored_calls) = Store::open(&settings.state)?;
    let listening = (settings.listener.local_addr()).map_err(WorkerError::Listen)?;
    // The connections and each PoSt's reads have equal shares of the descriptors.
    let kinds = [
        (settings.proves_window_post).then_some(Kind::WindowPoSt),
        (settings.proves_winning_post).then_some(Kind::WinningPoSt),
    ];
    let descriptors = settings.descriptors / (1 + kinds.iter().flatten().count());
    let post_session = |kind| {
        let prover = PostProver::new(
            kind,
            settings.daemon.clone(),
            settings.post_limits,
            descriptors,
        );
        Arc::new(PostSession::new(kind, prover))
    };
    let posts = kinds.into_iter().flatten().map(post_session).collect();
    let (miner, prover) = (Miner::new(settings.miner)?, Prover::new(settings.daemon));
    let offer = Offer::new(settings.concurrent, Vec::new());
    let worker = Arc::new(Worker::new(miner, prover, store, offer, listening, posts));
    tracing::info!(
        stored_calls = stored_calls.len(),
        "listening on {listening}"
    );
    for call in stored_calls {
        calls::resume(&worker, call);
    }

    let life = async {
        tokio::select! {
            error = registration::maintain(&worker, settings.concurrent), if settings.seals => return Err(error.into()),
            () = signal() => {}
        }
        tokio::select! {
            () = stopping::drain(&worker) => return Ok(()),
            () = signal() => {}
        }
        stopping::end(&worker).await
    };
    let mut post_registrations: FuturesUnordered<_> = (worker.posts.iter())
        .map(|post| registration::maintain_post(&worker, post))
        .collect();
    let router = server::router(worker.clone());
    tokio::select! {
        outcome = life => outcome,
        Some(error) = post_registrations.next() => Err(error.into()),
        never = connections::serve(settings.listener, router, descriptors) => match never {},
        never = calls::watch_disk(&worker) => match never {},
    }
}
