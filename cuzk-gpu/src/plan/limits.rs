//! A device as numbers, and the time that work takes on it.

use std::iter::Sum;
use std::ops::{Add, Mul};

use cuzk_ffi::geometry::{LOWEST_PASS_BITS, STRIDED_PASS_BITS};

const MIB: usize = 1 << 20;

/// What the planner knows of a GPU, besides its memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceLimits {
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
    /// Their clock.
    pub hertz: f64,
    /// The speed of copies from pinned memory.
    pub bus_bytes_per_second: f64,
}

impl DeviceLimits {
    /// The speed of copies from ordinary memory, which a few cores stage through pinned memory.
    const PAGEABLE_BYTES_PER_SECOND: f64 = 10e9;

    /// The time of one Montgomery product of elements of this size, when the device is full of them.
    /// A multiprocessor multiplies 32 pairs of limbs a cycle, and N limbs take 2N² + N such products.
    pub(crate) fn product_seconds(&self, element_bytes: usize) -> f64 {
        let limbs = (element_bytes / 4) as f64;
        (2.0 * limbs * limbs + limbs) / (32.0 * self.multiprocessors as f64 * self.hertz)
    }

    /// Whether convolutions on the tensor cores pay. Their kernels need a tile of 96 KiB and as much
    /// cache for its twiddles. The data-centre cards that have both also have the fast memory that
    /// nine passes over the vector need, where plain NTTs make six.
    pub(crate) fn has_fast_convolutions(&self) -> bool {
        self.shared_bytes >= 160 << 10
    }

    /// Whether the convolutions of a domain run on the tensor cores. Kernels exist for 2^20 and 2^27 rows.
    pub(crate) fn convolves_on_tensor_cores(&self, domain_size: usize) -> bool {
        let sizes = [2, 3].map(|passes| 1 << (LOWEST_PASS_BITS + passes * STRIDED_PASS_BITS));
        self.has_fast_convolutions() && sizes.contains(&domain_size)
    }

    /// A copy between the device and pinned memory.
    pub(crate) fn pinned_copy(&self, bytes: usize) -> Cost {
        Cost::of_copy(bytes, self.bus_bytes_per_second)
    }

    /// A copy from ordinary memory.
    pub(crate) fn pageable_copy(&self, bytes: usize) -> Cost {
        let speed = self
            .bus_bytes_per_second
            .min(Self::PAGEABLE_BYTES_PER_SECOND);
        Cost::of_copy(bytes, speed)
    }

    /// A read from a key's file, and the copy that follows it.
    pub(crate) fn file_copy(&self, bytes: usize, file_bytes_per_second: f64) -> Cost {
        self.pinned_copy(bytes) + Cost::of_kernels(bytes as f64 / file_bytes_per_second)
    }
}

/// An estimate of what some work takes. Plans are compared by it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    pub seconds: f64,
    /// The bytes that cross the bus, in either direction.
    pub bus_bytes: usize,
}

impl Cost {
    pub fn of_kernels(seconds: f64) -> Self {
        Self {
            seconds,
            bus_bytes: 0,
        }
    }

    fn of_copy(bus_bytes: usize, bytes_per_second: f64) -> Self {
        let seconds = bus_bytes as f64 / bytes_per_second;
        Self { seconds, bus_bytes }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            bus_bytes: self.bus_bytes + other.bus_bytes,
        }
    }
}

impl Mul<usize> for Cost {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self {
            seconds: self.seconds * times as f64,
            bus_bytes: self.bus_bytes * times,
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Self::add)
    }
}

/// The device memory that is taken when a GPU is opened, before any key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FixedMemory {
    /// The express lane's arena, and the main lane's smallest. A WinningPoSt fits in it.
    pub small_arena_bytes: usize,
    /// The number of buffers that witnesses are uploaded to while another partition has the lane.
    pub upload_buffers: usize,
}

impl FixedMemory {
    /// A 32 GiB PoRep or SnapDeals witness fits in an upload buffer.
    pub const UPLOAD_BUFFER_BYTES: usize = 128 * MIB;
    /// What keys leave free for those of critical jobs, until these have taken it. A WinningPoSt key
    /// fits.
    pub const CRITICAL_RESERVE: usize = 192 * MIB;
    /// What is never planned for: the buffers of a key's loading, the kernels' code, the tables of
    /// roots and twiddles, and the driver's rounding of each allocation.
    pub const MARGIN: usize = 160 * MIB;

    /// On a small card, the memory is worth more to the main arena.
    pub fn for_budget(bytes: usize) -> Self {
        let is_small = bytes < 12 << 30;
        Self {
            small_arena_bytes: if is_small { 192 * MIB } else { 512 * MIB },
            upload_buffers: if is_small { 0 } else { 2 },
        }
    }

    /// All of it but the main arena, which keys may make use of.
    pub fn bytes(&self) -> usize {
        self.small_arena_bytes + self.upload_buffers * Self::UPLOAD_BUFFER_BYTES
    }
}
