//! Compiles bellpepper circuits to compact matrices and computes their witnesses.
//!
//! Variables are numbered by *column*: the constant one, the public inputs, then the auxiliary
//! variables. Everything here is generic over the field and knows nothing of curves or devices.

mod bits;
mod block;
mod circuit;
mod conformance;
mod error;
pub mod gadgets;
mod huge_pages;
mod record;
mod rows;
mod synthesizer;
mod trace;
mod variables;
mod witness;
mod yield_hook;

pub use bits::{BitVec, RankedSet};
pub use block::{Block, Matrix, Side, Term};
pub use circuit::{CompiledCircuit, Instance};
pub use conformance::{check_conformance, Mismatch};
pub use error::SynthError;
pub use huge_pages::reserve_in_huge_pages;
pub use record::{Import, Repetition};
pub use trace::{Discard, Sink, Trace};
pub use witness::Witness;
pub use yield_hook::set_yield_hook;
