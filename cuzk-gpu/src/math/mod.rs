//! The CPU's MSM, NTT and points. Nothing here knows of devices or jobs.

pub(crate) mod affine;
pub(crate) mod buckets;
pub(crate) mod curves;
#[cfg(target_arch = "x86_64")]
mod ifma;
pub(crate) mod large_vectors;
pub(crate) mod msm;
pub(crate) mod ntt;
pub(crate) mod points;
pub(crate) mod roots;
