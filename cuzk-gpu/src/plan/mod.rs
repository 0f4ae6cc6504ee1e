//! Decides what lies where on a GPU and in which order it is worked on, and returns that as data.
//!
//! Nothing here touches a device. [`MachinePlan`] is made for all keys and devices together, and says
//! where each chunk lies and how large each arena is. [`ProofPlan`] and [`BatchPlan`] are made for each
//! call, from the arena that there then is and the witnesses at hand. The executor in `crate::cuda` only
//! follows them.

// Without CUDA there is no executor to read a plan, and only the tests do.
#![cfg_attr(not(feature = "cuda"), allow(dead_code, unused_imports))]

mod arena;
mod batch;
#[doc(hidden)]
pub mod cards;
mod dimensions;
#[doc(hidden)]
pub mod examples;
pub(crate) mod footprint;
mod forecast;
mod limits;
mod machine;
mod msm;
mod ntt;
mod proof;
mod query;
mod quotient;
mod spill;
#[cfg(test)]
mod tests;
mod timing;

pub(crate) use arena::{aligned, Region};
pub use batch::MAX_BATCHED_WITNESSES;
pub(crate) use batch::{BatchPlan, BatchedQuery};
pub use dimensions::KeyDimensions;
pub(crate) use dimensions::{ByQuery, Location};
pub use footprint::KeyLayout;
pub use forecast::{Forecast, Placement, ProofPart};
pub(crate) use limits::FixedMemory;
pub use limits::{BaseForm, ByKernel, DeviceLimits};
pub use machine::inputs::{
    ArenaSize, Demand, GpuProfile, Machine, PlannedKey, Shortage, DEVICE_MEMORY,
    HOST_MEMORY_FOR_KEYS,
};
pub use machine::{KeyPlan, MachinePlan};
pub(crate) use msm::{MsmDemand, MsmPlan, MOST_PARTIAL_SUMS};
pub(crate) use proof::{ProofPlan, QuotientPlan, WitnessRegions, WitnessSource};
pub(crate) use query::{MsmStep, PlacedKey, QueryPlan, SlotSteps};
pub(crate) use quotient::{Combination, Convolution, QuotientStep, RowEvaluation, RowMode, Vector};
pub(crate) use spill::{Spill, BYTES_PER_INDEX_BYTE, SPILL_UNIT_BYTES};
pub(crate) use timing::timed_msm;
pub use timing::{Timing, TimingHistory};

/// A refusal: the work does not fit, but would in this many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ArenaTooSmall(pub usize);

/// The size of a scalar.
pub(crate) const SCALAR_BYTES: usize = 32;
