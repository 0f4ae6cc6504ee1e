//! Which keys are on which device.
//!
//! A key is loaded once for a device, however many jobs ask. To make room for it, keys that have
//! long been idle go, least recently used first. If it still does not fit, it streams. Only if not
//! even that is possible does a recently used key go, and one in use never does. While a load
//! waits for such a key, that key's jobs which are already admitted run together. Later and less
//! urgent ones do not start, or they could keep it in use for ever.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use bellperson::groth16::VerifyingKey;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{JobToken, KeyShape, LoadRequest, LoadedKey, Placement, QueueOrder};
use cuzk_synth::CompiledCircuit;

use super::{blocking, lock, Job, Scheduler};
use crate::key::KeyFile;
use crate::timeline::{Event, Stage};
use crate::{DeviceError, Error, KeyStatus, Priority};

/// How often a load that waits for memory looks again.
const RETRY: Duration = Duration::from_millis(20);
/// A key counts as in use for this long after it was, which bridges the steps of one job.
const GRACE: Duration = Duration::from_millis(50);

/// A compiled circuit with its open key file, from which the key can be loaded again at any time.
pub(crate) struct Program {
    pub name: String,
    pub file: Arc<KeyFile>,
    pub shape: Arc<KeyShape>,
    pub verifying: VerifyingKey<Bls12>,
    /// The most values of a witness that are not bits.
    pub most_wide: usize,
    /// Whether the B query may be multiplied on the CPU.
    small_g2: bool,
    pub kept: AtomicBool,
    copies: Vec<Arc<Copy>>,
}

/// What is known of how many of a circuit's values are not bits.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
pub(crate) enum Density {
    Unknown,
    Dense,
    /// At most.
    WideOneIn(usize),
}

impl Density {
    pub(super) fn most_wide(self, shape: &KeyShape) -> usize {
        match self {
            Self::WideOneIn(count) => shape.circuit().columns() / count,
            _ => shape.circuit().columns(),
        }
    }
}

/// A key's place on one station.
#[derive(Default)]
struct Copy {
    loaded: Mutex<Option<Loaded>>,
    load: Mutex<()>,
    /// Whether a load holds memory that `loaded` does not show yet.
    arriving: AtomicBool,
}

struct Loaded {
    key: Arc<dyn LoadedKey>,
    last_used: Instant,
}

impl Loaded {
    fn in_use(&self) -> bool {
        Arc::strong_count(&self.key) > 1
    }
}

/// Keeps a key from eviction.
pub(crate) struct InUse {
    pub key: Arc<dyn LoadedKey>,
    copy: Arc<Copy>,
}

impl Drop for InUse {
    fn drop(&mut self) {
        if let Some(loaded) = &mut *lock(&self.copy.loaded) {
            loaded.last_used = Instant::now();
        }
    }
}

impl Program {
    pub fn new(
        scheduler: &Scheduler,
        name: String,
        circuit: CompiledCircuit<Scalar>,
        file: KeyFile,
        density: Density,
    ) -> Result<Arc<Self>, Error> {
        let shape = Arc::new(KeyShape::new(circuit));
        file.check_counts(&shape)?;
        let program = Arc::new(Self {
            name,
            verifying: file.verifying_key()?,
            file: Arc::new(file),
            most_wide: density.most_wide(&shape),
            small_g2: density != Density::Dense,
            shape,
            kept: AtomicBool::new(false),
            copies: scheduler.stations.iter().map(|_| Arc::default()).collect(),
        });
        let mut programs = lock(&scheduler.programs);
        programs.retain(|program| program.strong_count() > 0);
        programs.push(Arc::downgrade(&program));
        Ok(program)
    }

    pub fn placement(&self, station: usize) -> Option<Placement> {
        Some(lock(&self.copies[station].loaded).as_ref()?.key.placement())
    }

    pub fn status(&self) -> impl Iterator<Item = KeyStatus> + '_ {
        self.copies.iter().enumerate().filter_map(|(device, copy)| {
            let loaded = lock(&copy.loaded);
            Some(KeyStatus {
                name: self.name.clone(),
                device,
                placement: loaded.as_ref()?.key.placement(),
                in_use: loaded.as_ref()?.in_use(),
                idle: loaded.as_ref()?.last_used.elapsed(),
                kept: self.kept.load(Ordering::Relaxed),
            })
        })
    }

    /// Unloads the key from a station unless it is in use there, and says whether it did.
    pub fn evict(&self, station: usize) -> bool {
        let evicted = lock(&self.copies[station].loaded).take_if(|loaded| !loaded.in_use());
        evicted.is_some()
    }

    fn try_use(&self, station: usize) -> Option<InUse> {
        let copy = self.copies[station].clone();
        let key = lock(&copy.loaded).as_ref()?.key.clone();
        Some(InUse { key, copy })
    }
}

/// What a look for a key to evict found.
#[derive(PartialEq)]
enum Room {
    Made,
    Later,
    Never,
}

/// Lists a load in the scheduler for as long as it exists.
struct Starving<'a>(&'a Scheduler, QueueOrder);

impl<'a> Starving<'a> {
    fn new(scheduler: &'a Scheduler, priority: Priority) -> Self {
        let rank = JobToken::new(priority).queue_order();
        scheduler.starving.send_modify(|list| list.push(rank));
        Self(scheduler, rank)
    }
}

impl Drop for Starving<'_> {
    fn drop(&mut self) {
        self.0
            .starving
            .send_modify(|list| list.retain(|&rank| rank != self.1));
    }
}

