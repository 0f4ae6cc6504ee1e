//! A snapshot of an engine.

use std::time::Duration;

use crate::{DeviceMemory, Forecast, GpuProblem, GpuProfile, JobStatus, KeyForm, Placement};

/// What an engine holds and does at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// Its devices.
    pub devices: Vec<DeviceStatus>,
    /// The GPUs that it found but cannot use.
    pub skipped_devices: Vec<SkippedDevice>,
    /// Each circuit that is registered, or that a request or a preload has named.
    pub circuits: Vec<CircuitStatus>,
    /// Each loaded key, once for each device that has it.
    pub keys: Vec<KeyStatus>,
    /// The number of jobs that wait or run.
    pub jobs: usize,
    /// Those jobs, oldest first.
    pub running: Vec<JobStatus>,
    /// The bytes of the host budget that are reserved.
    pub host_memory_used: u64,
    /// The host budget.
    pub host_memory_budget: u64,
}

/// One of an engine's devices.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceStatus {
    /// One line that says what it is.
    pub description: String,
    /// Why it is out of service, if it is.
    pub fault: Option<String>,
    /// Whether that fault is an error of the driver, which lasts until the process ends.
    pub poisoned: bool,
    /// Its own memory; `None` for the CPU.
    pub memory: Option<DeviceMemory>,
    /// What the plan assumes of it; `None` for the CPU.
    pub profile: Option<GpuProfile>,
}

/// A GPU that [`DeviceChoice::Auto`](crate::DeviceChoice::Auto) left out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedDevice {
    /// Its CUDA ordinal. It is 0 if the driver could not even count the GPUs.
    pub ordinal: u32,
    /// Why it cannot be used.
    pub reason: GpuProblem,
}

/// A circuit's key files.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CircuitStatus {
    /// A Filecoin circuit's name, or a registered key's path.
    pub name: String,
    /// The key that new jobs get, if one is open.
    pub form: Option<KeyForm>,
    /// Why the files that are there now cannot be used. A key that is loaded serves all the same.
    pub problem: Option<String>,
    /// How long their file system has not answered, if it hangs.
    pub stalled_for: Option<Duration>,
}

/// A key on a device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KeyStatus {
    /// A Filecoin circuit's name, or a registered key's path.
    pub name: String,
    /// Whether it is the stock key or a derived one.
    pub form: KeyForm,
    /// An index into [`Status::devices`].
    pub device: usize,
    /// Where its points are.
    pub placement: Placement,
    /// What the plan expects a partition to take, if the key is in the plan.
    pub forecast: Option<Forecast>,
    /// Whether a job uses it or waits to.
    pub in_use: bool,
    /// The time since it was loaded, or since a use of it last ended.
    pub idle: Duration,
    /// Whether it is kept: it stays loaded unless a job needs a key that cannot be loaded beside it.
    pub kept: bool,
}
