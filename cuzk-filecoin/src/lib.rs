//! Filecoin's proofs as circuits and witnesses.
//!
//! A [`Request`] is what a caller sent and is not trusted. [`Request::check`] turns it into a
//! [`Claim`], which yields each partition's witness and public inputs. This crate knows nothing of
//! devices or scheduling.

#![forbid(unsafe_code)]

mod circuit_id;
mod claim;
mod dispatch;
mod error;
mod from_api;
mod hash;
mod json;
mod merkle;
mod porep;
mod post;
mod proof_type;
mod request;
mod scalar_form;
mod snap;
mod stock;
pub mod untrusted;
mod wire;

pub use circuit_id::{most_wide_values, CircuitId, Kind, UnknownCircuit};
pub use claim::Claim;
pub use dispatch::{partitions, sample_with_data};
pub use error::{Fault, RequestError, StockError};
#[doc(no_inline)]
pub use filecoin_proofs_api;
pub use porep::{compact, porep_request, Phase1Text, SectorData};
pub use post::ProvedSector;
pub use proof_type::prover_id;
pub use request::Request;
pub use stock::{ConformanceError, KeyFile};
