//! What the benchmark program and the peers' program share.

pub mod msm;
