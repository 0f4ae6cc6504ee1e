//! A lock that goes to the most urgent of those who wait.

use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{DeviceError, JobToken, QueueOrder};

/// How soon a waiter notices that it is cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(20);

/// Locks state that a panicking holder cannot leave half-changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(crate) struct Leased<T> {
    queue: Mutex<Queue>,
    changed: Condvar,
    value: Mutex<T>,
}

#[derive(Default)]
struct Queue {
    held: bool,
    waiting: Vec<QueueOrder>,
}

pub(crate) struct Lease<'a, T> {
    owner: &'a Leased<T>,
    value: MutexGuard<'a, T>,
}

impl<T> Leased<T> {
    #[cfg(feature = "cuda")]
    pub fn new(value: T) -> Self {
        Self {
            queue: Mutex::default(),
            changed: Condvar::new(),
            value: Mutex::new(value),
        }
    }

    /// Waits until no one holds the lease or waits for it.
    #[cfg(feature = "cuda")]
    pub fn wait_until_free(&self, token: &JobToken) -> Result<(), DeviceError> {
        let mut queue = lock(&self.queue);
        while token.check().is_ok() && (queue.held || !queue.waiting.is_empty()) {
            let woken = self.changed.wait_timeout(queue, CANCEL_CHECK);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        token.check()
    }

    pub fn lease(&self, token: &JobToken) -> Result<Lease<'_, T>, DeviceError> {
        let rank = token.queue_order();
        let mut queue = lock(&self.queue);
        queue.waiting.push(rank);
        while token.check().is_ok()
            && (queue.held || queue.waiting.iter().any(|&other| other < rank))
        {
            let woken = self.changed.wait_timeout(queue, CANCEL_CHECK);
            queue = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        if let Some(position) = queue.waiting.iter().position(|&other| other == rank) {
            queue.waiting.swap_remove(position);
        }
        token.check()?;
        queue.held = true;
        drop(queue);
        Ok(Lease {
            owner: self,
            value: lock(&self.value),
        })
    }
}

impl<T> Drop for Lease<'_, T> {
    fn drop(&mut self) {
        lock(&self.owner.queue).held = false;
        self.owner.changed.notify_all();
    }
}

impl<T> Deref for Lease<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Lease<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_are_served_by_priority_then_arrival_unless_cancelled() {
        use crate::Priority::*;
        let served = Leased::<Vec<usize>>::default();
        let tokens = [Low, Normal, High, Normal, Critical, High].map(JobToken::new);
        std::thread::scope(|scope| {
            let first = served.lease(&JobToken::default()).unwrap();
            let served = &served;
            let waiters = tokens.iter().enumerate().rev();
            let mut waiters: Vec<_> = waiters
                .map(|(i, token)| {
                    scope.spawn(move || served.lease(token).map(|mut list| list.push(i)))
                })
                .collect();
            while lock(&served.queue).waiting.len() < tokens.len() {
                std::thread::yield_now();
            }
            tokens[5].cancel();
            let cancelled = waiters.remove(0).join().unwrap();
            assert!(matches!(cancelled, Err(DeviceError::Cancelled)));
            drop(first);
        });
        assert_eq!(*lock(&served.value), [4, 2, 1, 3, 0]);
    }
}
