//! An admitted job, and how it runs work on the CPU.

use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::Arc;

use cuzk_gpu::JobToken;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::record::{JobRecord, StageGuard};
use super::scheduler::Scheduler;
use crate::{Error, Event, Label, Priority, Stage, Timings};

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
    pub has_reported_wait: AtomicBool,
    pub record: Arc<JobRecord>,
    /// The time that its partitions have taken so far.
    pub timings: Mutex<Timings>,
    stage: Option<StageGuard>,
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
        Self::start(scheduler, token, None, Some(counted))
    }

    /// Starts a job that a queue has accepted, be it the default queue or another.
    pub fn start(
        scheduler: &Arc<Scheduler>,
        token: JobToken,
        label: Option<Label>,
        counted_in_default_queue: Option<TaskTrackerToken>,
    ) -> Result<CancelOnDrop, Error> {
        let counted_in_engine = scheduler.admission.enter_engine()?;
        let record = JobRecord::new(scheduler.config.timeline.clone(), &token, label);
        (scheduler.admission.records.lock()).insert(token.number(), record.clone());
        let event = Event::new(&token, Stage::Job);
        Ok(CancelOnDrop(Arc::new(Self {
            scheduler: scheduler.clone(),
            token,
            has_reported_wait: AtomicBool::new(false),
            stage: Some(record.start(event)),
            record,
            timings: Mutex::default(),
            _counted_in_default_queue: counted_in_default_queue,
            _counted_in_engine: counted_in_engine,
        })))
    }

    /// An event of this job that names no partition, worker or device.
    pub fn event(&self, stage: Stage) -> Event {
        Event::new(&self.token, stage)
    }

    /// Reports the start of a stage, and its end when the guard is dropped.
    pub fn start_stage(&self, stage: Stage) -> StageGuard {
        self.record.start(self.event(stage))
    }

    /// Tests a device that may have spoilt this job's work. That goes on if the result is dropped.
    pub fn spawn_self_test(self: &Arc<Self>, device: usize) -> JoinHandle<()> {
        let job = self.clone();
        tokio::task::spawn_blocking(move || {
            let _stage = job.record.start(Event {
                device: Some(device),
                ..job.event(Stage::SelfTest)
            });
            job.scheduler.devices[device].self_test();
        })
    }

    /// Runs a stage that precedes the partitions, such as checking a request. Only a few of
    /// those run at once, so it may have to wait.
    pub async fn prepare<T: Send + 'static>(
        self: &Arc<Self>,
        stage: Stage,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.scheduler.checking.acquire(1, &self.token).await?;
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
            let _stage = job.start_stage(stage);
            job.token.compute(work)
        })
        .await
    }
}

impl Drop for Job {
    /// The job's last event is reported before it leaves the status, and before a drain can end.
    fn drop(&mut self) {
        self.stage = None;
        let records = &self.scheduler.admission.records;
        records.lock().remove(&self.token.number());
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
