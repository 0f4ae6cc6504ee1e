//! Loads a key on a device, and evicts other keys where that is necessary.
//!
//! A load tries these in order:
//!
//! 1. Load the whole key on the device, evicting keys that have been idle for a long time.
//! 2. Load it so that it streams from host memory or from its file.
//! 3. Evict recently used keys too, and wait for those that are in use.

use std::sync::Arc;
use std::time::Duration;

use cuzk_gpu::{JobToken, LoadRequest};

use super::fallback::with_stock_fallback;
use super::job::{blocking, Job};
use super::key_cache::{Eviction, KeyGuard};
use super::registry::{G2Location, ProvingKey, RegisteredCircuit};
use crate::timeline::Stage;
use crate::{DeviceError, Error};

/// How long a load that is blocked on memory sleeps before it tries again.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Returns the key on a device, after loading it if it is not there.
pub(crate) async fn acquire_key(
    job: &Arc<Job>,
    key: &Arc<ProvingKey>,
    device: usize,
) -> Result<KeyGuard, Error> {
    let scheduler = &job.scheduler;
    scheduler.blocked_loads.wait_for_earlier(&job.token).await;
    if let Some(loaded) = key.cached.get(device) {
        return Ok(loaded);
    }
    // Each job queues with its own priority, so the most urgent one starts the load for all.
    let loads = &scheduler.devices[device].loads;
    let permit = loads.acquire(1, &job.token).await?;
    let job = job.clone();
    let key = key.clone();
    blocking(move || {
        // Locals drop in reverse order, so the permit is returned before the job can end.
        let job = job;
        let _permit = permit;
        KeyLoader {
            job: &job,
            key: &key,
            device,
        }
        .load()
    })
    .await
}

/// Loads a circuit's key on every device in service.
pub(crate) async fn preload_circuit(
    job: &Arc<Job>,
    circuit: &RegisteredCircuit,
) -> Result<(), Error> {
    with_stock_fallback(job, circuit, |key| preload_key(job, key)).await
}

async fn preload_key(job: &Arc<Job>, key: Arc<ProvingKey>) -> Result<(), Error> {
    let devices: Vec<usize> = job.scheduler.devices.in_service().collect();
    if devices.is_empty() {
        return Err(Error::NoDevice);
    }
    for device in devices {
        acquire_key(job, &key, device).await?;
    }
    Ok(())
}

/// One job's load of one key on one device. It blocks its thread.
struct KeyLoader<'a> {
    job: &'a Job,
    key: &'a ProvingKey,
    device: usize,
}

impl KeyLoader<'_> {
    fn load(&self) -> Result<KeyGuard, Error> {
        let Self { job, key, device } = *self;
        let scheduler = &job.scheduler;
        // Declared first so that it is dropped last: the jobs that this load holds back must not
        // start before the end of its stage is reported.
        let mut blocked = None;
        let mut stage = None;
        let mut may_stream = false;
        let mut found_no_candidate = false;
        loop {
            let load_lock = key.cached.lock_for_loading(device);
            if let Some(loaded) = key.cached.get(device) {
                return Ok(loaded);
            }
            job.token.check()?;
            stage.get_or_insert_with(|| job.start_stage(Stage::LoadKey, Some(device)));
            let (out_of_memory, can_never_fit) = match self.try_once(may_stream) {
                Err(Error::Device(error @ DeviceError::OutOfMemory { needed, total, .. })) => {
                    (error, needed > total)
                }
                outcome => return outcome,
            };
            // The lock is not held while waiting for memory, which a more urgent job may get at once.
            drop(load_lock);

            if !may_stream {
                let eviction = scheduler.keys.evict_one(device, scheduler.config.key_idle);
                may_stream = eviction != Eviction::Evicted;
                continue;
            }
            if can_never_fit {
                return Err(out_of_memory.into());
            }
            // Another load may be in the middle of freeing a key, so only the second search in a
            // row that finds nothing is final.
            let eviction = scheduler.keys.evict_one(device, Duration::ZERO);
            if eviction == Eviction::NoCandidate && found_no_candidate {
                return Err(out_of_memory.into());
            }
            found_no_candidate = eviction == Eviction::NoCandidate;
            if eviction != Eviction::Evicted {
                let priority = job.token.priority();
                blocked.get_or_insert_with(|| scheduler.blocked_loads.register(priority));
                std::thread::sleep(RETRY_INTERVAL);
            }
        }
    }

    /// Loads the key into the memory that is free now.
    fn try_once(&self, may_stream: bool) -> Result<KeyGuard, Error> {
        let Self { job, key, device } = *self;
        let scheduler = &job.scheduler;
        let request = LoadRequest {
            // A token of its own, since cancelling this job must not waste a load that others await.
            token: &JobToken::new(job.token.priority()),
            host: &scheduler.memory.keys,
            may_stream,
            with_g2: true,
            most_resident: usize::MAX,
            pinned: &key.pinned,
        };
        key.cached.insert_with(device, || {
            let device = &*scheduler.devices[device].device;
            let shape = key.shape.clone();
            let source = key.files.points(&scheduler.config);
            let loaded = match (&scheduler.g2_pool, key.g2_location) {
                (Some(pool), G2Location::CpuPoolIfEnabled) => {
                    pool.load(device, shape, source, request)
                }
                _ => device.load(shape, source, request),
            };
            loaded.map_err(|error| key.files.blame(error))
        })
    }
}
