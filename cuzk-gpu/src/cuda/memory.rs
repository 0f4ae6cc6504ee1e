//! A GPU's memory: the engine's budget for it, and what other processes leave of that.
//!
//! What is free is asked for whenever something is planned, and never remembered. So the budget
//! follows other processes as they come and go.

use std::sync::atomic::{AtomicUsize, Ordering};

use cuzk_ffi::{free_memory, CudaErrorKind, DeviceBuffer, DeviceSlice, PinnedBuffer};

use crate::device::budget::Reservation;
use crate::plan::{FixedMemory, DEVICE_MEMORY};
use crate::{Budget, DeviceError};

pub(super) struct GpuMemory {
    pub ordinal: u32,
    budget: Budget,
    /// What the engine had or could have had when that was last asked.
    last_attainable: AtomicUsize,
    _context: Reservation,
}

/// Device memory that counts against the budget.
pub(super) struct Allocation {
    buffer: DeviceBuffer,
    _reservation: Reservation,
}

impl Allocation {
    pub fn slice(&self) -> DeviceSlice<'_> {
        self.buffer.slice()
    }
}

impl GpuMemory {
    /// The CUDA context, of about `context_bytes`, counts against `budget_bytes`.
    pub fn new(
        ordinal: u32,
        budget_bytes: usize,
        context_bytes: usize,
    ) -> Result<Self, DeviceError> {
        let budget = Budget::new(DEVICE_MEMORY, budget_bytes);
        Ok(Self {
            ordinal,
            _context: budget.reserve(context_bytes + FixedMemory::MARGIN)?,
            last_attainable: AtomicUsize::new(0),
            budget,
        })
    }

    /// The bytes that can be allocated now. Asking stalls the device for a moment.
    pub fn available(&self) -> Result<usize, DeviceError> {
        let free = free_memory(self.ordinal)?.saturating_sub(FixedMemory::MARGIN);
        let available = free.min(self.budget.free());
        self.last_attainable
            .store(self.used() + available, Ordering::Relaxed);
        Ok(available)
    }

    pub fn allowed(&self) -> usize {
        self.budget.total()
    }

    pub fn used(&self) -> usize {
        self.budget.used()
    }

    /// The bytes that are used or were last seen to be available, without asking the device.
    pub fn attainable(&self) -> usize {
        self.used()
            .max(self.last_attainable.load(Ordering::Relaxed))
    }

    /// The error for work that needs `missing` bytes more than are available. It counts from an
    /// empty budget, so that what it calls needed is a budget that would do.
    pub fn shortage(&self, missing: usize) -> DeviceError {
        let free = self.attainable();
        DeviceError::OutOfMemory {
            memory: DEVICE_MEMORY,
            needed: free + missing,
            free,
            total: self.budget.total(),
        }
    }

    /// Tells the runtime's lack of memory, which does the device no harm, from its other errors.
    pub fn classify(&self, error: DeviceError) -> DeviceError {
        match error {
            DeviceError::Cuda(error) if error.kind() == CudaErrorKind::OutOfMemory => self
                .available()
                .map_or_else(|error| error, |_| self.shortage(FixedMemory::MARGIN)),
            other => other,
        }
    }

    /// Counts bytes that the caller allocates itself.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, DeviceError> {
        self.budget.reserve(bytes)
    }

    pub fn allocate(&self, bytes: usize) -> Result<Allocation, DeviceError> {
        let _reservation = self.reserve(bytes)?;
        let buffer =
            DeviceBuffer::new(self.ordinal, bytes).map_err(|error| self.classify(error.into()))?;
        Ok(Allocation {
            buffer,
            _reservation,
        })
    }
}

/// Working memory that can change its size between uses, but does not keep its content then.
#[derive(Default)]
pub(super) struct Arena(Option<Allocation>);

impl Arena {
    pub fn slice(&self) -> DeviceSlice<'_> {
        self.0.as_ref().map(Allocation::slice).unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        self.slice().bytes()
    }

    /// Takes the new size or, if another process has just taken the memory, the old one again.
    pub fn resize(&mut self, memory: &GpuMemory, bytes: usize) -> Result<(), DeviceError> {
        let old_bytes = self.bytes();
        if bytes == old_bytes {
            return Ok(());
        }
        // The old memory is freed first, since there may be no room for both.
        self.0 = None;
        let outcome = memory.allocate(bytes).map(|new| self.0 = Some(new));
        if outcome.is_err() {
            // Should this fail too, the next proof asks for what it needs.
            self.0 = memory.allocate(old_bytes).ok();
        }
        outcome
    }
}

/// Host memory that a GPU copies from and to. It is pinned if the system allows that.
pub(super) enum HostBuffer {
    Pinned(PinnedBuffer),
    Pageable(Vec<u8>),
}

impl HostBuffer {
    pub fn new(ordinal: u32, bytes: usize) -> Result<Self, DeviceError> {
        Ok(try_pin(ordinal, bytes)?.map_or_else(|| Self::Pageable(vec![0; bytes]), Self::Pinned))
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pinned(buffer) => buffer.bytes_mut(),
            Self::Pageable(bytes) => bytes,
        }
    }
}

/// Stands for a system that locks no more memory, which a test cannot bring about as root.
#[cfg(test)]
pub(super) static REFUSES_TO_PIN: std::sync::atomic::AtomicBool =
    std::sync::atomic::AtomicBool::new(false);

/// Pinned memory, unless the system refuses to lock that much more.
pub(super) fn try_pin(ordinal: u32, bytes: usize) -> Result<Option<PinnedBuffer>, DeviceError> {
    #[cfg(test)]
    if REFUSES_TO_PIN.load(Ordering::Relaxed) {
        return Ok(None);
    }
    match PinnedBuffer::new(ordinal, bytes) {
        Ok(buffer) => Ok(Some(buffer)),
        Err(error) if error.kind() == CudaErrorKind::Poisoned => Err(error.into()),
        Err(_) => Ok(None),
    }
}

/// The pinned memory for the part of a spilled vector that the arena has no room for. It counts against
/// the host's budget.
#[derive(Default)]
pub(super) struct SpillBuffer(Option<(HostBuffer, Reservation)>);

impl SpillBuffer {
    fn bytes(&self) -> usize {
        let reservation = self.0.as_ref().map(|(_, reservation)| reservation);
        reservation.map_or(0, Reservation::bytes)
    }

    /// Takes the new size. If the budget has no room for that, it keeps the old one.
    pub fn resize(&mut self, ordinal: u32, bytes: usize, host: &Budget) -> Result<(), DeviceError> {
        if bytes != self.bytes() {
            host.reserve(bytes.saturating_sub(self.bytes()))?;
            self.0 = None;
            if bytes > 0 {
                let reservation = host.reserve(bytes)?;
                self.0 = Some((HostBuffer::new(ordinal, bytes)?, reservation));
            }
        }
        Ok(())
    }

    /// The first `bytes`. The plan has made room for any witness, so it grows only for a proof that
    /// comes while the arena changes.
    pub fn get(
        &mut self,
        ordinal: u32,
        bytes: usize,
        host: &Budget,
    ) -> Result<&mut [u8], DeviceError> {
        self.resize(ordinal, bytes.max(self.bytes()), host)?;
        let buffer = self.0.as_mut();
        Ok(buffer.map_or(&mut [], |(buffer, _)| &mut buffer.bytes_mut()[..bytes]))
    }
}
