//! Vectors of which only the scalars that are not zero are stored. Their `index` takes 8 bytes for
//! each 32 elements.

use crate::bridge::ffi;
use crate::{CudaError, DeviceSlice, Stream};

impl Stream {
    /// Appends the elements of `input` that are not zero to the `count` that `values` has, and adds
    /// their number to those 32 bits. What `values` has no room for is lost.
    pub fn pack(
        &self,
        index: DeviceSlice<'_>,
        values: DeviceSlice<'_>,
        count: DeviceSlice<'_>,
        input: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::pack(&self.0, index.0, values.0, count.0, input.0)?)
    }

    /// Adds each element of a packed vector to that of `out`.
    pub fn add_packed(
        &self,
        out: DeviceSlice<'_>,
        index: DeviceSlice<'_>,
        values: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::add_packed(&self.0, out.0, index.0, values.0)?)
    }
}
