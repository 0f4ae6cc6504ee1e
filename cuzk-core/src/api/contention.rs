//! Settings for hosts whose memory bus or cores limit the GPU.

/// Options that reduce contention for the host's cores and memory bus. All are off by default: on
/// the hosts that were measured, none of them gains any throughput.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Contention {
    /// Builds witnesses in the memory of earlier ones. Up to 1/32 of the host budget, taken from the
    /// part for keys, is kept for that.
    pub reuse_buffers: bool,
    /// Frees witnesses on one thread, with a bounded queue, and not on the workers.
    pub reaper: bool,
    /// Multiplies the B query on the CPU, after the device's lease has ended. PoSt's is too large,
    /// and stays on the device.
    pub g2_on_cpu: bool,
    /// The number of threads for `g2_on_cpu`. 0 means one for each CPU or, if they are pinned, for each L3 cache.
    pub g2_threads: usize,
    /// Pins those threads to the L3 caches, one to each in turn.
    pub pin_g2_threads: bool,
    /// Makes witness generation and row evaluation pause often while those threads work.
    pub yield_to_g2: bool,
}
