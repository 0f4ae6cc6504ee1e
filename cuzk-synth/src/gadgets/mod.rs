//! Native twins of the stock gadgets.
//!
//! Each computes what its gadget computes and gives a [`crate::Sink`] the value of every variable
//! that the gadget would allocate, in the same order, without building any constraint.

mod poseidon;
mod sha256;
mod word;

pub use poseidon::{LinearForm, Poseidon};
pub use sha256::sha256;
pub use word::Word;
