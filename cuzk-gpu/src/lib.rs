//! The devices that do a Groth16 prover's heavy work, behind one trait.
//!
//! [`open`] chooses a device once; nothing above it knows which it got. This crate knows nothing of
//! requests or of Filecoin.

#[cfg(feature = "cuda")]
mod cuda;
mod device;
mod error;
mod groups;
mod host;
mod shape;

use std::str::FromStr;
use std::sync::Arc;

pub use device::{Compute, Device, Direction, FixedBase, KeySource, LoadedKey, StageTimes, Sums};
pub use error::DeviceError;
pub use groups::{root_of_unity, Group, ScalarField};
pub use shape::{KeyShape, Query};

/// Which device to prove on, written `auto`, `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU if there is one, else the CPU. A GPU that cannot be used is an error.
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

/// Opens a device.
pub fn open(choice: DeviceChoice) -> Result<Arc<dyn Device>, DeviceError> {
    match choice {
        DeviceChoice::Auto if cuda::is_present() => cuda::open(0),
        DeviceChoice::Auto | DeviceChoice::Cpu => Ok(Arc::new(host::Host)),
        DeviceChoice::Cuda(ordinal) => cuda::open(ordinal),
    }
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    use super::{Arc, Device, DeviceError};

    pub fn is_present() -> bool {
        false
    }

    pub fn open(ordinal: u32) -> Result<Arc<dyn Device>, DeviceError> {
        let reason = "this program was built without the `cuda` feature".into();
        Err(DeviceError::Unavailable { ordinal, reason })
    }
}
