//! An admitted job, and how it runs work on the CPU.

use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::Arc;

use cuzk_gpu::JobToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::scheduler::Scheduler;
use crate::timeline::{Event, Stage, StageGuard};
use crate::{Error, Priority};

/// Runs work on a thread that may block. If it panics, only its own caller sees an error.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await?
}

/// An admitted job. It lasts as long as any of its work, which may outlive its caller.
pub(crate) struct Job {
    pub scheduler: Arc<Scheduler>,
    pub token: JobToken,
    /// Whether it has said that it waits for memory, which it does once.
    pub(super) has_reported_wait: AtomicBool,
    // Fields drop in order, so the job's last event is reported before a drain can end.
    _stage: StageGuard,
    _counted_in_default_queue: Option<TaskTrackerToken>,
    _counted_in_engine: TaskTrackerToken,
}

impl Job {
    /// Admits a job to the engine's default queue, or refuses it at once.
    pub fn admit(scheduler: &Arc<Scheduler>, priority: Priority) -> Result<CancelOnDrop, Error> {
        Self::admit_with(scheduler, JobToken::new(priority))
    }

    /// The same for a job that has its token already.
    pub fn admit_with(scheduler: &Arc<Scheduler>, token: JobToken) -> Result<CancelOnDrop, Error> {
        let counted = scheduler.admission.enter_default_queue(token.priority())?;
        Self::start(scheduler, token, Some(counted))
    }

    /// Starts a job that a queue has accepted, be it the default queue or another.
    pub fn start(
        scheduler: &Arc<Scheduler>,
        token: JobToken,
        counted_in_default_queue: Option<TaskTrackerToken>,
    ) -> Result<CancelOnDrop, Error> {
        let counted_in_engine = scheduler.admission.enter_engine()?;
        scheduler.follow_available_memory();
        let event = Event::new(&token, Stage::Job);
        Ok(CancelOnDrop(Arc::new(Self {
            scheduler: scheduler.clone(),
            token,
            has_reported_wait: AtomicBool::new(false),
            _stage: scheduler.config.timeline.start(event),
            _counted_in_default_queue: counted_in_default_queue,
            _counted_in_engine: counted_in_engine,
        })))
    }

    /// An event of this job that names no partition, worker or device.
    pub fn event(&self, stage: Stage) -> Event {
        Event::new(&self.token, stage)
    }

    /// Reports the start of a stage, and its end when the guard is dropped.
    pub fn start_stage(&self, stage: Stage, device: Option<usize>) -> StageGuard {
        let event = Event {
            device,
            ..self.event(stage)
        };
        self.scheduler.config.timeline.start(event)
    }

    /// Runs a stage that precedes the partitions, such as checking or compiling. Only a few of
    /// those run at once, so it may have to wait.
    pub async fn prepare<T: Send + 'static>(
        self: &Arc<Self>,
        stage: Stage,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.scheduler.preparing.acquire(1, &self.token).await?;
        let with_permit = move || {
            let _permit = permit;
            work()
        };
        self.compute(stage, with_permit).await
    }

    /// Runs a stage on the CPU pool of this job's priority.
    pub async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        stage: Stage,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let job = self.clone();
        blocking(move || {
            let _stage = job.start_stage(stage, None);
            job.token.compute(work)
        })
        .await
    }
}

/// The caller's handle on a job. Dropping it cancels what is left of the work.
pub(crate) struct CancelOnDrop(Arc<Job>);

impl Deref for CancelOnDrop {
    type Target = Arc<Job>;

    fn deref(&self) -> &Arc<Job> {
        &self.0
    }
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.token.cancel();
    }
}