impl Scheduler {
    pub fn programs(&self) -> Vec<Arc<Program>> {
        lock(&self.programs)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Evicts the least recently used key that takes the station's memory or the host's, among
    /// those idle for at least `idle`.
    fn make_room(&self, station: usize, idle: Duration) -> Room {
        let (mut room, mut candidates) = (Room::Never, Vec::new());
        let programs = self.programs();
        for program in programs
            .iter()
            .filter(|program| !program.kept.load(Ordering::Relaxed))
        {
            for (index, copy) in program.copies.iter().enumerate() {
                let arriving = copy.arriving.load(Ordering::SeqCst);
                match &*lock(&copy.loaded) {
                    Some(loaded) if index != station && loaded.key.placement().host == 0 => {}
                    Some(loaded) if loaded.in_use() || loaded.last_used.elapsed() < GRACE => {
                        room = Room::Later
                    }
                    Some(loaded) if loaded.last_used.elapsed() >= idle => {
                        candidates.push((loaded.last_used, program, index));
                    }
                    None if arriving => room = Room::Later,
                    _ => {}
                }
            }
        }
        match candidates
            .into_iter()
            .min_by_key(|&(last_used, ..)| last_used)
        {
            Some((_, program, index)) if program.evict(index) => Room::Made,
            Some(_) => Room::Later,
            None => room,
        }
    }
}

impl Job {
    /// The key on a station, loaded first if need be.
    pub async fn key(
        self: &Arc<Self>,
        program: &Arc<Program>,
        station: usize,
    ) -> Result<InUse, Error> {
        let outranked =
            |starving: &[QueueOrder]| starving.iter().any(|&rank| rank < self.token.queue_order());
        let mut starving = self.scheduler.starving.subscribe();
        let _ = starving.wait_for(|starving| !outranked(starving)).await;
        if let Some(key) = program.try_use(station) {
            return Ok(key);
        }
        // Each waiter queues with its own priority, so an urgent one starts the load for all.
        let permit = self.scheduler.stations[station]
            .loads
            .take(1, &self.token)
            .await?;
        let (job, program) = (self.clone(), program.clone());
        blocking(move || {
            let (job, _permit) = (job, permit);
            job.load(&program, station)
        })
        .await
    }

    fn load(&self, program: &Program, station: usize) -> Result<InUse, Error> {
        let (scheduler, device) = (&self.scheduler, Some(station));
        let (mut span, mut starving) = (None, None);
        let (mut may_stream, mut hopeless) = (false, false);
        loop {
            // Not held while waiting for room, which a more urgent job may find at once.
            let alone = lock(&program.copies[station].load);
            if let Some(key) = program.try_use(station) {
                return Ok(key);
            }
            self.token.check()?;
            span.get_or_insert_with(|| {
                scheduler.config.span(Event {
                    device,
                    ..self.event(Stage::LoadKey)
                })
            });
            let (error, too_large) = match self.try_load(program, station, may_stream) {
                Err(Error::Device(error @ DeviceError::OutOfMemory { needed, total, .. })) => {
                    (error, needed > total)
                }
                outcome => return outcome,
            };
            drop(alone);
            if !may_stream {
                may_stream = scheduler.make_room(station, scheduler.config.key_idle) != Room::Made;
                continue;
            }
            let room = if too_large {
                Room::Never
            } else {
                scheduler.make_room(station, Duration::ZERO)
            };
            // A second look, since another load may have been freeing memory during the first.
            if room == Room::Never && (hopeless || too_large) {
                return Err(error.into());
            }
            hopeless = room == Room::Never;
            if room != Room::Made {
                starving.get_or_insert_with(|| Starving::new(scheduler, self.token.priority()));
                std::thread::sleep(RETRY);
            }
        }
    }

    fn try_load(
        &self,
        program: &Program,
        station: usize,
        may_stream: bool,
    ) -> Result<InUse, Error> {
        struct Arriving<'a>(&'a AtomicBool);

        impl Drop for Arriving<'_> {
            fn drop(&mut self) {
                self.0.store(false, Ordering::SeqCst);
            }
        }

        let (scheduler, copy) = (&self.scheduler, &program.copies[station]);
        copy.arriving.store(true, Ordering::SeqCst);
        let _arriving = Arriving(&copy.arriving);
        let request = LoadRequest {
            // Not this job's own, whose cancellation would waste a load that others wait for.
            token: &JobToken::new(self.token.priority()),
            host: &scheduler.memory.keys,
            may_stream,
            with_g2: true,
        };
        let source = program.file.points(&scheduler.config);
        let (device, shape) = (&*scheduler.stations[station].device, program.shape.clone());
        let loaded = match scheduler.g2_pool.as_ref().filter(|_| program.small_g2) {
            Some(pool) => pool.load(device, shape, source, request),
            None => device.load(shape, source, request),
        };
        let key: Arc<dyn LoadedKey> = loaded.map_err(|error| program.file.blame(error))?.into();
        *lock(&copy.loaded) = Some(Loaded {
            key: key.clone(),
            last_used: Instant::now(),
        });
        let copy = copy.clone();
        Ok(InUse { key, copy })
    }

    /// Loads a key on every device in service.
    pub async fn preload(self: &Arc<Self>, program: &Arc<Program>) -> Result<(), Error> {
        self.scheduler.in_service().next().ok_or(Error::NoDevice)?;
        for station in self.scheduler.in_service().collect::<Vec<_>>() {
            self.key(program, station).await?;
        }
        Ok(())
    }
}
