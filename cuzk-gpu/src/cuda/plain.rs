//! Field elements and points as the bytes that kernels read and write.
//!
//! This needs `unsafe` outside `cuzk-ffi`, because the types come from other crates, which do not
//! implement `bytemuck`'s traits, and copying gigabytes through their accessors is too slow.

#![allow(unsafe_code)]

use blstrs::{G1Affine, G1Projective, G2Affine, G2Projective};
use cuzk_ffi::Curve;
use pasta_curves::{pallas, vesta};

use crate::{BaseForm, Group, Query};

/// # Safety
///
/// The type consists of `u64` limbs and nothing else, so it has no padding and any bytes are a value.
pub(super) unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($type:ty: $bytes:literal),*) => {$(
        const _: () = assert!(size_of::<$type>() == $bytes);
        // SAFETY: blstrs's types are transparent over blst's C structs of limbs. With its `repr-c`
        // feature, pasta_curves' points are C structs of fields that are transparent over limbs.
        unsafe impl Plain for $type {}
    )*};
}

plain!(blstrs::Scalar: 32, G1Affine: 96, G1Projective: 144, G2Affine: 192, G2Projective: 288);
plain!(pallas::Scalar: 32, pallas::Affine: 64, pallas::Point: 96);
plain!(vesta::Scalar: 32, vesta::Affine: 64, vesta::Point: 96);

pub(super) fn bytes_of<T: Plain>(values: &[T]) -> &[u8] {
    // SAFETY: by `Plain`, every byte of the slice is initialised.
    unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) }
}

pub(super) fn bytes_of_mut<T: Plain>(values: &mut [T]) -> &mut [u8] {
    // SAFETY: by `Plain`, every byte is initialised and any bytes written leave valid values.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values)) }
}

/// A group that kernels exist for. Its projective type has Jacobian coordinates, as they write.
pub(super) trait CudaGroup: Group<Scalar: Plain, Curve: Plain> + Plain {
    const CURVE: Curve;
}

impl CudaGroup for G1Affine {
    const CURVE: Curve = Curve::G1;
}

impl CudaGroup for G2Affine {
    const CURVE: Curve = Curve::G2;
}

impl CudaGroup for pallas::Affine {
    const CURVE: Curve = Curve::Pallas;
}

impl CudaGroup for vesta::Affine {
    const CURVE: Curve = Curve::Vesta;
}

/// The group of a query's points, in a key of this form.
pub(super) fn curve_of(query: Query, form: BaseForm) -> Curve {
    match (query, form.of(query)) {
        (Query::BG2, _) => Curve::G2,
        (_, BaseForm::Weierstrass) => Curve::G1,
        (_, BaseForm::Hessian) => Curve::HessianG1,
    }
}
