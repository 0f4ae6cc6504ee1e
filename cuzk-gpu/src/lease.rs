//! A lock that goes to the most urgent of those who wait.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{DeviceError, JobToken, QueueOrder};

/// How soon a waiter notices that it is cancelled.
const CANCEL_CHECK: Duration = Duration::from_millis(20);

/// A value that one caller at a time has the use of.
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
        let mut queue = self.queue.lock();
        while token.check().is_ok() && (queue.held || !queue.waiting.is_empty()) {
            self.changed.wait_for(&mut queue, CANCEL_CHECK);
        }
        token.check()
    }

    /// Waits until the lease is free and no more urgent job waits for it, or until the job is
    /// cancelled or preempted.
    pub fn lease(&self, token: &JobToken) -> Result<Lease<'_, T>, DeviceError> {
        let order = token.queue_order();
        let mut queue = self.queue.lock();
        queue.waiting.push(order);
        let outcome = loop {
            let outcome = token.check_may_start();
            let is_next = !queue.held && queue.waiting.iter().all(|&other| other >= order);
            if outcome.is_err() || is_next {
                break outcome;
            }
            self.changed.wait_for(&mut queue, CANCEL_CHECK);
        };
        if let Some(position) = queue.waiting.iter().position(|&other| other == order) {
            queue.waiting.swap_remove(position);
        }
        outcome?;
        queue.held = true;
        drop(queue);
        Ok(Lease {
            owner: self,
            value: self.value.lock(),
        })
    }
}

impl<T> Drop for Lease<'_, T> {
    fn drop(&mut self) {
        self.owner.queue.lock().held = false;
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
            while served.queue.lock().waiting.len() < tokens.len() {
                std::thread::yield_now();
            }
            tokens[5].cancel();
            let cancelled = waiters.remove(0).join().unwrap();
            assert!(matches!(cancelled, Err(DeviceError::Cancelled)));
            drop(first);
        });
        assert_eq!(*served.value.lock(), [4, 2, 1, 3, 0]);
    }
}
