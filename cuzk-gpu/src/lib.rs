//! The devices that do a Groth16 prover's heavy work, behind one trait.
//!
//! A device is chosen once, with [`cpu`] or [`open_gpu`]; nothing above knows which it got. This crate knows nothing of
//! requests or of Filecoin.

mod budget;
mod compute_pool;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod error;
#[doc(hidden)]
pub mod faults;
mod g1_ntt;
mod groups;
mod host;
mod job_token;
mod lease;
mod plan;
mod reference;
mod shape;
mod shared_chunks;

use std::str::FromStr;
use std::sync::Arc;

pub use budget::{Budget, Reservation};
pub use compute_pool::ComputePool;
#[cfg(feature = "cuda")]
pub use cuda::Kernels;
pub use cuzk_ffi::{CudaError, CudaErrorKind};
pub use device::{
    Compute, Device, DeviceMemory, Direction, FixedBase, Forecast, KeySource, LoadRequest,
    LoadedKey, Placement, ProofPart, QuerySums, StageTimes,
};
pub use error::DeviceError;
pub use g1_ntt::{G1Ntt, G1Tile};
pub use groups::{root_of_unity, Group, ScalarField};
pub use host::g2::G2Pool;
pub use host::large_vectors::{collect_large, copy_large};
pub use host::ntt::derived_scalars;
pub use host::points::{identities, normalize, read_points};
pub use job_token::{JobToken, Priority, QueueOrder};
#[doc(hidden)]
pub use plan::examples;
pub use plan::{
    ArenaSize, Demand, DeviceLimits, GpuProfile, KeyDimensions, KeyLayout, KeyPlan, Machine,
    MachinePlan, PlannedKey, Shortage, DEVICE_MEMORY, HOST_MEMORY_FOR_KEYS,
};
pub use reference::Reference;
pub use shape::{KeyForm, KeyShape, Query};
pub use shared_chunks::SharedChunks;

/// The most witnesses whose L, A and B queries a GPU multiplies in one pass over the bases.
pub const MAX_BATCHED_WITNESSES: usize = 16;
/// The most pinned memory that a GPU keeps for witnesses and key files to be uploaded through.
pub const STAGING_BYTES_PER_GPU: usize = 108 << 20;

/// Which device to prove on, written `auto`, `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// Every GPU or, if there is none, the CPU. A GPU that cannot be used is an error.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The GPU with this CUDA ordinal.
    Cuda(u32),
}

impl FromStr for DeviceChoice {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self, DeviceError> {
        match text {
            "auto" => Some(Self::Auto),
            "cpu" => Some(Self::Cpu),
            "cuda" => Some(Self::Cuda(0)),
            _ => (text.strip_prefix("cuda:")).and_then(|n| n.parse().ok().map(Self::Cuda)),
        }
        .ok_or_else(|| DeviceError::UnknownDevice(text.into()))
    }
}

/// The host's processors.
pub fn cpu() -> Arc<dyn Device> {
    Arc::new(host::Host::default())
}

/// How much of a GPU's memory may be used, of what other processes leave free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuMemoryLimits {
    /// The most bytes, the CUDA context included.
    pub cap: usize,
    /// The bytes of the GPU's memory that are left to other programs, whether they use them or not.
    pub reserve: usize,
}

impl Default for GpuMemoryLimits {
    fn default() -> Self {
        Self {
            cap: usize::MAX,
            reserve: 0,
        }
    }
}

/// The number of GPUs that `CUDA_VISIBLE_DEVICES` leaves visible, or why none can be looked for.
pub fn gpu_count() -> Result<u32, String> {
    cuda::count()
}

/// Opens a GPU by its CUDA ordinal. If it cannot be used, the error is [`DeviceError::Unavailable`].
pub fn open_gpu(ordinal: u32, memory: GpuMemoryLimits) -> Result<Arc<dyn Device>, DeviceError> {
    cuda::open(ordinal, memory).map_err(|reason| DeviceError::Unavailable { ordinal, reason })
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Arc, Device, GpuMemoryLimits};

    const NOT_BUILT: &str = "this program was built without the `cuda` feature";

    pub fn count() -> Result<u32, String> {
        Err(NOT_BUILT.into())
    }

    pub fn open(_: u32, _: GpuMemoryLimits) -> Result<Arc<dyn Device>, String> {
        Err(NOT_BUILT.into())
    }
}
