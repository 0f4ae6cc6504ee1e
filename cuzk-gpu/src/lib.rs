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

use std::sync::Arc;

#[cfg(feature = "cuda")]
pub use cuda::Kernels;
pub use cuzk_ffi::{CudaError, CudaErrorKind, CUDA_ARCHITECTURES, CUDA_VERSION};
pub use device::budget::{Budget, Reservation};
pub use device::choice::{DeviceChoice, PciAddress};
pub use device::compute_pool::ComputePool;
#[doc(hidden)]
pub use device::faults;
pub use device::g1_ntt::{G1Ntt, G1Tile};
pub use device::interface::{
    Compute, Device, DeviceMemory, FixedBase, Group, LoadRequest, LoadedBases, LoadedKey,
    QuerySums, ScalarField, StageTimes,
};
pub use device::job_token::{JobToken, QueueOrder};
pub use device::limits::{GpuMemoryLimits, Imitation, STAGING_BYTES_PER_GPU};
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
pub use plan::{cards, examples};
pub use plan::{
    ArenaSize, BaseForm, ByKernel, Demand, DeviceLimits, Forecast, GpuProfile, KeyDimensions,
    KeyLayout, KeyPlan, Machine, MachinePlan, Placement, PlannedKey, ProofPart, Shortage, Timing,
    TimingHistory, DEVICE_MEMORY, HOST_MEMORY_FOR_KEYS, MAX_BATCHED_WITNESSES,
};
pub use shape::{KeyForm, KeyShape, KeySource, Query};

/// The host's processors.
pub fn cpu() -> Arc<dyn Device> {
    Arc::new(host::Host::default())
}

/// The number of GPUs that `CUDA_VISIBLE_DEVICES` leaves visible, or why none can be looked for.
pub fn gpu_count() -> Result<u32, GpuProblem> {
    cuda::count()
}

/// The CUDA ordinal of the GPU at a PCI address. No GPU is opened.
pub fn gpu_at(address: PciAddress) -> Result<u32, DeviceError> {
    let visible =
        cuda::pci_addresses().map_err(|reason| DeviceError::Unavailable { ordinal: 0, reason })?;
    let ordinal = (0..)
        .zip(&visible)
        .find(|(_, own)| PciAddress::parse(own) == Some(address));
    let ordinal = ordinal.map(|(ordinal, _)| ordinal);
    let address = address.to_string();
    ordinal.ok_or(DeviceError::NoGpuAt { address, visible })
}

/// Opens a GPU by its CUDA ordinal. If it cannot be used, the error is [`DeviceError::Unavailable`], and
/// none of its memory stays taken.
pub fn open_gpu(
    ordinal: u32,
    memory: GpuMemoryLimits,
    imitation: Option<Imitation>,
) -> Result<Arc<dyn Device>, DeviceError> {
    cuda::open(ordinal, memory, imitation)
        .map_err(|reason| DeviceError::Unavailable { ordinal, reason })
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Arc, Device, GpuMemoryLimits, GpuProblem, Imitation};

    pub fn count() -> Result<u32, GpuProblem> {
        Err(GpuProblem::NotBuilt)
    }

    pub fn pci_addresses() -> Result<Vec<String>, GpuProblem> {
        Err(GpuProblem::NotBuilt)
    }

    pub fn open(
        _: u32,
        _: GpuMemoryLimits,
        _: Option<Imitation>,
    ) -> Result<Arc<dyn Device>, GpuProblem> {
        Err(GpuProblem::NotBuilt)
    }
}
