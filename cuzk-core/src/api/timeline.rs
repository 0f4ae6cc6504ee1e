//! What the engine is doing, as it happens.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::JobToken;

use crate::{Label, Priority};

/// A part of a job's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// The whole job, from admission until none of its work runs any more.
    Job,
    /// Decoding and checking the request.
    Check,
    /// Waiting while a key's files are checked and its circuit is compiled.
    Compile,
    /// Waiting while a key is loaded.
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

/// The observer of [`Config::labelled_timeline`](crate::Config::labelled_timeline).
pub(crate) type Timeline = Arc<dyn Fn(Event, Option<&Label>) + Send + Sync>;
