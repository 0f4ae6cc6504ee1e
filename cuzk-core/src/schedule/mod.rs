//! Who gets memory, keys and devices, and when.
//!
//! A job is admitted, takes memory for its request and is checked. Each group of its partitions then
//! takes a place and memory for its witnesses, and each partition a key and a worker, always in that
//! order, so that no two can wait for each other. Every queue is ordered by the job's [`JobToken`].

mod desk;
mod gate;
mod group;
mod keys;
mod memory;
mod recycler;
mod station;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, Weak};

pub(crate) use cuzk_gpu::lock;
use cuzk_gpu::{Device, G2Pool, JobToken, KeyShape, QueueOrder};
use cuzk_synth::Witness;
use tokio::sync::watch;

pub(crate) use desk::Prepared;
use gate::Gate;
pub(crate) use keys::{Density, Program};
pub(crate) use memory::HostMemory;
use recycler::Recycler;
pub(crate) use station::Station;

use crate::timeline::{Event, Span, Stage};
use crate::{Config, Error, Priority};

/// Runs work on a thread that may block. If it panics, only its own caller sees an error.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await?
}

pub(crate) struct Scheduler {
    pub config: Config,
    pub stations: Vec<Station>,
    pub memory: HostMemory,
    /// Bounds the requests that are checked, or circuits that are compiled, at once.
    pub preparing: Gate,
    pub programs: Mutex<Vec<Weak<Program>>>,
    /// For each priority, bounds the groups that hold memory. An urgent job waits for no more of
    /// them than can work at once.
    groups: [Gate; 4],
    recycler: Recycler,
    g2_pool: Option<Arc<G2Pool>>,
    /// The loads that wait for keys in use to fall idle, ranked by when they began to.
    starving: watch::Sender<Vec<QueueOrder>>,
    jobs: watch::Sender<Jobs>,
}

#[derive(Default)]
struct Jobs {
    open: usize,
    closed: bool,
}

impl Scheduler {
    pub fn new(config: Config, devices: Vec<Arc<dyn Device>>) -> Result<Arc<Self>, Error> {
        let budget = config
            .host_memory
            .unwrap_or_else(|| memory::default_budget("/".as_ref()));
        let (controls, workers) = (config.contention, config.workers);
        let kept = if controls.reuse_buffers {
            budget / 32
        } else {
            0
        };
        let g2_pool = || {
            G2Pool::new(
                controls.g2_threads,
                controls.pin_g2_threads,
                controls.yield_to_g2,
            )
        };
        Ok(Arc::new(Self {
            config,
            groups: [(); 4].map(|()| Gate::new("groups", [workers.max(2) * devices.len(); 4])),
            recycler: Recycler::new(kept, controls.reaper),
            g2_pool: controls.g2_on_cpu.then(g2_pool).transpose()?,
            stations: devices
                .into_iter()
                .map(|device| Station::new(device, workers))
                .collect(),
            memory: HostMemory::new(budget, kept),
            preparing: Gate::new("preparing", [2, 2, 3, 4]),
            programs: Mutex::default(),
            starving: watch::Sender::default(),
            jobs: watch::Sender::default(),
        }))
    }

    /// The bytes of the host budget that are spoken for.
    pub fn host_memory_used(&self) -> usize {
        self.memory.used() + self.recycler.bytes()
    }

    /// Admits a job, or refuses it at once. An eighth of the places is kept for each of the two
    /// highest priorities.
    pub fn admit(self: &Arc<Self>, priority: Priority) -> Result<Awaited, Error> {
        let most = self.config.queue_limit;
        let limit = most - most / 8 * (Priority::Critical as usize - priority as usize).min(2);
        let mut refusal = None;
        self.jobs.send_modify(|jobs| match *jobs {
            Jobs { closed: true, .. } => refusal = Some(Error::ShuttingDown),
            Jobs { open, .. } if open >= limit => refusal = Some(Error::QueueFull { limit }),
            _ => jobs.open += 1,
        });
        if let Some(refusal) = refusal {
            return Err(refusal);
        }
        let token = JobToken::new(priority);
        Ok(Awaited(Arc::new(Job {
            _span: self.config.span(Event::new(&token, Stage::Job)),
            _place: Place(self.clone()),
            scheduler: self.clone(),
            token,
        })))
    }

    /// The host memory for a group: its witnesses, and what each worker needs beside one. That is
    /// the traces while they are joined, and later the device's own.
    fn group_bytes(&self, shape: &KeyShape, wide: usize, size: usize) -> usize {
        let witness = Witness::<blstrs::Scalar>::bytes_for(shape.circuit().columns(), wide);
        let stations = self.stations.iter();
        let devices = stations.map(|station| station.device.host_bytes_per_proof(shape, wide));
        let workers = size.min(self.config.workers * self.stations.len());
        size * witness + workers * (witness + devices.max().unwrap_or(0))
    }

    /// Where each device would put a key, were it the only one.
    #[cfg(feature = "filecoin")]
    pub fn plan(
        &self,
        shape: &KeyShape,
        density: Density,
        token: &JobToken,
    ) -> Result<Vec<crate::Placement>, Error> {
        let work = self.group_bytes(shape, density.most_wide(shape), 1);
        self.memory.witnesses.check_possible(work, token)?;
        let request = cuzk_gpu::LoadRequest {
            token,
            host: &self.memory.keys,
            may_stream: true,
            with_g2: true,
        };
        let plan = |station: &Station| Ok(station.device.plan(shape, request)?);
        self.stations.iter().map(plan).collect()
    }

    pub fn open_jobs(&self) -> usize {
        self.jobs.borrow().open
    }

    /// Refuses new jobs, and waits until no work of an earlier one is left.
    pub async fn drain(&self) {
        self.jobs.send_modify(|jobs| jobs.closed = true);
        let _ = self.jobs.subscribe().wait_for(|jobs| jobs.open == 0).await;
    }
}

/// An admitted job. It lasts as long as any of its work, which may outlive its caller.
pub(crate) struct Job {
    pub scheduler: Arc<Scheduler>,
    pub token: JobToken,
    // In this order, so that the job's last event precedes the end of a drain.
    _span: Span,
    _place: Place,
}

struct Place(Arc<Scheduler>);

impl Drop for Place {
    fn drop(&mut self) {
        self.0.jobs.send_modify(|jobs| jobs.open -= 1);
    }
}

/// The caller's hold on a job. Dropping it cancels what is left of the work.
pub(crate) struct Awaited(pub Arc<Job>);

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.token.cancel();
    }
}

impl Job {
    pub fn event(&self, stage: Stage) -> Event {
        Event::new(&self.token, stage)
    }

    /// Runs a stage that precedes the partitions, when its turn has come.
    pub async fn prepare<T: Send + 'static>(
        self: &Arc<Self>,
        stage: Stage,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.scheduler.preparing.take(1, &self.token).await?;
        self.compute(stage, move || (work(), permit).0).await
    }

    /// Runs a stage on the CPU pool of this job's priority.
    pub async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        stage: Stage,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let job = self.clone();
        blocking(move || {
            let _span = job.scheduler.config.span(job.event(stage));
            job.token.compute(work)
        })
        .await
    }
}
