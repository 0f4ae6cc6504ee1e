//! Reading and making the points of a key.

use crate::bridge::ffi;
use crate::{CudaError, Curve, DeviceSlice, Stream};

impl Stream {
    /// Decodes a key file's points in place. Lowers `first_bad`, 32 bits, to the index of any point
    /// that is not on the curve, is the identity where that is not admitted, or has no Hessian form
    /// where that is asked for.
    pub fn decode_points(
        &self,
        curve: Curve,
        points: DeviceSlice<'_>,
        admits_identity: bool,
        first_bad: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::decode_points(
            &self.0,
            curve,
            points.0,
            admits_identity,
            first_bad.0,
        )?)
    }

    /// Writes each scalar times the table's generator, encoded as in a key file. `scratch` has
    /// twice the size of `out`.
    pub fn multiply_generator(
        &self,
        curve: Curve,
        out: DeviceSlice<'_>,
        scalars: DeviceSlice<'_>,
        table: DeviceSlice<'_>,
        scratch: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::multiply_generator(
            &self.0, curve, out.0, scalars.0, table.0, scratch.0,
        )?)
    }
}
