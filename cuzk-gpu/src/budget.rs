//! Accounts for memory that is held for long: keys and arenas.

use std::sync::{Arc, Mutex};

use crate::lease::lock;
use crate::DeviceError;

/// An amount of memory. Clones draw on the same.
#[derive(Clone, Debug)]
pub struct Budget {
    memory: &'static str,
    total: usize,
    used: Arc<Mutex<usize>>,
}

/// Bytes of a budget, which return to it when this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    /// `memory` is the name by which errors call it.
    pub fn new(memory: &'static str, total: usize) -> Self {
        let used = Arc::default();
        Self {
            memory,
            total,
            used,
        }
    }

    /// The bytes that are taken.
    pub fn used(&self) -> usize {
        *lock(&self.used)
    }

    #[cfg(feature = "cuda")]
    pub(crate) fn free(&self) -> usize {
        self.total - self.used()
    }

    /// Takes `bytes`, if `spare` more are then still free.
    pub fn take(&self, bytes: usize, spare: usize) -> Result<Reservation, DeviceError> {
        let mut used = lock(&self.used);
        let free = (self.total - *used).saturating_sub(spare);
        if bytes > free {
            return Err(DeviceError::OutOfMemory {
                memory: self.memory,
                needed: bytes,
                free,
                total: self.total.saturating_sub(spare),
            });
        }
        *used += bytes;
        let budget = self.clone();
        Ok(Reservation { budget, bytes })
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves `bytes` of this share to `other`, which is of the same budget.
    #[cfg(feature = "cuda")]
    pub fn give(&mut self, bytes: usize, other: &mut Self) {
        self.bytes -= bytes;
        other.bytes += bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *lock(&self.budget.used) -= self.bytes;
    }
}
