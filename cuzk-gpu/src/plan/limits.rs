//! A device as numbers, and the time that work takes on it.

use std::iter::Sum;
use std::ops::{Add, Mul};

use serde::{Deserialize, Serialize};

use crate::Query;

const MIB: usize = 1 << 20;

/// What the planner knows of a GPU, besides its memory.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceLimits {
    /// The number of streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
    /// Their clock.
    pub hertz: f64,
    /// The speed of copies from pinned memory.
    pub bus_bytes_per_second: f64,
    /// The bytes that a copy within its own memory reads and writes in a second. A daemon that does not report
    /// them plans as if traffic were free.
    #[serde(default = "unlimited")]
    pub memory_bytes_per_second: f64,
    /// Once the kernels have been timed on it, their times over those that the numbers above predict.
    pub slowdowns: Option<ByKernel>,
}

fn unlimited() -> f64 {
    f64::MAX
}

/// A number for each of the kernels that compete: two fill an MSM's buckets, and two convolve.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ByKernel {
    /// Sums in affine coordinates, which take the fewest products but lie in memory.
    pub affine: f64,
    /// Sums in projective coordinates, which stay in registers.
    pub projective: f64,
    /// Two plain NTTs, which make the fewest passes over memory.
    pub plain_ntts: f64,
    /// NTTs on the tensor cores, which take the fewest products.
    pub tensor_ntts: f64,
}

impl ByKernel {
    pub(crate) const ONES: Self = Self {
        affine: 1.0,
        projective: 1.0,
        plain_ntts: 1.0,
        tensor_ntts: 1.0,
    };

    pub(crate) fn zip(self, other: Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self {
            affine: combine(self.affine, other.affine),
            projective: combine(self.projective, other.projective),
            plain_ntts: combine(self.plain_ntts, other.plain_ntts),
            tensor_ntts: combine(self.tensor_ntts, other.tensor_ntts),
        }
    }
}

/// The coordinates in which a key's points of G1 are kept in memory. Its file always has the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum BaseForm {
    /// Those of `y² = x³ + 4`. Sums are affine, or in XYZZ coordinates where an MSM is small.
    #[default]
    Weierstrass,
    /// Twisted Hessian ones. Sums are projective, and take a fifth fewer products than in XYZZ.
    Hessian,
}

impl BaseForm {
    pub(crate) const ALL: [Self; 2] = [Self::Weierstrass, Self::Hessian];

    /// The form of a query in a key of this form.
    pub(crate) fn of(self, query: Query) -> Self {
        match query {
            Query::BG1 | Query::BG2 => Self::Weierstrass,
            _ => self,
        }
    }
}

impl DeviceLimits {
    /// The speed of copies from ordinary memory, which a few cores stage through pinned memory.
    const PAGEABLE_BYTES_PER_SECOND: f64 = 10e9;

    /// The share of its memory's peak speed that a copy reaches, until that has been measured.
    pub const USABLE_BANDWIDTH: f64 = 0.9;

    /// A multiprocessor multiplies 32 pairs of limbs a cycle.
    pub fn limb_products_per_second(&self) -> f64 {
        32.0 * self.multiprocessors as f64 * self.hertz
    }

    /// The time of one Montgomery product of elements of this size, when the device is full of them.
    /// N limbs take 2N² + N products of limbs.
    pub(crate) fn product_seconds(&self, element_bytes: usize) -> f64 {
        let limbs = (element_bytes / 4) as f64;
        (2.0 * limbs * limbs + limbs) / self.limb_products_per_second()
    }

    /// A kernel whose arithmetic alone takes this long, and which moves this many bytes. The two overlap,
    /// but not fully where they are about equal, so the time is their 4-norm.
    pub(crate) fn kernel(&self, arithmetic_seconds: f64, memory_bytes: usize) -> Cost {
        let traffic_seconds = memory_bytes as f64 / self.memory_bytes_per_second;
        let fourth_powers = arithmetic_seconds.powi(4) + traffic_seconds.powi(4);
        Cost {
            seconds: fourth_powers.sqrt().sqrt(),
            bus_bytes: 0,
            memory_bytes,
        }
    }

    pub(crate) fn slowdowns(&self) -> ByKernel {
        self.slowdowns.unwrap_or(ByKernel::ONES)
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
    /// The bytes that kernels read from the device's memory and write to it.
    pub memory_bytes: usize,
}

impl Cost {
    pub fn of_kernels(seconds: f64) -> Self {
        Self {
            seconds,
            ..Self::default()
        }
    }

    /// The same work, by a kernel that takes this many times as long.
    pub fn slowed(self, factor: f64) -> Self {
        Self {
            seconds: self.seconds * factor,
            ..self
        }
    }

    fn of_copy(bus_bytes: usize, bytes_per_second: f64) -> Self {
        Self {
            seconds: bus_bytes as f64 / bytes_per_second,
            bus_bytes,
            memory_bytes: 0,
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            seconds: self.seconds + other.seconds,
            bus_bytes: self.bus_bytes + other.bus_bytes,
            memory_bytes: self.memory_bytes + other.memory_bytes,
        }
    }
}

impl Mul<usize> for Cost {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self {
            seconds: self.seconds * times as f64,
            bus_bytes: self.bus_bytes * times,
            memory_bytes: self.memory_bytes * times,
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
