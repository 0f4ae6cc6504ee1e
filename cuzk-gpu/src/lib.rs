//! The devices that do a Groth16 prover's heavy work, behind one trait.
//!
//! A device is chosen once, with [`cpu`] or [`open_gpu`]; nothing above knows which it got. This crate knows nothing of
//! requests or of Filecoin.
//!
//! From the bottom: `math` computes on the CPU, `plan` decides as data, `device` says what a device can do,
//! and `host` and `cuda` are the two devices.

#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod error;
mod host;
mod math;
mod plan;
mod shape;

use std::str::FromStr;
use std::sync::Arc;

#[cfg(feature = "cuda")]
pub use cuda::Kernels;
pub use cuzk_ffi::{CudaError, CudaErrorKind};
pub use device::budget::{Budget, Reservation};
pub use device::compute_pool::ComputePool;
#[doc(hidden)]
pub use device::faults;
pub use device::g1_ntt::{G1Ntt, G1Tile};
pub use device::interface::{
    Compute, Device, DeviceMemory, FixedBase, Group, LoadRequest, LoadedKey, QuerySums,
    ScalarField, StageTimes,
};
pub use device::job_token::{JobToken, QueueOrder};
pub use device::limits::{GpuMemoryLimits, STAGING_BYTES_PER_GPU};
pub use device::priority::Priority;
pub use device::reference::Reference;
pub use device::shared_chunks::SharedChunks;
pub use error::{DeviceError, GpuProblem};
pub use host::g2::G2Pool;
pub use host::{msm_on_cpu, ntt_on_cpu};
pub use math::large_vectors::{collect_large, copy_large};
pub use math::ntt::derived_scalars;
pub use math::points::{identities, normalize, read_points};
pub use math::roots::{root_of_unity, Direction};
#[doc(hidden)]
pub use plan::examples;
pub use plan::{
    ArenaSize, Demand, DeviceLimits, Forecast, GpuProfile, KeyDimensions, KeyLayout, KeyPlan,
    Machine, MachinePlan, Placement, PlannedKey, ProofPart, Shortage, DEVICE_MEMORY,
    HOST_MEMORY_FOR_KEYS, MAX_BATCHED_WITNESSES,
};
pub use shape::{KeyForm, KeyShape, KeySource, Query};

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

/// The number of GPUs that `CUDA_VISIBLE_DEVICES` leaves visible, or why none can be looked for.
pub fn gpu_count() -> Result<u32, GpuProblem> {
    cuda::count()
}

/// Opens a GPU by its CUDA ordinal. If it cannot be used, the error is [`DeviceError::Unavailable`].
pub fn open_gpu(ordinal: u32, memory: GpuMemoryLimits) -> Result<Arc<dyn Device>, DeviceError> {
    cuda::open(ordinal, memory).map_err(|reason| DeviceError::Unavailable { ordinal, reason })
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Arc, Device, GpuMemoryLimits, GpuProblem};

    pub fn count() -> Result<u32, GpuProblem> {
        Err(GpuProblem::NotBuilt)
    }

    pub fn open(_: u32, _: GpuMemoryLimits) -> Result<Arc<dyn Device>, GpuProblem> {
        Err(GpuProblem::NotBuilt)
    }
}
