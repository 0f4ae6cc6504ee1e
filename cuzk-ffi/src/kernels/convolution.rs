//! An inverse NTT, alone or with an NTT, on the tensor cores, for 2^20 or 2^27 scalars of BLS12-381.
//!
//! The results are those of the separate transforms modulo p, but may be up to 2p. They can serve as
//! the operands of a product: see [`Stream::multiply`], [`Stream::interpolate`],
//! [`Stream::quotient`] and [`crate::BlockRows::factor`].

use crate::bridge::ffi;
use crate::{CudaError, DeviceBuffer, DeviceSlice, Stream};

/// The twiddles of a convolution, as the byte matrices that the tensor cores multiply with.
pub struct TwiddleMatrices {
    matrices: DeviceBuffer,
    multiprocessors: u32,
}

impl TwiddleMatrices {
    /// Computes them from the table of `roots`, and waits for the stream. The kernels that use them
    /// will have a block for each of so many multiprocessors.
    pub fn new(
        device: u32,
        stream: &Stream,
        roots: DeviceSlice<'_>,
        multiprocessors: u32,
    ) -> Result<Self, CudaError> {
        let matrices = DeviceBuffer::new(device, ffi::twiddle_matrices_bytes())?;
        ffi::write_twiddle_matrices(&stream.0, matrices.slice().0, roots.0)?;
        stream.spin()?;
        Ok(Self {
            matrices,
            multiprocessors,
        })
    }

    /// Like [`Stream::extend_to_coset`].
    pub fn extend_to_coset(
        &self,
        stream: &Stream,
        vector: DeviceSlice<'_>,
        roots: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        self.convolve(stream, vector, roots, false)
    }

    /// Like [`Stream::differentiate`].
    pub fn differentiate(
        &self,
        stream: &Stream,
        vector: DeviceSlice<'_>,
        roots: DeviceSlice<'_>,
    ) -> Result<(), CudaError> {
        self.convolve(stream, vector, roots, true)
    }

    /// Like [`Stream::interpolate`]. Without a factor, the values must be reduced.
    pub fn interpolate(
        &self,
        stream: &Stream,
        out: DeviceSlice<'_>,
        values: DeviceSlice<'_>,
        factor: Option<DeviceSlice<'_>>,
        roots: DeviceSlice<'_>,
        on_coset: bool,
    ) -> Result<(), CudaError> {
        match factor {
            Some(factor) => ffi::pointwise(&stream.0, out.0, values.0, factor.0, false)?,
            None if out.0.address == values.0.address => {}
            None => ffi::copy_on_device(&stream.0, out.0, values.0)?,
        }
        Ok(ffi::interpolate_by_matrices(
            &stream.0,
            out.0,
            roots.0,
            self.matrices.slice().0,
            self.multiprocessors,
            on_coset,
        )?)
    }

    fn convolve(
        &self,
        stream: &Stream,
        vector: DeviceSlice<'_>,
        roots: DeviceSlice<'_>,
        differentiates: bool,
    ) -> Result<(), CudaError> {
        Ok(ffi::convolve(
            &stream.0,
            vector.0,
            roots.0,
            self.matrices.slice().0,
            self.multiprocessors,
            differentiates,
        )?)
    }
}
