//! What the benchmark program and the peers' programs share.

#![forbid(unsafe_code)]

pub mod context;
pub mod kernels;
pub mod msm;
pub mod table;
