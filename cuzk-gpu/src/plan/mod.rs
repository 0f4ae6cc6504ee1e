//! Decides what lies where on a GPU and in which order it is worked on, and returns that as data.
//!
//! Nothing here touches a device. [`KeyPlan`] is made when a key is loaded or moved, and says where
//! each of its chunks lies and how large the arena should be. [`ProofPlan`] and [`BatchPlan`] are made
//! for each call, from the arena that there then is and the witnesses at hand. The executor in
//! `crate::cuda` only follows them.

// Without CUDA there is no executor to read a plan, and only the tests do.
#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]

mod arena;
mod batch;
mod dimensions;
mod limits;
mod msm;
mod placement;
mod proof;
mod query;
mod quotient;
mod spill;
#[cfg(test)]
mod tests;

pub(crate) use arena::{aligned, Region};
pub(crate) use batch::{BatchPlan, BatchedQuery};
pub(crate) use dimensions::{ByQuery, KeyDimensions, Location};
pub(crate) use limits::{DeviceLimits, FixedMemory};
pub(crate) use msm::{MsmDemand, MsmPlan, MOST_PARTIAL_SUMS};
pub(crate) use placement::{KeyBudgets, KeyPlan, ProvingNeeds};
pub(crate) use proof::{ProofPlan, QuotientPlan, WitnessRegions, WitnessSource};
pub(crate) use query::{MsmStep, PlacedKey, QueryPlan, SlotSteps};
pub(crate) use quotient::{Combination, Convolution, QuotientStep, RowEvaluation, RowMode, Vector};
pub(crate) use spill::{Spill, BYTES_PER_INDEX_BYTE, SPILL_UNIT_BYTES};

/// A refusal: the work does not fit, but would in this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Needs(pub usize);

/// The size of a scalar.
pub(crate) const SCALAR_BYTES: usize = 32;
