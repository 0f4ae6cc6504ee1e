//! Who gets memory, keys and devices, and when.
//!
//! A job is admitted, takes memory for its request and is checked. Each of its partitions then takes
//! a key, a worker and memory for its witness, always in that order, so that no two can wait for
//! each other. Every queue on the way is ordered by the job's [`Turn`].

mod gate;
mod keys;
mod memory;
mod partition;
mod station;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use cuzk_gpu::{Device, Turn};
use tokio::sync::watch;

use gate::Gate;
pub(crate) use keys::Program;
pub(crate) use memory::HostMemory;
pub(crate) use partition::Prepared;
pub(crate) use station::Station;

use crate::timeline::{Event, Span, Stage};
use crate::{Config, Error, Priority};

/// Locks state that a panicking holder cannot leave half-changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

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
    /// The priorities of the loads that wait for keys in use to fall idle.
    starving: watch::Sender<Vec<Priority>>,
    jobs: watch::Sender<Jobs>,
}

#[derive(Default)]
struct Jobs {
    open: usize,
    closed: bool,
}

impl Scheduler {
    pub fn new(config: Config, devices: Vec<Arc<dyn Device>>) -> Arc<Self> {
        let budget = config
            .host_memory
            .unwrap_or_else(|| memory::default_budget("/".as_ref()));
        Arc::new(Self {
            config,
            stations: devices.into_iter().map(Station::new).collect(),
            memory: HostMemory::new(budget),
            preparing: Gate::new("preparing", [2, 2, 3, 4]),
            programs: Mutex::default(),
            starving: watch::Sender::default(),
            jobs: watch::Sender::default(),
        })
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
        let turn = Turn::new(priority);
        Ok(Awaited(Arc::new(Job {
            _span: self.config.span(Event::new(&turn, Stage::Job)),
            _place: Place(self.clone()),
            scheduler: self.clone(),
            turn,
        })))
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
    pub turn: Turn,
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
        self.0.turn.cancel();
    }
}

impl Job {
    pub fn event(&self, stage: Stage) -> Event {
        Event::new(&self.turn, stage)
    }

    /// Runs a stage that precedes the partitions, when its turn has come.
    pub async fn prepare<T: Send + 'static>(
        self: &Arc<Self>,
        stage: Stage,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.scheduler.preparing.take(1, &self.turn).await?;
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
            job.turn.compute(work)
        })
        .await
    }
}
