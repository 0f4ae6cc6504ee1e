//! Loads a key on a device, and takes memory from other keys where that is necessary.
//!
//! A load tries these in order:
//!
//! 1. Load the whole key on the device, evicting keys that have been idle for a long time.
//! 2. Load it so that it streams from host memory or from its file.
//! 3. Make other large keys stream more, until this one has the little that it cannot do without.
//! 4. Evict recently used keys too, and wait for those that are in use. This step is left out if
//!    another device has the key, or if it was in vain a short while ago.

use std::sync::Arc;
use std::time::Duration;

use cuzk_gpu::LoadRequest;
use futures_util::future::join_all;

use super::fallback::with_stock_fallback;
use super::job::{blocking, Job};
use super::key_cache::Reclaimed;
use super::key_slot::{FreeMemory, KeyGuard, KeySlot};
use super::memory_wait::{is_lack_of_memory, more_hopeful, retry_while_memory_is_taken};
use super::reclaim::Shortage;
use super::registry::{G2Location, ProvingKey, RegisteredCircuit};
use super::self_test::spawn_self_test;
use crate::timeline::Stage;
use crate::{DeviceError, Error};

/// How long a load that is blocked by keys in use sleeps before it tries again.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// How long a key's loads evict no recently used key after that has not made room for one.
const PAUSE_AFTER_FUTILE_EVICTIONS: Duration = Duration::from_secs(5 * 60);

/// Returns the key on a device, after loading it if it is not there.
pub(crate) async fn acquire_key(
    job: &Arc<Job>,
    key: &Arc<ProvingKey>,
    device: usize,
) -> Result<KeyGuard, Error> {
    let scheduler = &job.scheduler;
    scheduler
        .blocked_loads
        .wait_for_earlier(&job.token, device)
        .await;
    if let Some(loaded) = key.cached.slots[device].get(job.token.priority()) {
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
            slot: &key.cached.slots[device],
            device,
        }
        .load()
    })
    .await
}

/// Loads a circuit's key on every device that can take it. One such device is enough.
pub(crate) async fn preload_circuit(
    job: &Arc<Job>,
    circuit: &RegisteredCircuit,
) -> Result<(), Error> {
    let preload = |key: Arc<ProvingKey>| async move {
        retry_while_memory_is_taken(job, &key, || preload_key(job, &key)).await
    };
    with_stock_fallback(job, circuit, preload).await
}

async fn preload_key(job: &Arc<Job>, key: &Arc<ProvingKey>) -> Result<(), Error> {
    let load = |device| async move { (device, acquire_key(job, key, device).await.map(drop)) };
    let outcomes = join_all(job.scheduler.devices.in_service().map(load)).await;
    let is_loaded = outcomes.iter().any(|(_, outcome)| outcome.is_ok());
    let mut failure = Error::NoDevice;
    for (device, outcome) in outcomes {
        let Err(error) = outcome else { continue };
        match error {
            Error::Device(DeviceError::Cuda(_)) => drop(spawn_self_test(job.clone(), device)),
            _ if is_lack_of_memory(&error) => key.avoid_device(device, &error),
            _ => return Err(error),
        }
        if is_loaded {
            tracing::warn!(key = %key.cached.name, device, "the key is not loaded on this device: {error}");
        }
        failure = more_hopeful(failure, error);
    }
    match is_loaded {
        true => Ok(()),
        false => Err(failure),
    }
}

/// One job's load of one key on one device. It blocks its thread.
struct KeyLoader<'a> {
    job: &'a Job,
    key: &'a ProvingKey,
    slot: &'a Arc<KeySlot>,
    device: usize,
}

impl KeyLoader<'_> {
    fn load(&self) -> Result<KeyGuard, Error> {
        let Self {
            job,
            key,
            slot,
            device,
        } = *self;
        let scheduler = &job.scheduler;
        let priority = job.token.priority();
        // Declared first so that it is dropped last: the jobs that this load holds back must not
        // start before the end of its stage is reported.
        let mut blocked = None;
        let mut stage = None;
        let mut may_stream = false;
        let mut found_nothing = false;
        loop {
            let load_lock = slot.lock_for_loading();
            if let Some(loaded) = slot.get(priority) {
                return Ok(loaded);
            }
            job.token.check()?;
            if !key.cached.discard_suspect(device) {
                drop(load_lock);
                std::thread::sleep(RETRY_INTERVAL);
                continue;
            }
            stage.get_or_insert_with(|| job.start_stage(Stage::LoadKey, Some(device)));
            let shortage = match self.try_once(may_stream) {
                Ok(loaded) => return Ok(loaded),
                Err(error) => Shortage::new(job, slot, device, error)?,
            };
            // The lock is not held while waiting for memory, which a more urgent job may get at once.
            drop(load_lock);

            if !may_stream {
                may_stream = shortage.evict(scheduler.config.key_idle) != Reclaimed::Some;
                continue;
            }
            let shortage = shortage.check_keys_hold_enough()?;
            match shortage.demote() {
                Reclaimed::Some => continue,
                Reclaimed::TryLater => return Err(shortage.for_now()),
                Reclaimed::Nothing => {}
            }
            if self.is_ready_elsewhere() || slot.displacing_is_futile.is_ahead() {
                return Err(shortage.for_now());
            }
            let eviction = shortage.evict(Duration::ZERO);
            // Another load may be in the middle of freeing a key, so only the second search in a
            // row that finds nothing is final.
            if eviction == Reclaimed::Nothing && found_nothing {
                if shortage.is_due_to_other_programs() {
                    slot.displacing_is_futile.set(PAUSE_AFTER_FUTILE_EVICTIONS);
                }
                return Err(shortage.without_remedy());
            }
            found_nothing = eviction == Reclaimed::Nothing;
            if eviction == Reclaimed::TryLater {
                blocked.get_or_insert_with(|| {
                    scheduler.blocked_loads.register(&job.token, shortage.gpu())
                });
            }
            if eviction != Reclaimed::Some {
                std::thread::sleep(RETRY_INTERVAL);
            }
        }
    }

    fn is_ready_elsewhere(&self) -> bool {
        let mut others = self
            .job
            .scheduler
            .devices
            .in_service()
            .filter(|&other| other != self.device);
        others.any(|other| {
            let slot = &self.key.cached.slots[other];
            slot.is_loaded() && !slot.avoided.is_ahead()
        })
    }

    /// Loads the key into the memory that is free now.
    fn try_once(&self, may_stream: bool) -> Result<KeyGuard, Error> {
        let Self {
            job,
            key,
            slot,
            device,
        } = *self;
        let scheduler = &job.scheduler;
        let pinned = key.cached.pinned();
        let request = LoadRequest {
            // A token of its own, since cancelling this job must not waste a load that others await.
            token: &job.token.successor(),
            host: &scheduler.memory.keys,
            may_stream,
            with_g2: true,
            most_resident: usize::MAX,
            pinned: &pinned,
        };
        slot.insert_with(job.token.priority(), &pinned, || {
            let device = &*scheduler.devices[device].device;
            let shape = key.shape.clone();
            let source = key.files.points(&scheduler.config);
            let loaded = match (&scheduler.g2_pool, key.g2_location) {
                (Some(pool), G2Location::CpuPoolIfEnabled) => {
                    pool.load(device, shape, source, request)
                }
                _ => device.load(shape, source, request),
            };
            let loaded = loaded.map_err(|error| key.files.blame(error))?;
            Ok((loaded, FreeMemory::now(device, request.host)))
        })
    }
}
