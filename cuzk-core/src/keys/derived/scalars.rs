//! The operator `D = X·d/dX` on vectors of scalars that span the domain.

use blstrs::{G1Affine, Scalar};
use cuzk_gpu::{Device, Group, Reference};
use rayon::prelude::*;

use crate::{DeviceError, Direction};

pub(super) fn ntt(
    device: &dyn Device,
    mut values: Vec<Scalar>,
    direction: Direction,
) -> Result<Vec<Scalar>, DeviceError> {
    G1Affine::on(device).ntt(&cuzk_gpu::JobToken::default(), &mut values, direction)?;
    Ok(values)
}

/// `i·vᵢ`.
pub(super) fn times_index(mut values: Vec<Scalar>) -> Vec<Scalar> {
    let entries = values.par_iter_mut().enumerate();
    entries.for_each(|(index, value)| *value *= Scalar::from(index as u64));
    values
}

/// `Dv = NTT(i·INTT(v)ᵢ)`.
pub(super) fn derivative(
    device: &dyn Device,
    values: Vec<Scalar>,
) -> Result<Vec<Scalar>, DeviceError> {
    let coefficients = ntt(device, values, Direction::Inverse)?;
    ntt(device, times_index(coefficients), Direction::Forward)
}

/// `Dᵀv = INTT(i·NTT(v)ᵢ)`.
pub(super) fn transposed_derivative(
    device: &dyn Device,
    values: Vec<Scalar>,
) -> Result<Vec<Scalar>, DeviceError> {
    let transformed = ntt(device, values, Direction::Forward)?;
    ntt(device, times_index(transformed), Direction::Inverse)
}

/// A reference's values as elements of the field.
pub(super) fn from_reference(values: &[i8]) -> Vec<Scalar> {
    values.par_iter().copied().map(Reference::scalar).collect()
}
