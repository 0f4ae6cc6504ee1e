//! Filecoin's proofs: PoRep, SnapDeals, WindowPoSt and WinningPoSt at every sector size.
//!
//! ```no_run
//! # async fn prove(json: &[u8]) -> Result<(), cuzk_core::Error> {
//! use cuzk_core::filecoin::{ParamsDir, Request};
//! use cuzk_core::{Config, Engine};
//!
//! let engine = Engine::new(Config::default().params(ParamsDir::new("/data/params")))?;
//! let proof = engine.prove_filecoin(Request::from_json(json, None)?).await?;
//! # Ok(()) }
//! ```

mod aggregate;
mod circuits;
mod config;
mod derive;
mod digest;
mod engine;
mod key_checks;
mod params;
mod priorities;
mod prove;
mod queue;

#[cfg(fuzzing)]
pub use digest::fuzzing;

pub(crate) use circuits::CircuitRegistry;
pub use cuzk_filecoin::{CircuitId, Fault, Kind, Request, RequestError, UnknownCircuit};
pub use params::ParamsDir;
#[cfg(test)]
pub(crate) use priorities::job_token;
pub use priorities::priority;
pub use prove::FilecoinProof;
pub use queue::{JobQueue, QueueSlot};

pub use crate::schedule::sufficient_host_memory;
