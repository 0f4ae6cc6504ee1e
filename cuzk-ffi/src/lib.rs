//! The only bridge to `cuda-src`: owning handles, and its kernels as operations on a stream.
//!
//! Without the `cuda` feature only the error type exists.

#![allow(unsafe_code)]

#[cfg(feature = "cuda")]
mod bridge;
#[cfg(feature = "cuda")]
mod kernels;
#[cfg(feature = "cuda")]
mod runtime;

#[cfg(feature = "cuda")]
pub use {
    bridge::ffi::{Curve, DeviceInfo, MsmPlan, MsmSize},
    kernels::{Bases, BlockRows, PackedWitness, Scalars, Set},
    runtime::{
        device_count, device_info, Buffer, Event, PinnedBuffer, Span, Stream, ARCHITECTURES,
    },
};

/// A failure reported by the CUDA runtime or by a launcher.
#[derive(Debug, thiserror::Error)]
#[error("CUDA failed while {0}")]
pub struct CudaError(String);

#[cfg(feature = "cuda")]
impl From<cxx::Exception> for CudaError {
    fn from(exception: cxx::Exception) -> Self {
        Self(exception.what().into())
    }
}
