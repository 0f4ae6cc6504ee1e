//! What every device can do (`interface`), and what jobs share devices and memory by.

pub(crate) mod budget;
pub(crate) mod choice;
pub(crate) mod compute_pool;
pub mod faults;
pub(crate) mod g1_ntt;
pub(crate) mod interface;
pub(crate) mod job_token;
pub(crate) mod lease;
pub(crate) mod limits;
pub(crate) mod priority;
pub(crate) mod reference;
#[cfg(any(feature = "cuda", test))]
pub(crate) mod sample;
pub(crate) mod shared_chunks;
#[cfg(any(feature = "cuda", test))]
pub(crate) mod trial;
