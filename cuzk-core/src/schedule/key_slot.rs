//! One key on one device: its loaded copy, and what is remembered of its use there.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::{Budget, Device, JobToken, LoadRequest, LoadedKey, PinnedChunks};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

use crate::{DeviceError, Error, Placement, Priority};

/// A copy that has made this many proofs which did not verify is loaded anew.
const MOST_REJECTIONS: u32 = 2;
/// After this long, a use of a key counts half as much.
const USE_HALF_LIFE: Duration = Duration::from_secs(30 * 60);
/// A key below this size, such as WinningPoSt's, is never made to stream for another one's sake.
const LARGE_KEY_BYTES: u64 = 512 << 20;

#[derive(Default)]
pub(super) struct KeySlot {
    cached: Mutex<Option<CachedKey>>,
    /// Held during an attempt to load, so that a key is loaded once however many jobs ask for it.
    load_lock: Mutex<()>,
    /// Whether a load holds memory that `cached` does not show yet.
    is_loading: AtomicBool,
    /// Workers read it and a move writes it, so that no worker is spent on waiting for a move.
    moves: Arc<RwLock<()>>,
    recent_use: Mutex<RecentUse>,
    /// Until then, work goes to other devices if it can, because this one lacked the memory.
    pub avoided: Deadline,
    /// Until then, a load displaces no key that was used recently, because that has not helped.
    pub displacing_is_futile: Deadline,
}

/// A state that ends by itself.
#[derive(Default)]
pub(super) struct Deadline(Mutex<Option<Instant>>);

impl Deadline {
    pub fn set(&self, from_now: Duration) {
        *self.0.lock() = Some(Instant::now() + from_now);
    }

    pub fn is_ahead(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }
}

/// Seconds of a device's time, which decay exponentially.
#[derive(Default)]
struct RecentUse(Option<(f64, Instant)>);

impl RecentUse {
    fn seconds(&self, now: Instant) -> f64 {
        self.0.map_or(0.0, |(seconds, then)| {
            seconds * 0.5f64.powf((now - then).div_duration_f64(USE_HALF_LIFE))
        })
    }

    fn add(&mut self, time: Duration, now: Instant) {
        self.0 = Some((self.seconds(now) + time.as_secs_f64(), now));
    }
}

/// The memory that no key or program has.
#[derive(Clone, Copy)]
pub(super) struct FreeMemory {
    pub device: u64,
    pub host: u64,
}

impl FreeMemory {
    /// Asking stalls a GPU for a moment.
    pub fn now(device: &dyn Device, host: &Budget) -> Self {
        let total = device.memory().map_or(0, |memory| memory.total);
        Self {
            device: total.saturating_sub(device.memory_in_use().unwrap_or(total)),
            host: host.free() as u64,
        }
    }
}

struct LoadedCopy {
    key: Box<dyn LoadedKey>,
    pinned: Arc<PinnedChunks>,
    rejections: AtomicU32,
}

struct CachedKey {
    copy: Arc<LoadedCopy>,
    last_used: Instant,
    last_priority: Priority,
    has_served_critical_job: bool,
    left_free: FreeMemory,
}

impl CachedKey {
    fn in_use(&self) -> bool {
        Arc::strong_count(&self.copy) > 1
    }

    fn is_suspect(&self) -> bool {
        self.copy.rejections.load(Ordering::Relaxed) >= MOST_REJECTIONS
    }
}

/// A loaded key at one moment.
#[derive(Clone, Copy)]
pub(super) struct KeyState {
    pub placement: Placement,
    /// Whether a partition or a move has it.
    pub in_use: bool,
    pub last_used: Instant,
    /// The priority of the job that asked for it last.
    pub last_priority: Priority,
    pub has_served_critical_job: bool,
    /// The device's seconds that it has taken, the older ones counting less.
    pub recent_use: f64,
    /// What was free just after it was last placed.
    pub left_free: FreeMemory,
}

impl KeyState {
    /// The bytes of its points that cross the bus for every proof.
    pub fn streamed_bytes(&self) -> u64 {
        self.placement.host + self.placement.file
    }

    pub fn is_large(&self) -> bool {
        self.placement.device + self.streamed_bytes() >= LARGE_KEY_BYTES
    }
}

impl KeySlot {
    pub fn state(&self) -> Option<KeyState> {
        self.cached.lock().as_ref().map(|cached| KeyState {
            placement: cached.copy.key.placement(),
            in_use: cached.in_use(),
            last_used: cached.last_used,
            last_priority: cached.last_priority,
            has_served_critical_job: cached.has_served_critical_job,
            recent_use: self.recent_use.lock().seconds(Instant::now()),
            left_free: cached.left_free,
        })
    }

    pub fn is_loaded(&self) -> bool {
        self.cached.lock().is_some()
    }

