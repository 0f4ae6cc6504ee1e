//! Kernels that compute nothing, for timing the others.

use crate::bridge::ffi;
use crate::{CudaError, DeviceSlice, Stream};

impl Stream {
    /// Fills `slice` with bits that look random, and that form reduced elements of any field.
    pub fn scramble(&self, slice: DeviceSlice<'_>) -> Result<(), CudaError> {
        Ok(ffi::scramble(&self.0, slice.0)?)
    }

    /// Keeps other kernels off this many multiprocessors until the 32 bits in `stop` are not zero, or
    /// for about half a minute. Meanwhile they change `memory` at random, unless it is empty.
    pub fn occupy(
        &self,
        multiprocessors: u32,
        stop: DeviceSlice<'_>,
        memory: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        Ok(ffi::occupy(&self.0, multiprocessors, stop.0, memory.0)?)
    }
}
