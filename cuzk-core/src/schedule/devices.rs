//! An engine's devices, with their workers and their health.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use cuzk_gpu::{Device, JobToken};
use parking_lot::Mutex;
use tokio::sync::OwnedRwLockReadGuard;

use super::blocked_loads::BlockedLoads;
use super::key_cache::CacheEntry;
use super::key_slot::KeySlot;
use super::semaphore::{Permit, PrioritySemaphore};
use crate::{DeviceStatus, Error, Priority};

/// All devices. Everywhere in the scheduler, a device is named by its index in this list.
pub(crate) struct DevicePool(Vec<DeviceState>);

impl Deref for DevicePool {
    type Target = [DeviceState];

    fn deref(&self) -> &[DeviceState] {
        &self.0
    }
}

impl DevicePool {
    pub fn new(devices: Vec<Arc<dyn Device>>, workers: usize) -> Self {
        let state = |device| DeviceState::new(device, workers);
        Self(devices.into_iter().map(state).collect())
    }

    /// The indices of the devices that have not failed a self-test.
    pub fn in_service(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.len()).filter(|&index| self[index].fault.get().is_none())
    }

    /// Picks the device with the fewest assigned partitions among those that `allowed` admits.
    ///
    /// Devices on which the job would stall come after the others, and `avoid` comes last. An urgent
    /// job overtakes the assigned partitions anyway, so it prefers a device that has its key.
    pub(super) fn assign(
        &self,
        key: &CacheEntry,
        token: &JobToken,
        blocked_loads: &BlockedLoads,
        avoid: Option<usize>,
        allowed: impl Fn(usize) -> bool,
    ) -> Option<Assignment<'_>> {
        let cost = |&index: &usize| {
            let slot = &key.slots[index];
            let must_load = !key.is_loaded(index);
            let would_stall = blocked_loads.hold_back(token, index)
                || slot.try_hold_in_place().is_none()
                || (must_load && self[index].loads.used() > 0);
            (
                Some(index) == avoid,
                slot.avoided.is_ahead(),
                must_load && token.priority() >= Priority::High,
                would_stall,
                self[index].assigned.load(Ordering::Relaxed),
                must_load,
            )
        };
        let device = self
            .in_service()
            .filter(|&index| allowed(index))
            .min_by_key(cost)?;
        let count = &self[device].assigned;
        count.fetch_add(1, Ordering::Relaxed);
        Some(Assignment { device, count })
    }
}

/// Counts a partition as assigned to a device until it is dropped.
pub(super) struct Assignment<'a> {
    pub device: usize,
    count: &'a AtomicUsize,
}

impl Drop for Assignment<'_> {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Why a device was taken out of service.
pub(super) struct DeviceFault {
    pub reason: String,
    /// Whether it was an error of the driver, which lasts until the process ends.
    pub poisoned: bool,
}

/// A device, and what the scheduler knows about it.
pub(crate) struct DeviceState {
    pub device: Arc<dyn Device>,
    /// Bounds the concurrent key loads. An urgent job's key may load beside a less urgent job's.
    pub(super) loads: PrioritySemaphore,
    pub(super) fault: OnceLock<DeviceFault>,
    workers: PrioritySemaphore,
    idle_worker_numbers: Arc<Mutex<Vec<usize>>>,
    /// The partitions that run on this device or wait for it.
    assigned: AtomicUsize,
    /// The memory that the engine uses on it without any key.
    fixed_bytes: u64,
}

impl DeviceState {
    /// The device gets `workers` workers for all jobs. One more is kept for high and critical jobs
    /// and another for critical ones, so that a PoSt's witness is ready when the lease comes free.
    fn new(device: Arc<dyn Device>, workers: usize) -> Self {
        let limits = [workers, workers, workers + 1, workers + 2];
        Self {
            fixed_bytes: device.memory().map_or(0, |memory| memory.used),
            device,
            loads: PrioritySemaphore::new("loading", [1, 1, 2, 3]),
            fault: OnceLock::new(),
            workers: PrioritySemaphore::new("workers", limits),
            idle_worker_numbers: Arc::new(Mutex::new((0..workers + 2).rev().collect())),
            assigned: AtomicUsize::new(0),
        }
    }

    /// Waits for a worker. While the key moves, the workers are left to the jobs of other keys.
    pub(super) async fn acquire_worker(
        &self,
        token: &JobToken,
        key: &KeySlot,
    ) -> Result<Worker, Error> {
        loop {
            let permit = self.workers.acquire(1, token).await?;
            if let Some(key_in_place) = key.try_hold_in_place() {
                return Ok(Worker {
                    number: self.idle_worker_numbers.lock().pop().unwrap_or_default(),
                    idle_numbers: self.idle_worker_numbers.clone(),
                    _key_in_place: key_in_place,
                    _permit: permit,
                });
            }
            drop(permit);
            key.wait_for_move().await;
        }
    }

    /// The most of its own memory that unloading every key could free.
    pub(super) fn bytes_held_by_keys(&self) -> usize {
        let used = self.device.memory().map_or(0, |memory| memory.used);
        used.saturating_sub(self.fixed_bytes) as usize
    }

    pub fn status(&self) -> DeviceStatus {
        let fault = self.fault.get();
        DeviceStatus {
            description: self.device.description(),
            fault: fault.map(|fault| fault.reason.clone()),
            poisoned: fault.is_some_and(|fault| fault.poisoned),
            memory: self.device.memory(),
        }
    }
}

/// The right to work for a device on one thread. Its number names it in the timeline.
pub(super) struct Worker {
    pub number: usize,
    idle_numbers: Arc<Mutex<Vec<usize>>>,
    _key_in_place: OwnedRwLockReadGuard<()>,
    _permit: Permit,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.idle_numbers.lock().push(self.number);
    }
}
