//! Accounts for memory that is held for long: keys and arenas.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::DeviceError;

/// An amount of memory. Its clones draw on the same amount.
#[derive(Clone, Debug)]
pub struct Budget {
    memory: &'static str,
    total: Arc<AtomicUsize>,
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
            total: Arc::new(total.into()),
            used,
        }
    }

    /// The size of the budget.
    pub fn total(&self) -> usize {
        self.total.load(Ordering::SeqCst)
    }

    /// Makes the budget this large, unless it is larger already.
    pub fn grow_to(&self, total: usize) {
        self.total.fetch_max(total, Ordering::SeqCst);
    }

    /// The bytes that are reserved.
    pub fn used(&self) -> usize {
        *self.used.lock()
    }

    /// The bytes that are not.
    pub fn free(&self) -> usize {
        let used = self.used.lock();
        self.total() - *used
    }

    /// Reserves `bytes` if they are free. This never waits.
    pub fn reserve(&self, bytes: usize) -> Result<Reservation, DeviceError> {
        let mut used = self.used.lock();
        let total = self.total();
        let free = total - *used;
        if bytes > free {
            return Err(DeviceError::OutOfMemory {
                memory: self.memory,
                needed: bytes,
                free,
                total,
            });
        }
        *used += bytes;
        let budget = self.clone();
        Ok(Reservation { budget, bytes })
    }
}

impl Reservation {
    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        *self.budget.used.lock() -= self.bytes;
    }
}
