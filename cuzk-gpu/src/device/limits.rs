//! The memory that a GPU may take.

/// The most pinned memory that a GPU keeps for witnesses and key files to be uploaded through.
pub const STAGING_BYTES_PER_GPU: usize = 108 << 20;

/// How much of a GPU's memory may be used, of what other processes leave free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GpuMemoryLimits {
    /// The most bytes, the CUDA context included.
    pub cap: usize,
    /// The bytes of the GPU's memory that are left to other programs, whether they use them or not.
    pub reserve: usize,
}

impl Default for GpuMemoryLimits {
    fn default() -> Self {
        Self {
            cap: usize::MAX,
            reserve: 0,
        }
    }
}
