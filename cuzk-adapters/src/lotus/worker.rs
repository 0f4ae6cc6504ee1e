//! The worker's state.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::miner::Miner;
use super::post_session::PostSession;
use super::resources::Offer;
use super::store::Store;
use super::tokens::Tokens;
use crate::prover::Prover;

/// What the server, the registration and the running calls share.
pub struct Worker {
    pub miner: Miner,
    pub prover: Prover,
    pub store: Store,
    pub offer: Mutex<Offer>,
    pub listening: SocketAddr,
    pub tokens: Tokens,
    pub posts: Vec<Arc<PostSession>>,
    /// The requests that have shown a token, and are not answered yet.
    pub requests: TaskTracker,
    /// The calls that are not delivered yet, and those among them that are only in memory.
    pub calls: TaskTracker,
    pub unstored: TaskTracker,
    /// The size of the last call that could not be stored, until there is room for such a one again.
    pub lacking_bytes: Mutex<Option<usize>>,
    /// The last moment at which the miner may have begun to send a task.
    pub dispatch_expected: Mutex<Instant>,
    pub is_draining: AtomicBool,
    pub ending: CancellationToken,
}

impl Worker {
    pub fn new(
        miner: Miner,
        prover: Prover,
        store: Store,
        offer: Offer,
        listening: SocketAddr,
        posts: Vec<Arc<PostSession>>,
    ) -> Self {
        Self {
            miner,
            prover,
            store,
            offer: Mutex::new(offer),
            listening,
            tokens: Tokens::new(),
            posts,
            requests: TaskTracker::new(),
            calls: TaskTracker::new(),
            unstored: TaskTracker::new(),
            lacking_bytes: Mutex::new(None),
            dispatch_expected: Mutex::new(Instant::now()),
            is_draining: AtomicBool::new(false),
            ending: CancellationToken::new(),
        }
    }

    /// Why the miner should assign no sealing tasks to this worker now.
    pub fn reason_to_pause(&self) -> Option<&'static str> {
        if self.is_draining.load(Ordering::Relaxed) {
            return Some("the worker is stopping");
        }
        let is_disk_full = self.lacking_bytes.lock().is_some() || !self.unstored.is_empty();
        is_disk_full.then_some("the worker cannot store calls")
    }

    pub fn expect_dispatch(&self) {
        *self.dispatch_expected.lock() = Instant::now();
    }
}
