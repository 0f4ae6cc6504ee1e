//! Which keys are loaded on which device, and which of them is evicted next.
//!
//! The cache knows nothing of jobs, circuits or files. `key_loader` decides when to load, and
//! `reclaim` when to evict.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use cuzk_gpu::PinnedChunks;
use parking_lot::Mutex;

use super::key_slot::{KeySlot, KeyState};
use crate::{KeyForm, KeyStatus};

/// A key still counts as in use for this long after its last use, so that it is not evicted between
/// two steps of one job.
const GRACE_PERIOD: Duration = Duration::from_millis(50);

/// All of an engine's keys. It does not own them: an entry is unloaded when its owner drops it.
pub(crate) struct KeyCache {
    devices: usize,
    entries: Mutex<Vec<Weak<CacheEntry>>>,
}

/// The outcome of an attempt to take memory from keys.
#[derive(PartialEq)]
pub(super) enum Reclaimed {
    Some,
    /// A key that is in use or being loaded may have some to give later.
    TryLater,
    Nothing,
}

impl KeyCache {
    pub fn new(devices: usize) -> Self {
        Self {
            devices,
            entries: Mutex::default(),
        }
    }

    /// An entry for a key that is not loaded anywhere yet.
    pub(super) fn new_entry(&self, name: String, form: KeyForm) -> Arc<CacheEntry> {
        let entry = Arc::new(CacheEntry {
            name,
            form,
            kept: AtomicBool::new(false),
            pinned: Mutex::default(),
            slots: (0..self.devices).map(|_| Arc::default()).collect(),
        });
        let mut entries = self.entries.lock();
        entries.retain(|entry| entry.strong_count() > 0);
        entries.push(Arc::downgrade(&entry));
        entry
    }

    fn entries(&self) -> Vec<Arc<CacheEntry>> {
        let entries = self.entries.lock();
        entries.iter().filter_map(Weak::upgrade).collect()
    }

    /// The keys that are loaded on a device, from the least used to the most used.
    pub(super) fn loaded_on(&self, device: usize) -> Vec<(Arc<CacheEntry>, KeyState)> {
        let with_state = |entry: Arc<CacheEntry>| {
            let state = entry.slots[device].state()?;
            Some((entry, state))
        };
        let mut keys: Vec<_> = self.entries().into_iter().filter_map(with_state).collect();
        keys.sort_by(|(_, a), (_, b)| a.recent_use.total_cmp(&b.recent_use));
        keys
    }

    /// Each loaded key, once for each device that has it.
    pub fn status(&self) -> Vec<KeyStatus> {
        let entries = self.entries();
        entries.iter().flat_map(|entry| entry.status()).collect()
    }

    /// Evicts the least recently used key among those that have been idle for at least `min_idle`.
    ///
    /// `would_help` chooses among the keys that are not kept, by their slot, their device and their
    /// state, which a key that is being loaded does not have yet.
    pub(super) fn evict_one(
        &self,
        min_idle: Duration,
        would_help: impl Fn(&KeySlot, usize, Option<&KeyState>) -> bool,
    ) -> Reclaimed {
        let entries = self.entries();
        let mut candidates = Vec::new();
        let mut without_candidate = Reclaimed::Nothing;
        for entry in entries.iter().filter(|entry| !entry.is_kept()) {
            for (device, slot) in entry.slots.iter().enumerate() {
                // Read before the key, so that a load that ends in between is seen in one of them.
                let is_loading = slot.is_loading();
                match slot.state() {
                    state if !would_help(slot, device, state.as_ref()) => {}
                    Some(state) if state.in_use || state.last_used.elapsed() < GRACE_PERIOD => {
                        without_candidate = Reclaimed::TryLater
                    }
                    Some(state) if state.last_used.elapsed() >= min_idle => {
                        candidates.push((state.last_used, slot));
                    }
                    None if is_loading => without_candidate = Reclaimed::TryLater,
                    _ => {}
                }
            }
        }
        match candidates.iter().min_by_key(|(last_used, _)| *last_used) {
            Some((_, slot)) if slot.evict() => Reclaimed::Some,
            Some(_) => Reclaimed::TryLater,
            None => without_candidate,
        }
    }
}

/// One key's loaded copies, with a slot for each device.
pub(crate) struct CacheEntry {
    pub name: String,
    form: KeyForm,
    kept: AtomicBool,
    /// The chunks in pinned memory, which the copies on all GPUs share.
    pinned: Mutex<Arc<PinnedChunks>>,
    pub(super) slots: Vec<Arc<KeySlot>>,
}

impl CacheEntry {
    /// Sets whether the key is exempt from eviction in favour of other keys, and returns whether it
    /// was.
    pub fn set_kept(&self, kept: bool) -> bool {
        self.kept.swap(kept, Ordering::Relaxed)
    }

    pub fn is_kept(&self) -> bool {
        self.kept.load(Ordering::Relaxed)
    }

    pub fn is_loaded(&self, device: usize) -> bool {
        self.slots[device].is_loaded()
    }

    /// Unloads the key from a device unless it is in use there, and says whether it did.
    pub fn evict(&self, device: usize) -> bool {
        self.slots[device].evict()
    }

    /// The pinned chunks that a new copy shares with the others.
    pub(super) fn pinned(&self) -> Arc<PinnedChunks> {
        self.pinned.lock().clone()
    }

    /// Unloads a copy that is suspected of being damaged, so that the next load reads all of it from
    /// the file. Returns false while there is such a copy and it is in use.
    pub(super) fn discard_suspect(&self, device: usize) -> bool {
        let Some(suspect) = self.slots[device].suspect_chunks() else {
            return true;
        };
        let mut pinned = self.pinned.lock();
        if Arc::ptr_eq(&pinned, &suspect) {
            *pinned = Arc::default();
        }
        drop(pinned);
        let is_gone = self.evict(device);
        if is_gone {
            tracing::warn!(key = %self.name, device, "two proofs did not verify; loading the key anew");
        }
        is_gone
    }

    fn status(&self) -> impl Iterator<Item = KeyStatus> + '_ {
        self.slots.iter().enumerate().filter_map(|(device, slot)| {
            slot.state().map(|state| KeyStatus {
                name: self.name.clone(),
                form: self.form,
                device,
                placement: state.placement,
                in_use: state.in_use,
                idle: state.last_used.elapsed(),
                kept: self.is_kept(),
            })
        })
    }
}
