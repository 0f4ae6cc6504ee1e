//! Bounds and orders the calls of one class that are held.

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tonic::Status;

use super::class::Class;

/// The most calls of each class that are held. Each keeps a stream, and a stream's window of unread bytes.
pub const HELD_CALLS: usize = 256;

pub struct HeldCalls {
    class: Class,
    places: Semaphore,
    /// Held by the call that is next. The lock is fair, so calls enter in their order of arrival.
    pub turn: Mutex<()>,
}

impl HeldCalls {
    pub fn new(class: Class) -> Self {
        Self {
            class,
            places: Semaphore::new(HELD_CALLS),
            turn: Mutex::new(()),
        }
    }

    pub fn count(&self) -> usize {
        HELD_CALLS - self.places.available_permits()
    }

    /// Counts a call as held until the result is dropped.
    pub fn enter(&self) -> Result<SemaphorePermit<'_>, Status> {
        self.places.try_acquire().map_err(|_| {
            let class = self.class.name();
            Status::resource_exhausted(format!("{HELD_CALLS} {class} calls are held already"))
        })
    }
}
