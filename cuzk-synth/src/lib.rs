//! Compiles bellpepper circuits to compact matrices and computes their witnesses.
//!
//! Variables are numbered by *column*: the constant one, the public inputs, then the auxiliary
//! variables. Everything here is generic over the field and knows nothing of curves or devices.

#![forbid(unsafe_code)]

mod bits;
mod block;
mod circuit;
mod conformance;
mod error;
pub mod gadgets;
mod record;
mod rows;
mod variables;
mod witness;
mod yield_hook;

pub use bits::{BitVec, RankedSet};
pub use block::{Block, Matrix, Side, Term};
pub use circuit::{CompiledCircuit, Instance};
pub use conformance::{check_conformance, Mismatch};
pub use error::SynthError;
pub use record::{Import, Repetition};
pub use witness::{Discard, InstanceColumns, Padding, Sink, Trace, Witness};
pub use yield_hook::set_yield_hook;
