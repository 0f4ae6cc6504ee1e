//! Finds a device, a loaded key and a worker for each piece of a job's work.

use std::future::Future;
use std::sync::Arc;

use cuzk_gpu::JobToken;
use parking_lot::Mutex;

use super::job::{blocking, Job};
use super::key_loader::acquire_key;
use super::memory::GroupPermits;
use super::memory_wait::{is_lack_of_memory, more_hopeful};
use super::partition::PartitionProver;
use super::reclaim::Shortage;
use super::registry::{ProvingKey, RegisteredCircuit};
use crate::timeline::{Event, Stage};
use crate::{DeviceError, Error, Timings};

pub(super) fn may_be_device_fault(error: &Error) -> bool {
    matches!(
        error,
        Error::Rejected { .. } | Error::Device(DeviceError::Cuda(_))
    )
}

/// The outcome of some work on one device. An error in it may be that device's fault.
pub(super) struct DeviceOutcome<T> {
    pub result: Result<T, Error>,
    pub device: usize,
}

/// Runs one job's work with one key.
pub(super) struct Dispatcher {
    pub job: Arc<Job>,
    /// The token for the work on devices, which may be preempted.
    pub token: JobToken,
    pub circuit: Arc<RegisteredCircuit>,
    pub key: Arc<ProvingKey>,
    /// The time that the work has taken so far.
    pub timings: Mutex<Timings>,
}

impl Dispatcher {
    /// Runs `work` for the best device, and for the next best whenever one lacks the memory. The
    /// outer error is one that no device is to blame for, and it ends the group.
    pub async fn on_any_device<T, Work: Future<Output = Result<T, Error>>>(
        &self,
        avoid: Option<usize>,
        work: impl Fn(usize) -> Work,
    ) -> Result<DeviceOutcome<T>, Error> {
        let scheduler = &self.job.scheduler;
        let mut too_full = Vec::new();
        let mut failure = Error::NoDevice;
        while let Some(assignment) = scheduler.devices.assign(
            &self.key.cached,
            &self.job.token,
            &scheduler.blocked_loads,
            avoid,
            |device| !too_full.contains(&device),
        ) {
            let device = assignment.device;
            match work(device).await {
                Err(error) if is_lack_of_memory(&error) => {
                    self.key.avoid_device(device, &error);
                    too_full.push(device);
                    failure = more_hopeful(failure, error);
                }
                Err(error) if !may_be_device_fault(&error) => return Err(error),
                result => return Ok(DeviceOutcome { result, device }),
            }
        }
        Err(failure)
    }

    /// Picks a device, waits for the key and a worker there, and runs `work` on a blocking thread.
    pub async fn on_worker<T: Send + 'static>(
        self: &Arc<Self>,
        permits: &Arc<GroupPermits>,
        partition: Option<usize>,
        avoid: Option<usize>,
        work: impl Fn(&mut PartitionProver<'_>) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<DeviceOutcome<T>, Error> {
        let work = Arc::new(work);
        let on_device = |device| self.on_worker_of(device, permits, partition, work.clone());
        self.on_any_device(avoid, on_device).await
    }

    async fn on_worker_of<T: Send + 'static>(
        self: &Arc<Self>,
        device: usize,
        permits: &Arc<GroupPermits>,
        partition: Option<usize>,
        work: Arc<impl Fn(&mut PartitionProver<'_>) -> Result<T, Error> + Send + Sync + 'static>,
    ) -> Result<T, Error> {
        let job = &self.job;
        let loaded_key = acquire_key(job, &self.key, device).await?;
        let slot = self.key.cached.slots[device].clone();
        let worker = job.scheduler.devices[device]
            .acquire_worker(&job.token, &slot)
            .await?;
        let event_template = Event {
            partition,
            worker: Some(worker.number),
            device: Some(device),
            ..job.event(Stage::Witness)
        };
        let this = self.clone();
        let permits = permits.clone();
        blocking(move || {
            // Locals drop in reverse order. The job goes last, so that an engine that has drained
            // holds no key, worker or permit.
            let this = this;
            let slot = slot;
            let permits = permits;
            let work = work;
            let loaded_key = loaded_key;
            let worker = worker;
            let mut prover = PartitionProver {
                job: &this.job,
                token: &this.token,
                circuit: &this.circuit,
                key: &this.key,
                loaded_key: &loaded_key,
                permits: &permits,
                device,
                event_template,
                timings: Timings::default(),
            };
            let result = work(&mut prover);
            *this.timings.lock() += prover.timings;
            // Making room may move this very key, which waits for its workers.
            drop(worker);
            drop(loaded_key);
            result.map_err(
                |error| match Shortage::new(&this.job, &slot, device, error) {
                    Ok(shortage) => shortage.relieve_after_proof(),
                    Err(other) => other,
                },
            )
        })
        .await
    }
}
