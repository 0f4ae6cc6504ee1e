//! What one job is doing, and where its time has gone.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Priority;

/// A value of the caller's own that a job carries, so that the caller knows the job again in
/// [`Status::running`](crate::Status::running) and in the timeline.
#[derive(Clone)]
pub struct Label(Arc<dyn Any + Send + Sync>);

// The engine only passes the value on, so a panic leaves nothing of its own half done in it.
impl UnwindSafe for Label {}
impl RefUnwindSafe for Label {}

impl Label {
    /// A label that holds this value.
    pub fn new(value: Arc<impl Any + Send + Sync>) -> Self {
        Self(value)
    }

    /// The value, if it has this type.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

impl fmt::Debug for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Label").finish_non_exhaustive()
    }
}

/// One job at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its number in the timeline.
    pub number: u64,
    /// Its priority.
    pub priority: Priority,
    /// Its caller's label.
    pub label: Option<Label>,
    /// When it was admitted.
    pub admitted: Instant,
    /// What it is doing.
    pub state: JobState,
    /// The time for which its request was checked.
    pub checking: Duration,
    /// The time for which it waited while its key was opened and loaded.
    pub loading: Duration,
    /// The rest of the time before its first worker began.
    pub queued: Duration,
    /// The devices that have worked on it, as indices into [`Status::devices`](crate::Status::devices).
    pub devices: BTreeSet<usize>,
    /// Its partitions, up to the last one on which work has begun.
    pub partitions: Vec<PartitionStatus>,
}

/// What a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It waits for memory or a worker. Its witnesses may be computed ahead meanwhile.
    Waiting,
    /// Its request is being checked.
    Checking,
    /// Its key is being opened or loaded.
    LoadingKey,
    /// It has had a worker.
    Proving,
}

/// One of a job's partitions.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// How far it has come.
    pub state: PartitionState,
    /// The time that its witness took.
    pub witness_time: Option<Duration>,
    /// The time for which it held a device.
    pub device_time: Option<Duration>,
}

/// How far a partition has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PartitionState {
    /// It has had no worker.
    #[default]
    Pending,
    /// A worker computes its witness.
    Witness,
    /// Its worker waits for the device.
    WaitingForDevice,
    /// It holds the device.
    OnDevice,
    /// The device has computed it.
    Done,
    /// The device's work failed or was cancelled.
    Failed,
}
