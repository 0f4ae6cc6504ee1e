//! The only bridge to `cuda-src`: owning handles, and its kernels as operations on a stream.
//!
//! Every operation checks the lengths of what it writes, and a kernel that takes an index from
//! device memory compares it with those lengths before it writes. Inconsistent content can therefore
//! give a wrong result or a failed read, but no write outside the slices that were passed.
//!
//! Without the `cuda` feature only the error types and the constants exist.

#![allow(unsafe_code)]

#[cfg(feature = "cuda")]
mod bridge;
mod error;
#[cfg(feature = "cuda")]
mod kernels;
#[cfg(feature = "cuda")]
mod runtime;

/// The constants of `cuda-src/geometry.h`, which describes them.
#[allow(missing_docs)]
pub mod geometry {
    include!(concat!(env!("OUT_DIR"), "/geometry.rs"));
}

/// The version of the CUDA runtime that is linked in, like `12.9`; `None` without the `cuda` feature.
pub const CUDA_VERSION: Option<&str> = option_env!("CUZK_BUILT_CUDA");
/// The compute capabilities that have native code, like `75,80`; `None` without the `cuda` feature.
pub const CUDA_ARCHITECTURES: Option<&str> = option_env!("CUZK_BUILT_ARCHITECTURES");

pub use error::{CudaError, CudaErrorKind};
#[cfg(feature = "cuda")]
pub use {
    bridge::ffi::{Accumulation, Curve, DeviceInfo, Extent, MsmLayout, WindowBatch},
    kernels::{BlockRows, ColumnRange, ColumnSet, DeviceWitness, Msm, TwiddleMatrices},
    runtime::{
        device_count, device_info, free_memory, has_context, imitate_shared_memory, open_or_leave,
        pci_address, reserve_stacks, DeviceBuffer, DeviceSlice, Event, PinnedBuffer, Stream,
        ARCHITECTURES,
    },
};
