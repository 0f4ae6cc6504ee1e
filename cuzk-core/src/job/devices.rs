//! An engine's devices, with their workers and their health.

use std::ops::Deref;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cuzk_gpu::{Device, GpuProfile, JobToken};
use parking_lot::Mutex;

use super::self_test::{find_fault, DeviceFault};
use super::semaphore::{Permit, PrioritySemaphore};
use crate::{DeviceStatus, Error};

/// All devices. Everywhere in the engine, a device is named by its index in this list.
pub(crate) struct DevicePool(Vec<Arc<DeviceState>>);

impl Deref for DevicePool {
    type Target = [Arc<DeviceState>];

    fn deref(&self) -> &[Arc<DeviceState>] {
        &self.0
    }
}

impl DevicePool {
    /// Each device gets `workers` workers for all jobs. One more is kept for high and critical jobs
    /// and another for critical ones, so that a PoSt's witness is ready when the lease comes free.
    pub fn new(devices: Vec<Arc<dyn Device>>, workers: usize) -> Self {
        let state = |(index, device)| DeviceState {
            index,
            device,
            fault: OnceLock::new(),
            workers: PrioritySemaphore::new(
                "workers",
                [workers, workers, workers + 1, workers + 2],
            ),
            idle_worker_numbers: Mutex::new((0..workers + 2).rev().collect()),
            assigned_nanoseconds: AtomicU64::new(0),
        };
        Self(
            devices
                .into_iter()
                .enumerate()
                .map(state)
                .map(Arc::new)
                .collect(),
        )
    }

    /// The indices of the devices that have not failed a self-test.
    pub fn in_service(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.len()).filter(|&index| self[index].is_in_service())
    }

    /// Waits for a worker on whichever of the candidates would end a partition first, given the time that
    /// it takes on each. Those to `avoid` come last. There is none if there are no candidates.
    pub async fn acquire_worker(
        &self,
        candidates: &[(usize, Duration)],
        avoid: &[usize],
        token: &JobToken,
    ) -> Result<Option<WorkerSeat>, Error> {
        let end = |&&(index, time): &&(usize, Duration)| {
            let assigned = self[index].assigned_nanoseconds.load(Ordering::Relaxed);
            (
                avoid.contains(&index),
                Duration::from_nanos(assigned) + time,
            )
        };
        let Some(&(index, time)) = candidates.iter().min_by_key(end) else {
            return Ok(None);
        };
        let assignment = Assignment(self[index].clone(), time.as_nanos() as u64);
        (assignment.0.assigned_nanoseconds).fetch_add(assignment.1, Ordering::Relaxed);
        let permit = assignment.0.workers.acquire(1, token).await?;
        let number = assignment.0.idle_worker_numbers.lock().pop();
        Ok(Some(WorkerSeat {
            device: assignment.0.index,
            number: number.unwrap_or_default(),
            assignment,
            _permit: permit,
        }))
    }
}

/// A device, and what the engine knows about it.
pub(crate) struct DeviceState {
    index: usize,
    pub device: Arc<dyn Device>,
    fault: OnceLock<DeviceFault>,
    workers: PrioritySemaphore,
    idle_worker_numbers: Mutex<Vec<usize>>,
    /// The expected time of the partitions that run on this device or wait for it.
    assigned_nanoseconds: AtomicU64,
}

impl DeviceState {
    pub fn is_in_service(&self) -> bool {
        self.fault.get().is_none()
    }

    /// Takes the device out of service if it gives a wrong answer or its driver has failed for good.
    /// Nothing else does, so that a client's bad requests cannot. Blocks the thread.
    pub fn self_test(&self) {
        let device = self.index;
        match find_fault(&*self.device) {
            Ok(None) => {}
            Ok(Some(fault)) => {
                tracing::error!(device, "the device is out of service: {}", fault.reason);
                self.fault.get_or_init(|| fault);
            }
            Err(error) => tracing::warn!(device, "cannot test the device: {error}"),
        }
    }

    pub fn status(&self, profile: Option<GpuProfile>) -> DeviceStatus {
        let fault = self.fault.get();
        DeviceStatus {
            description: self.device.description(),
            fault: fault.map(|fault| fault.reason.clone()),
            poisoned: fault.is_some_and(|fault| fault.poisoned),
            memory: self.device.memory(),
            profile,
        }
    }
}

/// Counts a partition's nanoseconds as assigned to a device until it is dropped.
struct Assignment(Arc<DeviceState>, u64);

impl Drop for Assignment {
    fn drop(&mut self) {
        self.0
            .assigned_nanoseconds
            .fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// The right to work for a device on one thread.
pub(crate) struct WorkerSeat {
    pub device: usize,
    /// What the timeline calls the worker.
    pub number: usize,
    assignment: Assignment,
    _permit: Permit,
}

impl Drop for WorkerSeat {
    fn drop(&mut self) {
        let idle_numbers = &self.assignment.0.idle_worker_numbers;
        idle_numbers.lock().push(self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn each_partition_goes_to_the_device_that_would_end_it_first() {
        let pool = DevicePool::new(vec![cuzk_gpu::cpu(), cuzk_gpu::cpu()], 16);
        let candidates = [
            (0, Duration::from_millis(2500)),
            (1, Duration::from_millis(800)),
        ];
        let token = JobToken::default();
        let mut seats = Vec::new();
        for _ in 0..10 {
            seats.extend(pool.acquire_worker(&candidates, &[], &token).await.unwrap());
        }
        let devices = Vec::from_iter(seats.drain(..).map(|seat| seat.device));
        assert_eq!(devices, [1, 1, 1, 0, 1, 1, 1, 0, 1, 1]);
        for (avoid, device) in [(0, 1), (1, 0)] {
            let seat = pool.acquire_worker(&candidates, &[avoid], &token).await;
            assert_eq!(seat.unwrap().unwrap().device, device);
        }
    }
}
