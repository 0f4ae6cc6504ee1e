//! The devices that do a Groth16 prover's heavy work, behind one trait.
//!
//! [`open`] chooses a device once; nothing above it knows which it got. This crate knows nothing of
//! requests or of Filecoin.

mod budget;
#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod error;
mod g1_ntt;
mod groups;
mod host;
mod job_token;
mod lease;
mod reference;
mod shape;

use std::str::FromStr;
use std::sync::Arc;

pub use budget::Budget;
#[cfg(feature = "cuda")]
pub use cuda::Kernels;
pub use device::{
    Compute, Device, DeviceMemory, Direction, FixedBase, KeySource, LoadRequest, LoadedKey,
    Placement, ProofPart, QuerySums, StageTimes,
};
pub use error::DeviceError;
pub use g1_ntt::{G1Ntt, G1Tile};
pub use groups::{root_of_unity, Group, ScalarField};
pub use host::g2::G2Pool;
pub use host::points::{identities, normalize, read_points};
pub use job_token::{JobToken, Priority, QueueOrder};
pub use lease::lock;
pub use reference::Reference;
pub use shape::{KeyForm, KeyShape, Query};

/// The most witnesses whose L, A and B queries a GPU multiplies in one pass over the bases.
pub const MAX_BATCHED_WITNESSES: usize = 16;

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

/// Opens the chosen devices, at least one. Of each GPU's memory it uses what is free now, and no
/// more than `memory_cap` bytes.
pub fn open(choice: DeviceChoice, memory_cap: usize) -> Result<Vec<Arc<dyn Device>>, DeviceError> {
    let ordinals = match choice {
        DeviceChoice::Auto => (0..cuda::count()).collect(),
        DeviceChoice::Cpu => Vec::new(),
        DeviceChoice::Cuda(ordinal) => vec![ordinal],
    };
    if ordinals.is_empty() {
        return Ok(vec![cpu()]);
    }
    ordinals
        .into_iter()
        .map(|ordinal| cuda::open(ordinal, memory_cap))
        .collect()
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Arc, Device, DeviceError};

    pub fn count() -> u32 {
        0
    }

    pub fn open(ordinal: u32, _: usize) -> Result<Arc<dyn Device>, DeviceError> {
        let reason = "this program was built without the `cuda` feature".into();
        Err(DeviceError::Unavailable { ordinal, reason })
    }
}
