//! An engine's devices, with their workers and their health.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use cuzk_gpu::{Device, JobToken};
use parking_lot::Mutex;

use super::key_cache::CacheEntry;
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

    /// Picks the device with the fewest assigned partitions, and `avoid` only if there is no other.
    /// An urgent job overtakes those partitions anyway, so it prefers a device that has its key.
    pub(super) fn assign(
        &self,
        key: &CacheEntry,
        priority: Priority,
        avoid: Option<usize>,
    ) -> Result<Assignment<'_>, Error> {
        let cost = |&index: &usize| {
            let must_load = !key.is_loaded(index);
            (
                Some(index) == avoid,
                must_load && priority >= Priority::High,
                self[index].assigned.load(Ordering::Relaxed),
                must_load,
            )
        };
        let device = self.in_service().min_by_key(cost).ok_or(Error::NoDevice)?;
        let count = &self[device].assigned;
        count.fetch_add(1, Ordering::Relaxed);
        Ok(Assignment { device, count })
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
}

impl DeviceState {
    /// The device gets `workers` workers for all jobs, and one more for critical jobs only.
    fn new(device: Arc<dyn Device>, workers: usize) -> Self {
        Self {
            device,
            loads: PrioritySemaphore::new("loading", [1, 1, 2, 3]),
            fault: OnceLock::new(),
            workers: PrioritySemaphore::new("workers", [workers, workers, workers, workers + 1]),
            idle_worker_numbers: Arc::new(Mutex::new((0..=workers).rev().collect())),
            assigned: AtomicUsize::new(0),
        }
    }

    pub(super) async fn acquire_worker(&self, token: &JobToken) -> Result<Worker, Error> {
        let permit = self.workers.acquire(1, token).await?;
        let number = self.idle_worker_numbers.lock().pop().unwrap_or_default();
        Ok(Worker {
            number,
            idle_numbers: self.idle_worker_numbers.clone(),
            _permit: permit,
        })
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
    _permit: Permit,
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.idle_numbers.lock().push(self.number);
    }
}