    pub fn is_loading(&self) -> bool {
        self.is_loading.load(Ordering::SeqCst)
    }

    /// The key for a job of this priority, if it is loaded and not suspected of being damaged.
    pub fn get(self: &Arc<Self>, priority: Priority) -> Option<KeyGuard> {
        let mut cached = self.cached.lock();
        let cached = cached.as_mut().filter(|cached| !cached.is_suspect())?;
        cached.last_priority = priority;
        cached.has_served_critical_job |= priority == Priority::Critical;
        Some(KeyGuard {
            copy: cached.copy.clone(),
            slot: self.clone(),
        })
    }

    /// The pinned chunks of the loaded copy, if that is suspected of being damaged.
    pub fn suspect_chunks(&self) -> Option<Arc<PinnedChunks>> {
        let cached = self.cached.lock();
        let suspect = cached.as_ref().filter(|cached| cached.is_suspect())?;
        Some(suspect.copy.pinned.clone())
    }

    /// Waits until no other thread is trying to load the key.
    pub fn lock_for_loading(&self) -> MutexGuard<'_, ()> {
        self.load_lock.lock()
    }

    /// Runs `load` and caches its key. The caller holds [`Self::lock_for_loading`].
    pub fn insert_with(
        self: &Arc<Self>,
        priority: Priority,
        pinned: &Arc<PinnedChunks>,
        load: impl FnOnce() -> Result<(Box<dyn LoadedKey>, FreeMemory), Error>,
    ) -> Result<KeyGuard, Error> {
        self.is_loading.store(true, Ordering::SeqCst);
        scopeguard::defer!(self.is_loading.store(false, Ordering::SeqCst));
        let (key, left_free) = load()?;
        let copy = Arc::new(LoadedCopy {
            key,
            pinned: pinned.clone(),
            rejections: AtomicU32::new(0),
        });
        *self.cached.lock() = Some(CachedKey {
            copy: copy.clone(),
            last_used: Instant::now(),
            last_priority: priority,
            has_served_critical_job: priority == Priority::Critical,
            left_free,
        });
        let slot = self.clone();
        Ok(KeyGuard { copy, slot })
    }

    /// Unloads the key unless it is in use, and says whether it did.
    pub fn evict(&self) -> bool {
        // Bound to a name so that the key's memory is freed after the lock is released.
        let evicted = self.cached.lock().take_if(|cached| !cached.in_use());
        evicted.is_some()
    }

    /// Keeps the key where it is until the result is dropped. Fails if a move runs or waits to.
    pub fn try_hold_in_place(&self) -> Option<OwnedRwLockReadGuard<()>> {
        self.moves.clone().try_read_owned().ok()
    }

    pub async fn wait_for_move(&self) {
        drop(self.moves.read().await);
    }

    /// Places the key anew with at most this many bytes on the device, and says whether it moved.
    /// Blocks the thread until the key's workers are done, and then while it moves.
    pub fn relocate(
        &self,
        device: &dyn Device,
        host: &Budget,
        token: &JobToken,
        most_resident: u64,
    ) -> Result<bool, DeviceError> {
        let Some(copy) = self
            .cached
            .lock()
            .as_ref()
            .map(|cached| cached.copy.clone())
        else {
            return Ok(false);
        };
        let _no_workers = self.moves.blocking_write();
        let moved = copy.key.relocate(LoadRequest {
            token,
            host,
            may_stream: true,
            with_g2: true,
            most_resident: most_resident.try_into().unwrap_or(usize::MAX),
            pinned: &copy.pinned,
        });
        let left_free = FreeMemory::now(device, host);
        if let Some(cached) = &mut *self.cached.lock() {
            cached.left_free = left_free;
        }
        moved
    }
}

/// A loaded key, which cannot be evicted while this exists.
pub(crate) struct KeyGuard {
    copy: Arc<LoadedCopy>,
    slot: Arc<KeySlot>,
}

impl KeyGuard {
    pub(super) fn record_use(&self, device_time: Duration) {
        self.slot.recent_use.lock().add(device_time, Instant::now());
    }

    /// Notes that a satisfying witness gave no valid proof with this copy of the key.
    pub(super) fn record_rejection(&self) {
        self.copy.rejections.fetch_add(1, Ordering::Relaxed);
    }
}

impl std::ops::Deref for KeyGuard {
    type Target = dyn LoadedKey;

    fn deref(&self) -> &Self::Target {
        &*self.copy.key
    }
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        if let Some(cached) = &mut *self.slot.cached.lock() {
            cached.last_used = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_use_counts_half_after_each_half_life() {
        let start = Instant::now();
        let mut recent = RecentUse::default();
        recent.add(Duration::from_secs(8), start);
        recent.add(Duration::from_secs(2), start + USE_HALF_LIFE);
        assert_eq!(recent.seconds(start + 2 * USE_HALF_LIFE), 3.0);
    }
}
