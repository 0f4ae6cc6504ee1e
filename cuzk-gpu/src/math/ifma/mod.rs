//! The host's inner loops in eight lanes, for processors with AVX-512 IFMA.
//!
//! Each has a scalar twin, which other processors run and which tests compare it with. Rust has no safe
//! way to call a function whose instructions are found at run time, so each entry needs `unsafe`.

pub(super) mod affine;
mod field;
pub(super) mod ntt;

pub(super) fn is_supported() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512ifma")
}
