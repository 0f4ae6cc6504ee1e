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

mod background;
mod config;
mod contention;
mod derived;
mod discovery;
mod engine;
mod error;
#[cfg(feature = "filecoin")]
pub mod filecoin;
mod groth16;
mod key;
mod prover;
mod schedule;
mod status;
#[cfg(test)]
#[path = "../tests/common/mod.rs"]
mod test_circuit;
#[cfg(test)]
mod test_log;
mod timeline;
mod timings;

pub use config::{Config, Progress};
pub use contention::Contention;
pub use cuzk_gpu::{
    DeviceChoice, DeviceError, DeviceMemory, Direction, Forecast, Group, KeyForm, Placement,
    Priority, ScalarField, StageTimes,
};
pub use cuzk_synth::SynthError;
pub use engine::Engine;
pub use error::{Error, ErrorKind, KeyProblem};
pub use key::Key;
pub use prover::Prover;
pub use status::{DeviceStatus, KeyStatus, SkippedDevice, Status};
pub use timeline::{Event, Stage};
pub use timings::Timings;
