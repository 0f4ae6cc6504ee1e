//! A semaphore that serves the most urgent waiter first, and keeps room for the urgent.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cuzk_gpu::{JobToken, QueueOrder};
use tokio::sync::oneshot;

use super::lock;
use crate::{DeviceError, Error};

/// A turn's rank, then the order in which one job's requests came.
type Place = (QueueOrder, u64);

#[derive(Clone)]
pub(crate) struct Gate {
    name: &'static str,
    /// For each priority, how much may be taken in all when it is served.
    limits: [usize; 4],
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    taken: usize,
    requests: u64,
    waiting: BTreeMap<Place, (usize, oneshot::Sender<Permit>)>,
}

/// Gives its amount back when dropped.
pub(crate) struct Permit(Gate, usize);

/// Leaves the queue when a waiting future is dropped, lest it hold up those behind it.
struct Waiting<'a>(&'a Gate, Place);

impl Gate {
    pub fn new(name: &'static str, limits: [usize; 4]) -> Self {
        let state = Arc::default();
        Self {
            name,
            limits,
            state,
        }
    }

    pub fn taken(&self) -> usize {
        lock(&self.state).taken
    }

    /// Waits for `amount`. No one overtakes a waiter of the same or a higher priority, so a large
    /// amount is not starved by small ones. An amount that could never be had is refused at once.
    pub async fn take(&self, amount: usize, token: &JobToken) -> Result<Permit, Error> {
        self.check_possible(amount, token)?;
        let (sender, receiver) = oneshot::channel();
        let _waiting = {
            let mut state = lock(&self.state);
            state.requests += 1;
            let place = (token.queue_order(), state.requests);
            state.waiting.insert(place, (amount, sender));
            Waiting(self, place)
        };
        self.serve();
        receiver
            .await
            .map_err(|error| Error::Aborted(error.to_string()))
    }

    pub fn check_possible(&self, needed: usize, token: &JobToken) -> Result<(), Error> {
        let total = self.limits[token.priority() as usize];
        if needed <= total {
            return Ok(());
        }
        Err(Error::Device(DeviceError::OutOfMemory {
            memory: self.name,
            needed,
            free: total.saturating_sub(self.taken()),
            total,
        }))
    }

    fn serve(&self) {
        let mut served = Vec::new();
        {
            let State { taken, waiting, .. } = &mut *lock(&self.state);
            while let Some(first) = waiting.first_entry() {
                let ((Reverse(priority), _), _) = *first.key();
                if *taken + first.get().0 > self.limits[priority as usize] {
                    break;
                }
                *taken += first.get().0;
                served.push(first.remove());
            }
        }
        // Outside the lock: a permit whose waiter has just gone is dropped here.
        for (amount, sender) in served {
            let _ = sender.send(Permit(self.clone(), amount));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.0.state).taken -= self.1;
        self.0.serve();
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).waiting.remove(&self.1);
        self.0.serve();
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
        let gate = Gate::new("room", [10, 10, 10, 12]);
        let tokens = [Low, Normal, Normal, High, Critical].map(JobToken::new);
        let take = |token: usize, amount| Box::pin(gate.take(amount, &tokens[token]));
        let holder = poll(&mut take(0, 9)).unwrap();
        let (mut large, mut small, mut high) = (take(1, 8), take(2, 1), take(3, 5));
        assert!(poll(&mut large).is_none());
        assert!(poll(&mut small).is_none(), "it fits, but came later");
        assert!(poll(&mut high).is_none());
        assert!(poll(&mut take(4, 3)).is_some(), "the reserve");

        drop(holder);
        let _high = poll(&mut high).unwrap();
        assert!(poll(&mut large).is_none() && poll(&mut small).is_none());
        drop(large);
        let _small = poll(&mut small).unwrap();
        assert_eq!(gate.taken(), 6);
        let never = gate.check_possible(11, &tokens[3]).unwrap_err().to_string();
        assert_eq!(never, "11 B of room are needed, but 4 B of 10 B are free");
    }
}
