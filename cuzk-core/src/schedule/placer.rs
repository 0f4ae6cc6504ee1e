//! Moves a GPU's keys so that its memory serves the work that arrives.
//!
//! A key that streams is placed anew when memory has come free. If it has lately had far more of the
//! GPU's time than another large key that lies there, that one gives way.

use std::sync::mpsc::{channel, RecvTimeoutError, Sender};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use cuzk_gpu::{Budget, Device, JobToken};

use super::devices::DeviceState;
use super::key_cache::{CacheEntry, KeyCache};
use super::key_slot::{Deadline, FreeMemory, KeyState};
use super::semaphore::PrioritySemaphore;
use crate::{Error, Priority};

/// Less memory than this is not worth holding up a key's proofs for.
const LEAST_MOVE_BYTES: u64 = 256 << 20;
/// A key displaces another once its recent use is this many times the other's, and some seconds
/// more. The way back takes the same, so the two do not swap to and fro.
const USE_RATIO: f64 = 4.0;
const USE_MARGIN_SECONDS: f64 = 5.0;
/// How long no key is displaced after one was in vain.
const PAUSE_AFTER_FUTILE_SWAP: Duration = Duration::from_secs(30 * 60);

/// The thread that moves one GPU's keys. Dropping this stops it, and waits for that.
pub(super) struct PlacerThread {
    token: JobToken,
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl PlacerThread {
    pub fn start(
        index: usize,
        state: &DeviceState,
        keys: &Arc<KeyCache>,
        host: &Budget,
        interval: Duration,
    ) -> Result<Self, Error> {
        // Older than every job, so a move goes before normal work and after all that is more urgent.
        let token = JobToken::new(Priority::Normal);
        let placer = Placer {
            index,
            device: state.device.clone(),
            loads: state.loads.clone(),
            keys: keys.clone(),
            host: host.clone(),
            token: token.clone(),
            interval,
            swaps_paused: Deadline::default(),
        };
        let (stop, stopped) = channel();
        let run = move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                placer.improve();
            }
        };
        let thread = std::thread::Builder::new().name(format!("cuzk-placer-{index}"));
        let thread = thread
            .spawn(run)
            .map_err(|error| Error::Aborted(error.to_string()))?;
        Ok(Self {
            token,
            stop,
            thread: Some(thread),
        })
    }
}

impl Drop for PlacerThread {
    fn drop(&mut self) {
        self.token.cancel();
        // These fail only if the thread has panicked, which leaves every key usable.
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Placer {
    index: usize,
    device: Arc<dyn Device>,
    loads: PrioritySemaphore,
    keys: Arc<KeyCache>,
    host: Budget,
    token: JobToken,
    interval: Duration,
    swaps_paused: Deadline,
}

impl Placer {
    /// Makes the one move or swap that the busiest key can gain by.
    fn improve(&self) {
        let mut keys = self.keys.loaded_on(self.index);
        keys.retain(|(_, key)| !self.serves_urgent_job(key));
        // What is free during a load may have been freed for it.
        if self.loads.used() > 0 || keys.iter().all(|(_, key)| key.streamed_bytes() == 0) {
            return;
        }
        let free = FreeMemory::now(&*self.device, &self.host);
        for (entry, key) in keys
            .iter()
            .rev()
            .filter(|(_, key)| key.streamed_bytes() > 0)
        {
            if has_more_room(key, free) {
                self.relocate(entry, u64::MAX);
                return;
            }
            if self.swaps_paused.is_ahead() {
                continue;
            }
            for (holder_entry, holder) in &keys {
                if let Some(bytes) =
                    bytes_to_cede(holder, key, self.pinnable_bytes(entry, key, free))
                {
                    self.swap(holder_entry, holder.placement.device - bytes, entry);
                    return;
                }
            }
        }
    }

    /// A move would hold up the PoSt that uses this key, or that is between two of its partitions.
    fn serves_urgent_job(&self, key: &KeyState) -> bool {
        key.last_priority >= Priority::High
            && (key.in_use || key.last_used.elapsed() < self.interval)
    }

    /// The host memory for another key once this one has moved to the GPU. Its pinned chunks stay if
    /// another GPU streams them too.
    fn pinnable_bytes(&self, entry: &CacheEntry, key: &KeyState, free: FreeMemory) -> u64 {
        let others = entry
            .slots
            .iter()
            .enumerate()
            .filter(|&(index, _)| index != self.index);
        let shared = others
            .filter_map(|(_, slot)| Some(slot.state()?.placement.host))
            .max();
        free.host + key.placement.host.saturating_sub(shared.unwrap_or(0))
    }

    /// What the holder cannot pin at first stays in its file until a later move finds room for it.
    fn swap(&self, holder: &CacheEntry, most_resident: u64, busy: &CacheEntry) {
        if !(self.relocate(holder, most_resident) && self.relocate(busy, u64::MAX)) {
            self.swaps_paused.set(PAUSE_AFTER_FUTILE_SWAP);
            self.relocate(holder, u64::MAX);
        }
    }

    fn relocate(&self, entry: &CacheEntry, most_resident: u64) -> bool {
        if self.token.check().is_err() {
            return false;
        }
        let slot = &entry.slots[self.index];
        match slot.relocate(&*self.device, &self.host, &self.token, most_resident) {
            Ok(moved) => {
                if let Some(KeyState { placement, .. }) = slot.state().filter(|_| moved) {
                    tracing::info!(key = %entry.name, device = self.index, ?placement, "moved the key");
                }
                moved
            }
            // The engine is being dropped.
            Err(_) if self.token.check().is_err() => false,
            Err(error) => {
                tracing::warn!(key = %entry.name, device = self.index, "cannot move the key: {error}");
                false
            }
        }
    }
}

/// Whether more of the memory that a key could use is free than when it was placed.
fn has_more_room(key: &KeyState, free: FreeMemory) -> bool {
    free.device >= key.left_free.device + LEAST_MOVE_BYTES
        || (key.placement.file > 0 && free.host >= key.left_free.host + LEAST_MOVE_BYTES)
}

/// How much of the GPU a key should give up for a busy one that streams, if any.
fn bytes_to_cede(holder: &KeyState, busy: &KeyState, pinnable: u64) -> Option<u64> {
    let is_much_busier = busy.recent_use >= USE_RATIO * holder.recent_use + USE_MARGIN_SECONDS;
    // An eighth more, since a key that streams may also have less working memory than is best.
    let wanted = busy.streamed_bytes() + busy.streamed_bytes() / 8;
    let bytes = wanted.min(holder.placement.device).min(pinnable);
    (is_much_busier && holder.is_large() && bytes >= LEAST_MOVE_BYTES).then_some(bytes)
}
