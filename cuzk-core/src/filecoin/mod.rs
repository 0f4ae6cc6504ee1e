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
mod engine;
mod forecast;
mod key_checks;
mod priorities;
mod prove;
mod queue;

#[cfg(fuzzing)]
pub use crate::keys::digest::fuzzing;

#[doc(no_inline)]
pub use cuzk_filecoin::filecoin_proofs_api;
pub use cuzk_filecoin::{CircuitId, Fault, Kind, Request, RequestError, UnknownCircuit};
pub use forecast::{sufficient_host_memory, CircuitForecast, MachineForecast};
#[cfg(test)]
pub(crate) use priorities::job_token;
pub use priorities::priority;
pub use prove::FilecoinProof;
pub use queue::{JobQueue, QueueSlot};

pub use crate::keys::params_dir::ParamsDir;
