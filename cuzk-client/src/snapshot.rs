//! The daemon's state at one moment. Its page, its metrics and every kind of status derive from it.
//!
//! An upgrade begins with the new doctor beside the old daemon, so a field that the last release lacks has a
//! default.

#![allow(missing_docs)]

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::history::Record;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(flatten)]
    pub build: Build,
    /// The name of the daemon's machine.
    #[serde(default)]
    pub host: String,
    /// When the daemon started, in RFC 3339. The queues count from then.
    #[serde(default)]
    pub started: String,
    pub phase: Phase,
    /// Why a PoSt that this machine is meant to prove would fail now.
    #[serde(default)]
    pub post_problems: Vec<String>,
    /// The seconds since the daemon started. All other times in the snapshot use the same clock.
    pub uptime: f64,
    pub process: Process,
    pub host_memory_used: u64,
    pub host_memory_budget: u64,
    /// The bytes of the requests that are being received, wait or run.
    pub queued_bytes: u64,
    /// The calls that wait, unread, for their key, for room or for the next daemon.
    #[serde(default)]
    pub held_calls: u64,
    pub workers_per_device: usize,
    /// One for each kind, in the order of their numbers.
    pub queues: Vec<Queue>,
    pub devices: Vec<Device>,
    /// The GPUs that were found but cannot be used.
    pub skipped_devices: Vec<SkippedDevice>,
    pub keys: Vec<LoadedKey>,
    /// The unfinished jobs, oldest first.
    pub jobs: Vec<Job>,
    /// The recent stages of partitions, oldest first.
    pub spans: Vec<Span>,
    /// The circuits that the daemon is meant to prove.
    pub key_files: Vec<KeyFiles>,
    /// The keys that the daemon derives by itself.
    #[serde(default)]
    pub derivations: Vec<Derivation>,
    /// The newest jobs that have ended and requests that were refused, oldest first.
    pub recent: Vec<Record>,
    /// How many more of those the history has.
    #[serde(default)]
    pub earlier_records: usize,
    /// Why the history will not outlast the process.
    pub history_problem: Option<String>,
    /// One for each circuit that the history has proofs of.
    #[serde(default)]
    pub speeds: Vec<Speed>,
    /// Each way in which a kind of PoSt has gone wrong in the last week, also under earlier daemons.
    #[serde(default)]
    pub post_trouble: Vec<Trouble>,
}

/// Which program runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub version: String,
    /// `None` if it was not built in a git checkout.
    pub commit: Option<String>,
    /// The version of the CUDA runtime; `None` if it was built without.
    pub cuda: Option<String>,
    /// Those with native code, like `sm_86`.
    #[serde(default)]
    pub architectures: Vec<String>,
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = &self.version;
        match (&self.commit, &self.cuda) {
            // That is also all that a daemon of 0.1.0 says.
            (None, None) => f.write_str(version),
            (Some(commit), None) => write!(f, "{version} (commit {commit}, without CUDA)"),
            (commit, Some(cuda)) => write!(
                f,
                "{version} (commit {}, CUDA {cuda} for {})",
                commit.as_deref().unwrap_or("unknown"),
                self.architectures.join(" ")
            ),
        }
    }
}

/// How fast a circuit's newest proofs were made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Speed {
    pub circuit: String,
    /// How many proofs the figures are of.
    pub proofs: usize,
    /// The mean time from a call's beginning until its first witness began.
    pub waiting_seconds: f64,
    /// The time in which any of these jobs was being proved, divided by their number. Jobs overlap, so
    /// each one takes longer.
    pub seconds_per_proof: f64,
    /// What that comes to for a machine that proves nothing else, and is never idle.
    pub proofs_per_day: f64,
}

/// The PoSts of one kind that went wrong in the same way.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    pub count: usize,
    pub latest: Record,
}

/// Whether a circuit's key is in the key directory, and can be used.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyFiles {
    pub circuit: String,
    pub missing: bool,
    /// Why it cannot be loaded, although its files are there.
    pub problem: Option<String>,
    /// For how many seconds its file system has not answered, if that hangs.
    pub stalled_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Derivation {
    pub circuit: String,
    pub state: DerivationState,
    /// From 0 to 1.
    pub progress: f64,
    /// Why it has failed.
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DerivationState {
    /// Another key is derived first.
    Waiting,
    Deriving,
    Done,
    /// It is tried again later.
    Failed,
}

impl DerivationState {
    pub const ALL: [Self; 4] = [Self::Waiting, Self::Deriving, Self::Done, Self::Failed];

    pub fn name(self) -> &'static str {
        ["waiting", "deriving", "done", "failed"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Starting,
    Serving,
    Draining,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Process {
    pub cpu_seconds: f64,
    pub resident_bytes: u64,
    pub peak_resident_bytes: u64,
}

impl Process {
    /// The usage of the current process.
    pub fn own() -> Self {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let bytes = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            let number = line.and_then(|line| line.trim().strip_suffix(" kB")?.parse::<u64>().ok());
            1024 * number.unwrap_or_default()
        };
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        Self {
            cpu_seconds: Duration::try_from(time).unwrap_or_default().as_secs_f64(),
            resident_bytes: bytes("VmRSS:"),
            peak_resident_bytes: bytes("VmHWM:"),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    pub kind: String,
    /// Jobs of which no partition has started.
    pub pending: u32,
    pub in_progress: u32,
    pub completed: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub refused: u64,
    /// Those of any outcome that were [late](Record::late).
    pub late: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    /// `None` for the CPU.
    pub ordinal: Option<u32>,
    pub description: String,
    pub fault: Option<String>,
    pub memory_total: u64,
    pub memory_budget: u64,
    pub memory_used: u64,
    /// The time of all its finished kernels.
    pub kernel_seconds: f64,
    /// What the daemon's plan assumes of a GPU, as the engine's `GpuProfile`. The doctor plans from it
    /// beside a running daemon.
    pub profile: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkippedDevice {
    pub ordinal: u32,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedKey {
    pub circuit: String,
    /// `stock` or `derived`.
    #[serde(rename = "key")]
    pub form: String,
    /// An index into the devices.
    pub device: usize,
    pub device_bytes: u64,
    pub host_bytes: u64,
    pub file_bytes: u64,
    pub in_use: bool,
    pub kept: bool,
    pub idle_seconds: f64,
}

impl LoadedKey {
    pub fn bytes(&self) -> u64 {
        self.device_bytes + self.host_bytes + self.file_bytes
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    /// The client's text, cut short. It may hold anything.
    pub request_id: String,
    pub kind: String,
    /// Empty if the request names none.
    pub circuit: String,
    pub admitted: f64,
    /// `waiting`, `checking`, `loading key` or `proving`.
    pub state: String,
    pub partitions: Vec<Partition>,
}

impl Job {
    pub fn has_started(&self) -> bool {
        self.partitions
            .iter()
            .any(|partition| partition.state != PartitionState::Pending)
    }

    pub fn partitions_done(&self) -> usize {
        self.partitions
            .iter()
            .filter(|partition| partition.state == PartitionState::Done)
            .count()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Partition {
    pub index: usize,
    pub state: PartitionState,
    pub synth_ms: Option<u64>,
    pub gpu_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartitionState {
    #[default]
    Pending,
    Synthesizing,
    SynthDone,
    Gpu,
    Done,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    pub job: String,
    pub kind: String,
    /// `witness`, `device` or `finish`.
    pub stage: String,
    /// `None` for work that a job's partitions share.
    pub partition: Option<usize>,
    pub device: usize,
    pub worker: usize,
    pub start: f64,
    /// `None` while it lasts.
    pub end: Option<f64>,
}
