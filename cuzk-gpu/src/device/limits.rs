//! What a GPU may take of its memory, and the card that it may imitate.

use crate::plan::DeviceLimits;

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

/// Makes a GPU stand in for a lesser card, for benchmarks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Imitation {
    /// Blocks have only this much shared memory. The kernels are timed and chosen as usual.
    SharedMemory(usize),
    /// They have this card's, and the plans are those that its data sheet leads to.
    Card(DeviceLimits),
}

impl Imitation {
    /// The limits of a GPU that imitates. A card's memory and bus are as fast, beside that GPU's
    /// multipliers, as they are beside its own.
    pub fn applied_to(self, own: DeviceLimits) -> DeviceLimits {
        match self {
            Self::SharedMemory(shared_bytes) => DeviceLimits {
                shared_bytes,
                ..own
            },
            Self::Card(card) => {
                let speed_up = own.limb_products_per_second() / card.limb_products_per_second();
                DeviceLimits {
                    shared_bytes: card.shared_bytes,
                    bus_bytes_per_second: card.bus_bytes_per_second * speed_up,
                    memory_bytes_per_second: card.memory_bytes_per_second * speed_up,
                    ..own
                }
            }
        }
    }
}
