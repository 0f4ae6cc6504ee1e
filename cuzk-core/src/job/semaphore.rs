//! A counting semaphore that serves the most urgent waiter first, and can reserve capacity for
//! urgent jobs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use cuzk_gpu::{JobToken, QueueOrder};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{DeviceError, Error, Priority};

/// Waiters are sorted by their job's queue order, and one job's waiters by their arrival.
type QueuePosition = (QueueOrder, u64);

/// Clones share their capacity.
#[derive(Clone)]
pub(crate) struct PrioritySemaphore {
    /// What is counted, as an error message names it.
    name: &'static str,
    ledger: Arc<Mutex<Ledger>>,
}

#[derive(Default)]
struct Ledger {
    /// For each priority, the most that may be in use after a waiter of that priority is served.
    limits: [usize; 4],
    used: usize,
    arrivals: u64,
    waiters: BTreeMap<QueuePosition, Waiter>,
}

struct Waiter {
    amount: usize,
    sender: oneshot::Sender<Permit>,
}

/// Returns its amount to the semaphore when it is dropped.
pub(crate) struct Permit {
    semaphore: PrioritySemaphore,
    amount: usize,
}

impl PrioritySemaphore {
    pub fn new(name: &'static str, limits: [usize; 4]) -> Self {
        let ledger = Ledger {
            limits,
            ..Ledger::default()
        };
        Self {
            name,
            ledger: Arc::new(Mutex::new(ledger)),
        }
    }

    /// Raises those limits that are below these.
    pub fn grow_to(&self, limits: [usize; 4]) {
        for (old, new) in self.ledger.lock().limits.iter_mut().zip(limits) {
            *old = new.max(*old);
        }
        self.serve_waiters();
    }

    /// The sum of all permits.
    pub fn used(&self) -> usize {
        self.ledger.lock().used
    }

    /// The priority of the waiter that is served next.
    pub fn most_urgent_waiter(&self) -> Option<Priority> {
        let ledger = self.ledger.lock();
        let ((Reverse(priority), ..), _) = ledger.waiters.keys().next()?;
        Some(*priority)
    }

    /// Waits for `amount`. No one overtakes a waiter of the same or a higher priority, so a large
    /// amount is not starved by small ones. An amount that can never fit is refused at once.
    pub async fn acquire(&self, amount: usize, token: &JobToken) -> Result<Permit, Error> {
        self.check_possible(amount, token)?;
        let (sender, receiver) = oneshot::channel();
        let position = {
            let mut ledger = self.ledger.lock();
            ledger.arrivals += 1;
            let position = (token.queue_order(), ledger.arrivals);
            ledger.waiters.insert(position, Waiter { amount, sender });
            position
        };
        // If this future is dropped, it must leave the queue so as not to hold up those behind it.
        scopeguard::defer! {
            self.ledger.lock().waiters.remove(&position);
            self.serve_waiters();
        }
        self.serve_waiters();
        receiver
            .await
            .map_err(|error| Error::Aborted(error.to_string()))
    }

    /// Fails if `needed` exceeds the limit for the job's priority, so that waiting cannot help.
    pub fn check_possible(&self, needed: usize, token: &JobToken) -> Result<(), Error> {
        let total = self.ledger.lock().limits[token.priority() as usize];
        if needed <= total {
            return Ok(());
        }
        Err(Error::Device(DeviceError::OutOfMemory {
            memory: self.name,
            needed,
            free: total.saturating_sub(self.used()),
            total,
        }))
    }

    /// Hands out permits from the front of the queue for as long as they fit.
    fn serve_waiters(&self) {
        let mut served = Vec::new();
        {
            let Ledger {
                limits,
                used,
                waiters,
                ..
            } = &mut *self.ledger.lock();
            while let Some(first) = waiters.first_entry() {
                let ((Reverse(priority), ..), _) = *first.key();
                if *used + first.get().amount > limits[priority as usize] {
                    break;
                }
                *used += first.get().amount;
                served.push(first.remove());
            }
        }
        // The lock must be released by now: if a waiter has just gone, its permit is dropped here.
        for Waiter { amount, sender } in served {
            let semaphore = self.clone();
            let _ = sender.send(Permit { semaphore, amount });
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.ledger.lock().used -= self.amount;
        self.semaphore.serve_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::future::Future;
    use std::pin::Pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn poll(waiter: &mut Pin<Box<impl Future<Output = Result<Permit, Error>>>>) -> Option<Permit> {
        match waiter
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
        {
            Poll::Ready(permit) => Some(permit.unwrap()),
            Poll::Pending => None,
        }
    }

    #[test]
    fn order_reserve_and_cancellation() {
        use crate::Priority::*;
        let semaphore = PrioritySemaphore::new("memory", [10, 10, 10, 12]);
        let tokens = [Low, Normal, Normal, High, Critical].map(JobToken::new);
        let acquire = |token: usize, amount| Box::pin(semaphore.acquire(amount, &tokens[token]));
        let holder = poll(&mut acquire(0, 9)).unwrap();
        let mut large = acquire(1, 8);
        let mut small = acquire(2, 1);
        let mut high = acquire(3, 5);
        assert!(poll(&mut large).is_none());
        assert!(poll(&mut small).is_none(), "it fits, but came later");
        assert!(poll(&mut high).is_none());
        assert!(poll(&mut acquire(4, 3)).is_some(), "the reserve");

        drop(holder);
        let _high = poll(&mut high).unwrap();
        assert!(poll(&mut large).is_none() && poll(&mut small).is_none());
        drop(large);
        let _small = poll(&mut small).unwrap();
        assert_eq!(semaphore.used(), 6);
        let never = semaphore
            .check_possible(11, &tokens[3])
            .unwrap_err()
            .to_string();
        assert_eq!(never, "11 B of memory are needed, but 4 B of 10 B are free");
    }
}
