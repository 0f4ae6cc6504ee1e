//! Short NTTs over G1, for deriving a key.

use crate::bridge::ffi;
use crate::{CudaError, DeviceSlice, Stream};

impl Stream {
    /// Multiplies each affine point of a matrix by its factor, and transforms each column in place
    /// and in natural order.
    ///
    /// The matrix is stored row by row. `twiddles` has the powers of the transform's root of unity,
    /// one for each row. `scratch` has twice the size of `points`.
    pub fn g1_ntt(
        &self,
        points: DeviceSlice<'_>,
        factors: Option<DeviceSlice<'_>>,
        twiddles: DeviceSlice<'_>,
        scratch: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        let factors = factors.unwrap_or_default();
        Ok(ffi::g1_ntt(
            &self.0, points.0, factors.0, twiddles.0, scratch.0,
        )?)
    }
}
