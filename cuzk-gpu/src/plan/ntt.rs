//! What transforms take, and which of the two kinds of convolution is the faster.

use cuzk_ffi::geometry::{LOWEST_PASS_BITS, NTT_PASS_BITS, STRIDED_PASS_BITS};

use super::limits::{Cost, DeviceLimits};
use super::SCALAR_BYTES;

/// The products in Fr for each element and level of an NTT, with all its overheads.
const PRODUCTS_PER_PLAIN_LEVEL: f64 = 0.54;
/// The same for each of the two NTTs of a convolution on the tensor cores.
const PRODUCTS_PER_TENSOR_LEVEL: f64 = 0.27;
/// The tile of such a convolution.
const TENSOR_TILE_BYTES: usize = 96 << 10;

impl DeviceLimits {
    /// Whether the device can run convolutions on its tensor cores.
    pub fn has_tensor_convolutions(&self) -> bool {
        self.shared_bytes >= TENSOR_TILE_BYTES
    }

    /// Whether the convolutions of a domain run there. Kernels exist for 2^20 and 2^27 rows.
    pub fn convolves_on_tensor_cores(&self, domain_size: usize) -> bool {
        let sizes = [2, 3].map(|passes| 1 << (LOWEST_PASS_BITS + passes * STRIDED_PASS_BITS));
        self.has_tensor_convolutions()
            && sizes.contains(&domain_size)
            && self.tensor_convolution(domain_size).seconds
                < self.plain_convolution(domain_size).seconds
    }

    /// An inverse NTT, which runs where convolutions do. On the tensor cores, a product that precedes it
    /// takes a pass of its own.
    pub(super) fn interpolation(&self, n: usize) -> Cost {
        let slowdowns = self.slowdowns();
        let strided_passes = n.ilog2() as usize / STRIDED_PASS_BITS;
        match self.convolves_on_tensor_cores(n) {
            true => (self.passes(n, PRODUCTS_PER_TENSOR_LEVEL, strided_passes + 2)
                + self.kernel(0.0, 3 * n * SCALAR_BYTES))
            .slowed(slowdowns.tensor_ntts),
            false => (self.passes(n, PRODUCTS_PER_PLAIN_LEVEL, plain_passes(n)))
                .slowed(slowdowns.plain_ntts),
        }
    }

    pub(super) fn convolution(&self, n: usize) -> Cost {
        match self.convolves_on_tensor_cores(n) {
            true => self.tensor_convolution(n),
            false => self.plain_convolution(n),
        }
    }

    /// The two NTTs share their lowest pass.
    pub(super) fn plain_convolution(&self, n: usize) -> Cost {
        let passes = (2 * plain_passes(n)).saturating_sub(1);
        self.passes(n, 2.0 * PRODUCTS_PER_PLAIN_LEVEL, passes)
            .slowed(self.slowdowns().plain_ntts)
    }

    /// Each way has its strided passes and a twist, and they share the lowest pass.
    pub(super) fn tensor_convolution(&self, n: usize) -> Cost {
        let strided_passes = n.ilog2() as usize / STRIDED_PASS_BITS;
        self.passes(n, 2.0 * PRODUCTS_PER_TENSOR_LEVEL, 2 * strided_passes + 3)
            .slowed(self.slowdowns().tensor_ntts)
    }

    fn passes(&self, n: usize, products_per_level: f64, passes: usize) -> Cost {
        let products = products_per_level * n as f64 * f64::from(n.ilog2());
        let seconds = products * self.product_seconds(SCALAR_BYTES);
        self.kernel(seconds, passes * 2 * n * SCALAR_BYTES)
    }
}

fn plain_passes(n: usize) -> usize {
    (n.ilog2() as usize).div_ceil(NTT_PASS_BITS)
}
