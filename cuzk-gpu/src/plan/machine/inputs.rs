//! What the machine's plan is made from, and what all of its steps speak of.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::plan::dimensions::KeyDimensions;
use crate::plan::limits::DeviceLimits;
use crate::DeviceError;

/// What errors call a GPU's memory.
pub const DEVICE_MEMORY: &str = "device memory";
/// What errors call the part of the host's budget that a plan divides.
pub const HOST_MEMORY_FOR_KEYS: &str = "the host memory for keys";

/// A GPU as numbers. Its sizes count all that this process has of it, the CUDA context included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuProfile {
    /// Its speed.
    pub limits: DeviceLimits,
    /// What is taken before any key, without the main lane's arena.
    pub fixed_bytes: usize,
    /// The smallest size of that arena.
    pub small_arena_bytes: usize,
    /// What the settings allow.
    pub allowed_bytes: usize,
    /// What other programs leave of that now.
    pub attainable_bytes: usize,
    /// The most that they have ever left. The room for them is measured from here, so that a program
    /// which uses its room is not given more.
    pub peak_attainable_bytes: usize,
}

/// The budgets that a plan divides.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// `None` stands for the host's processors, which need a whole copy of a key in host memory.
    pub devices: Vec<Option<GpuProfile>>,
    /// Whether GPU memory that gains little is left to other programs.
    pub leaves_room: bool,
    /// The host memory for pinned chunks, spilled vectors and the loan.
    pub host_bytes: usize,
    /// The host memory that derivations ask for.
    pub loan_bytes: usize,
}

/// The work that a key is expected to get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Demand {
    /// Rare proofs that must end within a second, as WinningPoSt's. The key lies on every GPU.
    Immediate,
    /// This many partitions each half hour, which must end within minutes, as WindowPoSt's.
    Deadline {
        /// At least one.
        partitions: usize,
    },
    /// As many partitions as the devices can prove, as in sealing.
    Throughput {
        /// This key's part of them, relative to the other such keys.
        share: f64,
    },
}

/// A key, as the plan sees it.
#[derive(Clone, Debug)]
pub struct PlannedKey {
    /// It breaks ties, so that the order of the keys matters only where some do not fit.
    pub name: String,
    /// Its chunks and its circuit's sizes.
    pub dimensions: Arc<KeyDimensions>,
    /// The host memory that each loaded copy takes beside its chunks.
    pub host_bytes_per_copy: usize,
    /// The speed at which its file is read when no cache holds it.
    pub file_bytes_per_second: f64,
    /// The work that it is expected to get.
    pub demand: Demand,
    /// Whether a job or a deadline needs it now. The other keys give way to the loan.
    pub is_needed: bool,
}

/// The working memory of a GPU's main lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ArenaSize {
    /// On the GPU.
    pub bytes: usize,
    /// In pinned memory, for the part of a vector that has no room on the GPU.
    pub spill_bytes: usize,
}

/// Why a device does not get a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub(super) memory: &'static str,
    pub(super) needed: usize,
    pub(super) free: usize,
    pub(super) total: usize,
    /// Whether the key would not fit even without other keys and other programs.
    pub is_permanent: bool,
}

impl Shortage {
    /// Whether it is the host's memory that is short, and not the GPU's.
    pub fn is_of_host(&self) -> bool {
        self.memory == HOST_MEMORY_FOR_KEYS
    }

    /// The bytes that are needed.
    pub fn needed(&self) -> usize {
        self.needed
    }
}

impl From<Shortage> for DeviceError {
    fn from(shortage: Shortage) -> Self {
        Self::OutOfMemory {
            memory: shortage.memory,
            needed: shortage.needed,
            free: shortage.free,
            total: shortage.total,
        }
    }
}
