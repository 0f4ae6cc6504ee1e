//! Transforms, and arithmetic on whole vectors. No transform divides by its size n.
//!
//! Unless a curve is named, the elements are scalars of BLS12-381. The coset is that of a root of
//! unity of order 2n.

use crate::bridge::ffi;
use crate::{CudaError, Curve, DeviceSlice, Stream};

impl Stream {
    /// Transforms scalars of `curve` in place, from natural order to bit-reversed.
    pub fn ntt(
        &self,
        curve: Curve,
        data: DeviceSlice<'_>,
        roots: DeviceSlice<'_>,
        inverse: bool,
    ) -> Result<(), CudaError> {
        Ok(ffi::ntt(&self.0, curve, data.0, roots.0, inverse)?)
    }

    /// Undoes bit-reversed order in place, and multiplies by `scale`.
    pub fn reorder(
        &self,
        curve: Curve,
        data: DeviceSlice<'_>,
        scale: &[u8],
    ) -> Result<(), CudaError> {
        Ok(ffi::reorder(&self.0, curve, data.0, scale)?)
    }

    /// Writes the coefficients, in bit-reversed order, of the polynomial that has `values`, each
    /// times its `factor`, on the domain or on the coset. `out` may be either input.
    ///
    /// For the coset, a last factor is left to [`Self::quotient`].
    pub fn interpolate(
        &self,
        out: DeviceSlice<'_>,
        values: DeviceSlice<'_>,
        factor: Option<DeviceSlice<'_>>,
        roots: DeviceSlice<'_>,
        on_coset: bool,
    ) -> Result<(), CudaError> {
        let factor = factor.unwrap_or_default();
        Ok(ffi::interpolate(
            &self.0, out.0, values.0, factor.0, roots.0, on_coset,
        )?)
    }

    /// Turns a polynomial's values on the domain into n times those on the coset.
    pub fn extend_to_coset(
        &self,
        data: DeviceSlice<'_>,
        roots: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::convolve_plainly(&self.0, data.0, roots.0, true)?)
    }

    /// Turns the values of p on the domain, at least two, into those of `n·X·p′(X) / 2^32`.
    pub fn differentiate(
        &self,
        data: DeviceSlice<'_>,
        roots: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::convolve_plainly(&self.0, data.0, roots.0, false)?)
    }

    /// Writes `d·d_scale − c·c_scale`, where `d` was interpolated on the coset. `out` may be either.
    ///
    /// The slices may be parts of vectors of `2^log_n` elements, from a multiple of 512 on.
    pub fn quotient(
        &self,
        out: DeviceSlice<'_>,
        [d, c]: [DeviceSlice<'_>; 2],
        [d_scale, c_scale]: [&[u8]; 2],
        log_n: u32,
        roots: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::quotient(
            &self.0, out.0, d.0, c.0, log_n, roots.0, d_scale, c_scale,
        )?)
    }

    /// Multiplies each element of `out` by that of `other`.
    pub fn multiply(&self, out: DeviceSlice<'_>, other: DeviceSlice<'_>) -> Result<(), CudaError> {
        Ok(ffi::pointwise(&self.0, out.0, out.0, other.0, false)?)
    }

    /// Adds each element of `other` to that of `out`.
    pub fn add(&self, out: DeviceSlice<'_>, other: DeviceSlice<'_>) -> Result<(), CudaError> {
        Ok(ffi::pointwise(&self.0, out.0, out.0, other.0, true)?)
    }
}
