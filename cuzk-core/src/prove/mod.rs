//! From a job's witnesses to its verified proofs.
//!
//! `group` proves some partitions together, from top to bottom. It runs each step on a `worker`, and
//! after a failure asks `retry` what follows. Through `batching`, groups of different jobs share passes
//! over a key.

pub(crate) mod batching;
pub(crate) mod groth16;
mod group;
mod recovery;
pub(crate) mod recycler;
mod retry;
mod witness;
mod worker;

pub(crate) use group::prove_partitions;
#[cfg(feature = "filecoin")]
pub(crate) use group::Proved;
pub(crate) use recovery::{borrow, preload};
#[cfg(feature = "filecoin")]
pub(crate) use witness::{group_bytes, WitnessCopies};
pub(crate) use witness::{BlindingSeed, ProofResult, WitnessAndInputs, WitnessSource};
