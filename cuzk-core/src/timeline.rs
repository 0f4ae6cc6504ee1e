//! What the engine is doing, as it happens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::JobToken;

use crate::Priority;

/// A part of a job's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The whole job, from admission until none of its work runs any more. Its start is reported on
    /// the caller's own task, so a task-local value can tell the observer whose job it is.
    Job,
    /// Decoding and checking the request.
    Check,
    /// Checking a key's files, and compiling its circuit.
    Compile,
    /// Loading a key on a device, including any wait for memory.
    LoadKey,
    /// Computing a partition's witness. The event names no worker if that is done while the job
    /// waits for one.
    Witness,
    /// Holding the device's lease: for one partition or, where the event names none, for the work
    /// that several share, of which some may be another job's.
    Device,
    /// Blinding and verifying one partition or several, or aggregating all.
    Finish,
    /// A known-answer test of a device that may have failed.
    SelfTest,
}

/// The start or the end of a stage. Every start is followed by its end, after a failure too.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event {
    /// When it happened.
    pub at: Instant,
    /// True at the end of the stage, and false at its start.
    pub is_end: bool,
    /// The stage.
    pub stage: Stage,
    /// The job, by a number that rises in the order of admission.
    pub job: u64,
    /// The job's priority.
    pub priority: Priority,
    /// The partition, if the stage is one partition's.
    pub partition: Option<usize>,
    /// The worker, counted within its device.
    pub worker: Option<usize>,
    /// The device, as an index into [`Status::devices`](crate::Status::devices).
    pub device: Option<usize>,
    /// At the successful end of [`Stage::Device`], the time of its kernels by the GPU's own clock.
    pub kernel_time: Option<Duration>,
}

impl Event {
    pub(crate) fn new(token: &JobToken, stage: Stage) -> Self {
        Self {
            at: Instant::now(),
            is_end: false,
            stage,
            job: token.number(),
            priority: token.priority(),
            partition: None,
            worker: None,
            device: None,
            kernel_time: None,
        }
    }
}

/// Reports events to the observer of [`Config::timeline`](crate::Config::timeline), if there is one.
#[derive(Clone, Default)]
pub(crate) struct Timeline(Option<Arc<dyn Fn(Event) + Send + Sync>>);

impl Timeline {
    pub fn new(observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(observer)))
    }

    /// Reports the start of the event's stage.
    pub fn start(&self, event: Event) -> StageGuard {
        let timeline = self.clone();
        let guard = StageGuard { timeline, event };
        guard.report(false);
        guard
    }
}

/// A stage that has started. Dropping it reports the stage's end.
pub(crate) struct StageGuard {
    timeline: Timeline,
    event: Event,
}

impl StageGuard {
    pub fn end_with_kernel_time(mut self, time: Duration) {
        self.event.kernel_time = Some(time);
    }

    fn report(&self, is_end: bool) {
        if let Some(observer) = &self.timeline.0 {
            observer(Event {
                at: Instant::now(),
                is_end,
                ..self.event
            });
        }
    }
}

impl Drop for StageGuard {
    fn drop(&mut self) {
        self.report(true);
    }
}
