//! Proves Filecoin requests on a running cuzk daemon, without the engine or its kernels.
//!
//! ```no_run
//! # use cuzk_client::filecoin_proofs_api::{seal::SealCommitPhase1Output, ProverId, SectorId};
//! # async fn seal(phase1_output: SealCommitPhase1Output, prover_id: ProverId, sector_id: SectorId)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! use cuzk_client::{Client, Request};
//!
//! let client = Client::connect(&"unix:///run/curio/cuzk.sock".parse()?).await?;
//! let request = Request::porep(&phase1_output, prover_id, sector_id)?;
//! let proof = client.prove(request).await?;
//! # Ok(()) }
//! ```
//!
//! A [`Client`] connects over a Unix socket, TCP or mutual [`Tls`]. A [`ClientError`] says who is
//! [`AtFault`], and so whether to send the request again. The calls need a Tokio runtime with I/O and timers.

#![forbid(unsafe_code)]

mod address;
mod at_fault;
mod client;
mod error;
mod proof;
mod tls;

// The daemon, its commands, the adapters and the benchmarks share these, and any release may change them.
#[doc(hidden)]
pub mod history;
#[doc(hidden)]
pub mod snapshot;
#[doc(hidden)]
pub mod wire;

pub use address::{Address, BadAddress};
pub use at_fault::AtFault;
pub use client::Client;
#[doc(no_inline)]
pub use cuzk_filecoin::filecoin_proofs_api;
pub use cuzk_filecoin::{CircuitId, Kind, Request, RequestError};
pub use error::ClientError;
pub use proof::Proof;
pub use tls::Tls;
