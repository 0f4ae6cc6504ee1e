//! A Groth16 proving engine over BLS12-381, for Filecoin's circuits and for your own.
//!
//! An [`Engine`] owns the GPUs, or the CPU. Register a [`bellpepper_core::Circuit`] with
//! its bellperson key, and await proofs:
//!
//! ```no_run
//! # async fn prove<C>(blank: C, circuit: C) -> Result<(), cuzk_core::Error>
//! # where C: bellpepper_core::Circuit<blstrs::Scalar> + Send + 'static {
//! use cuzk_core::{Config, Engine};
//!
//! let engine = Engine::new(Config::default())?;
//! let prover = engine.register(blank, "circuit.params").await?;
//! let proof = prover.prove(circuit).await?;
//! # Ok(()) }
//! ```
//!
//! Every proof is blinded with fresh randomness, and verified before it is returned. The futures
//! need a Tokio runtime, on whose blocking threads the work runs. [`Engine::register_blocking`],
//! [`Prover::prove_blocking`] and [`Prover::prove_many_blocking`] need none.
//!
//! # Features
//!
//! - `filecoin` (default): the `filecoin` module, and the engine's methods for Filecoin's proofs.
//! - `cuda`: NVIDIA GPUs. Building needs `nvcc`; running needs no driver until a GPU is used.

#![forbid(unsafe_code)]

mod api;
#[cfg(feature = "filecoin")]
pub mod filecoin;
mod job;
mod keys;
mod prove;
#[cfg(test)]
#[path = "../tests/common/mod.rs"]
mod test_circuit;
#[cfg(test)]
mod test_log;
#[cfg(test)]
mod tests;

pub use api::bases::Bases;
pub use api::config::{Config, Progress};
pub use api::constraint_name::constraint_name;
pub use api::contention::Contention;
pub use api::engine::Engine;
pub use api::error::{Error, ErrorKind, KeyProblem};
pub use api::job_status::{JobState, JobStatus, Label, PartitionState, PartitionStatus};
pub use api::prover::Prover;
pub use api::status::{CircuitStatus, DeviceStatus, KeyStatus, SkippedDevice, Status};
pub use api::timeline::{Event, Stage};
pub use api::timings::Timings;
pub use cuzk_gpu::{
    BaseForm, ByKernel, DeviceChoice, DeviceError, DeviceLimits, DeviceMemory, Direction, Forecast,
    GpuProblem, GpuProfile, Group, KeyForm, PciAddress, Placement, Priority, ScalarField,
    StageTimes, Timing, CUDA_ARCHITECTURES, CUDA_VERSION,
};
pub use cuzk_synth::SynthError;
pub use job::discovery::check_for_gpus;
pub use job::host_memory::default_host_memory;
pub use keys::Key;
pub use tokio_util::sync::CancellationToken;
// The crates whose types are in this one's signatures, in the versions that it needs.
#[doc(no_inline)]
pub use {bellpepper_core, bellperson, blstrs, ff, group, pasta_curves, rand};
