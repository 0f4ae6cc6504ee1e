//! A lock that goes to the most urgent of those who wait.

use std::cmp::Reverse;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{DeviceError, JobToken, Priority, QueueOrder};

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
    /// Whether the last lease went to work that takes turns with normal jobs.
    has_had_turn: bool,
    waiting: Vec<Waiter>,
}

#[derive(Clone, Copy, PartialEq)]
struct Waiter {
    order: QueueOrder,
    takes_turns: bool,
}

impl Queue {
    /// Work that takes turns goes before all normal jobs, unless it has just had the lease.
    fn position(&self, waiter: Waiter) -> QueueOrder {
        match waiter.takes_turns && !self.has_had_turn {
            true => (Reverse(Priority::Normal), Reverse(Priority::Critical), 0),
            false => waiter.order,
        }
    }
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
        let own = Waiter {
            order: token.queue_order(),
            takes_turns: token.takes_turns(),
        };
        let mut queue = self.queue.lock();
        queue.waiting.push(own);
        let outcome = loop {
            let outcome = token.check_may_start();
            let mut positions = queue.waiting.iter().map(|&other| queue.position(other));
            let is_next = !queue.held && positions.all(|other| other >= queue.position(own));
            if outcome.is_err() || is_next {
                break outcome;
            }
            self.changed.wait_for(&mut queue, CANCEL_CHECK);
        };
        if let Some(position) = queue.waiting.iter().position(|&other| other == own) {
            queue.waiting.swap_remove(position);
        }
        outcome?;
        queue.held = true;
        queue.has_had_turn = own.takes_turns;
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

    #[test]
    fn background_work_alternates_with_normal_jobs_and_never_goes_before_a_post() {
        use crate::Priority::*;
        let served = Leased::<Vec<Priority>>::default();
        let mut tokens = vec![JobToken::taking_turns(); 3];
        tokens.extend([Normal, Normal, Normal, Normal, High].map(JobToken::new));
        std::thread::scope(|scope| {
            let first = served.lease(&JobToken::default()).unwrap();
            for token in &tokens {
                scope.spawn(|| served.lease(token).unwrap().push(token.priority()));
            }
            while served.queue.lock().waiting.len() < tokens.len() {
                std::thread::yield_now();
            }
            drop(first);
        });
        let expected = [High, Low, Normal, Low, Normal, Low, Normal, Normal];
        assert_eq!(*served.value.lock(), expected);
    }
}
