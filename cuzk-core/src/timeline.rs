//! What the engine is doing, as it happens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::JobToken;

use crate::{Config, Priority};

/// A part of a job's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// All of it, from admission until nothing of the job runs any more. Its start is reported
    /// while the caller's future is polled, so a task-local value tells whose job it is.
    Job,
    /// Decoding and checking the request.
    Check,
    /// Checking a key's files, and compiling its circuit.
    Compile,
    /// Making room for a key on a device, and loading it.
    LoadKey,
    /// Computing a partition's witness.
    Witness,
    /// Holding the device's lease: for one partition or, where the event names none, for the work
    /// that several share.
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
    /// Whether the stage ends, and does not start.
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

pub(crate) type Observer = Arc<dyn Fn(Event) + Send + Sync>;

/// A stage that has started. Dropping it ends the stage.
pub(crate) struct Span(Option<Observer>, Event);

impl Config {
    pub(crate) fn span(&self, event: Event) -> Span {
        let span = Span(self.timeline.clone(), event);
        span.emit(false);
        span
    }
}

impl Span {
    pub fn end_with_kernel_time(mut self, time: Duration) {
        self.1.kernel_time = Some(time);
    }

    fn emit(&self, is_end: bool) {
        if let Some(observer) = &self.0 {
            let at = Instant::now();
            observer(Event {
                at,
                is_end,
                ..self.1
            });
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        self.emit(true);
    }
}
