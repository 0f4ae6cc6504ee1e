//! What the benchmark program and the peers' programs share.

#![forbid(unsafe_code)]

pub mod kernels;
pub mod msm;
pub mod table;
