//! Which keys are loaded on which device, and which of them is evicted next.
//!
//! The cache knows nothing of jobs, circuits or files. `key_loader` decides when to load and evict.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cuzk_gpu::LoadedKey;
use parking_lot::{Mutex, MutexGuard};

use crate::{Error, KeyForm, KeyStatus};

/// A key still counts as in use for this long after its last use, so that it is not evicted between
/// two steps of one job.
const GRACE_PERIOD: Duration = Duration::from_millis(50);

/// All of an engine's keys. It does not own them: an entry is unloaded when its owner drops it.
pub(crate) struct KeyCache {
    devices: usize,
    entries: Mutex<Vec<Weak<CacheEntry>>>,
}

/// The outcome of a search for a key to evict.
#[derive(PartialEq)]
pub(super) enum Eviction {
    Evicted,
    /// A key that is in use or being loaded may become evictable.
    TryLater,
    NoCandidate,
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

    /// Each loaded key, once for each device that has it.
    pub fn status(&self) -> Vec<KeyStatus> {
        let entries = self.entries();
        entries.iter().flat_map(|entry| entry.status()).collect()
    }

    /// Evicts the least recently used key among those that have been idle for at least `min_idle`
    /// and that occupy the memory of `device` or of the host.
    pub(super) fn evict_one(&self, device: usize, min_idle: Duration) -> Eviction {
        let entries = self.entries();
        let mut candidates = Vec::new();
        let mut without_candidate = Eviction::NoCandidate;
        for entry in entries.iter().filter(|entry| !entry.is_kept()) {
            for (index, slot) in entry.slots.iter().enumerate() {
                // Read before the key, so that a load that ends in between is seen in one of them.
                let is_loading = slot.is_loading.load(Ordering::SeqCst);
                match &*slot.key.lock() {
                    Some(cached) if index != device && cached.key.placement().host == 0 => {}
                    Some(cached) if cached.in_use() || cached.idle() < GRACE_PERIOD => {
                        without_candidate = Eviction::TryLater
                    }
                    Some(cached) if cached.idle() >= min_idle => {
                        candidates.push((cached.last_used, entry, index));
                    }
                    None if is_loading => without_candidate = Eviction::TryLater,
                    _ => {}
                }
            }
        }
        match candidates.iter().min_by_key(|(last_used, ..)| *last_used) {
            Some(&(_, entry, index)) if entry.evict(index) => Eviction::Evicted,
            Some(_) => Eviction::TryLater,
            None => without_candidate,
        }
    }
}

/// One key's loaded copies, with a slot for each device.
pub(crate) struct CacheEntry {
    name: String,
    form: KeyForm,
    kept: AtomicBool,
    slots: Vec<Arc<DeviceSlot>>,
}

#[derive(Default)]
struct DeviceSlot {
    key: Mutex<Option<CachedKey>>,
    /// Held during an attempt to load, so that a key is loaded once however many jobs ask for it.
    load_lock: Mutex<()>,
    /// Whether a load holds memory that `key` does not show yet.
    is_loading: AtomicBool,
}

struct CachedKey {
    key: Arc<dyn LoadedKey>,
    last_used: Instant,
}

impl CachedKey {
    fn in_use(&self) -> bool {
        Arc::strong_count(&self.key) > 1
    }

    fn idle(&self) -> Duration {
        self.last_used.elapsed()
    }
}

impl CacheEntry {
    /// Sets whether the key is exempt from eviction in favour of other keys, and returns whether it
    /// was.
    pub fn set_kept(&self, kept: bool) -> bool {
        self.kept.swap(kept, Ordering::Relaxed)
    }

    fn is_kept(&self) -> bool {
        self.kept.load(Ordering::Relaxed)
    }

    pub fn is_loaded(&self, device: usize) -> bool {
        self.slots[device].key.lock().is_some()
    }

    /// The key on a device, if it is loaded there.
    pub(super) fn get(&self, device: usize) -> Option<KeyGuard> {
        let slot = self.slots[device].clone();
        let key = slot.key.lock().as_ref()?.key.clone();
        Some(KeyGuard { key, slot })
    }

    /// Waits until no other thread is trying to load this key on the device.
    pub(super) fn lock_for_loading(&self, device: usize) -> MutexGuard<'_, ()> {
        self.slots[device].load_lock.lock()
    }

    /// Runs `load` and caches its key. The caller holds [`Self::lock_for_loading`].
    pub(super) fn insert_with(
        &self,
        device: usize,
        load: impl FnOnce() -> Result<Box<dyn LoadedKey>, Error>,
    ) -> Result<KeyGuard, Error> {
        let slot = &self.slots[device];
        slot.is_loading.store(true, Ordering::SeqCst);
        scopeguard::defer!(slot.is_loading.store(false, Ordering::SeqCst));
        let key: Arc<dyn LoadedKey> = load()?.into();
        *slot.key.lock() = Some(CachedKey {
            key: key.clone(),
            last_used: Instant::now(),
        });
        let slot = slot.clone();
        Ok(KeyGuard { key, slot })
    }

    /// Unloads the key from a device unless it is in use there, and says whether it did.
    pub fn evict(&self, device: usize) -> bool {
        // Bound to a name so that the key's memory is freed after the lock is released.
        let evicted = self.slots[device].key.lock().take_if(|key| !key.in_use());
        evicted.is_some()
    }

    fn status(&self) -> impl Iterator<Item = KeyStatus> + '_ {
        self.slots.iter().enumerate().filter_map(|(device, slot)| {
            slot.key.lock().as_ref().map(|cached| KeyStatus {
                name: self.name.clone(),
                form: self.form,
                device,
                placement: cached.key.placement(),
                in_use: cached.in_use(),
                idle: cached.idle(),
                kept: self.is_kept(),
            })
        })
    }
}

/// A loaded key, which cannot be evicted while this exists.
pub(crate) struct KeyGuard {
    key: Arc<dyn LoadedKey>,
    slot: Arc<DeviceSlot>,
}

impl std::ops::Deref for KeyGuard {
    type Target = dyn LoadedKey;

    fn deref(&self) -> &Self::Target {
        &*self.key
    }
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        if let Some(cached) = &mut *self.slot.key.lock() {
            cached.last_used = Instant::now();
        }
    }
}
