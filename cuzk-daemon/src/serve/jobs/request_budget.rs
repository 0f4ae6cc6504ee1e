//! Bounds the bytes of requests, from their first byte until their jobs end, and the threads that
//! decode them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk_client::AtFault;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tonic::Status;

use super::class::Class;
use crate::config::Limits;

/// WinningPoSt's limit, which holds hundreds of real requests.
const WINNING_BYTES: u64 = 64 << 20;
/// How long a request that does not fit waits for slow uploads to be cut off.
const SHORTAGE_WAIT: Duration = Duration::from_millis(50);

/// The most uploads that give way to others at once. Each holds a window of bytes that is not charged.
pub const PAUSED_UPLOADS: usize = 128;
/// The requests of one class that are decoded at once. It leaves processor time to the other classes,
/// and bounds the memory that decoding takes beside the budget.
const DECODERS: usize = 2;

pub struct RequestBudget {
    classes: [Arc<ClassBudget>; 3],
    paused_uploads: Semaphore,
}

struct ClassBudget {
    class: Class,
    limit: AtomicU64,
    used: AtomicU64,
    /// The part of `used` that has been promised to uploads, and has not arrived yet.
    promised: AtomicU64,
    shortage: Notify,
    decoders: Arc<Semaphore>,
}

/// One request's bytes. They are returned to the budget when it is dropped.
pub struct Reservation {
    budget: Arc<ClassBudget>,
    bytes: u64,
    /// The part of them that has not arrived yet.
    promised: u64,
}

impl RequestBudget {
    pub fn new(limits: &Limits) -> Self {
        let budget = Self {
            classes: Class::ALL.map(|class| {
                Arc::new(ClassBudget {
                    class,
                    limit: AtomicU64::new(WINNING_BYTES),
                    used: AtomicU64::new(0),
                    promised: AtomicU64::new(0),
                    shortage: Notify::new(),
                    decoders: Arc::new(Semaphore::new(DECODERS)),
                })
            }),
            paused_uploads: Semaphore::new(PAUSED_UPLOADS),
        };
        budget.set_limits(limits);
        budget
    }

    /// Requests that hold more than a new limit allows keep it.
    pub fn set_limits(&self, limits: &Limits) {
        for class in [Class::Sealing, Class::Window] {
            let limit = &self.classes[class as usize].limit;
            limit.store(limits.queued_bytes, Ordering::Relaxed);
        }
    }

    /// The permit for an upload to give way to others, unless too many do.
    pub fn try_pause(&self) -> Option<impl Send + '_> {
        self.paused_uploads.try_acquire().ok()
    }

    /// Waits for the permit to decode a request. It is `None` only if the semaphore were closed.
    pub async fn decoder(&self, class: Class) -> Option<OwnedSemaphorePermit> {
        let decoders = self.classes[class as usize].decoders.clone();
        decoders.acquire_owned().await.ok()
    }

    /// The bytes that have arrived.
    pub fn used(&self) -> u64 {
        let arrived = |budget: &Arc<ClassBudget>| {
            let used = budget.used.load(Ordering::Relaxed);
            used.saturating_sub(budget.promised.load(Ordering::Relaxed))
        };
        self.classes.iter().map(arrived).sum()
    }

    /// Refuses a request that would not fit even alone.
    pub fn check_possible(&self, class: Class, bytes: usize) -> Result<(), Status> {
        let [bytes, limit] = [bytes as u64, self.classes[class as usize].limit()].map(ByteSize);
        (bytes <= limit).then_some(()).ok_or_else(|| {
            AtFault::Request.mark(Status::resource_exhausted(format!(
                "no room for {bytes}: limits.queued_bytes is {limit}"
            )))
        })
    }

    /// Sets a request's bytes aside if they fit now, so that its upload cannot run out of room.
    pub fn promise(&self, class: Class, bytes: usize) -> Option<Reservation> {
        let budget = self.classes[class as usize].clone();
        let bytes = bytes as u64;
        budget.try_take(bytes).then(|| {
            budget.promised.fetch_add(bytes, Ordering::Relaxed);
            Reservation {
                budget,
                bytes,
                promised: bytes,
            }
        })
    }

    /// Cuts off the uploads of this class that are slow at this moment.
    pub fn displace_slow_uploads(&self, class: Class) {
        self.classes[class as usize].shortage.notify_waiters();
    }

    /// Refuses a request that would not fit now. The reservation is empty until the bytes
    /// arrive, so that merely announcing a large request costs others nothing.
    pub async fn reserve(&self, class: Class, announced: usize) -> Result<Reservation, Status> {
        self.check_possible(class, announced)?;
        let budget = self.classes[class as usize].clone();
        let announced = announced as u64;
        budget
            .ensure(announced, || {
                budget.used.load(Ordering::Relaxed) + announced <= budget.limit()
            })
            .await?;
        Ok(Reservation {
            budget,
            bytes: 0,
            promised: 0,
        })
    }
}

impl ClassBudget {
    fn limit(&self) -> u64 {
        self.limit.load(Ordering::Relaxed)
    }

    fn try_take(&self, bytes: u64) -> bool {
        let more = |used| Some(used + bytes).filter(|&used| used <= self.limit());
        (self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, more))
        .is_ok()
    }

    /// If `attempt` fails, this tells slow uploads to give up their bytes and tries once more.
    async fn ensure(&self, wanted: u64, attempt: impl Fn() -> bool) -> Result<(), Status> {
        if attempt() {
            return Ok(());
        }
        self.shortage.notify_waiters();
        tokio::time::sleep(SHORTAGE_WAIT).await;
        attempt().then_some(()).ok_or_else(|| {
            let [wanted, used, limit] =
                [wanted, self.used.load(Ordering::Relaxed), self.limit()].map(ByteSize);
            let class = self.class.name();
            Status::resource_exhausted(format!(
                "no room for {wanted} more: {class} requests take {used} of {limit}"
            ))
        })
    }
}

impl Reservation {
    pub async fn grow(&mut self, bytes: usize) -> Result<(), Status> {
        let budget = &self.budget;
        let foreseen = self.promised.min(bytes as u64);
        self.promised -= foreseen;
        budget.promised.fetch_sub(foreseen, Ordering::Relaxed);
        let bytes = bytes as u64 - foreseen;
        (budget.ensure(bytes, || bytes == 0 || budget.try_take(bytes))).await?;
        self.bytes += bytes;
        Ok(())
    }

    /// Completes when another request of this class does not fit.
    pub async fn shortage(&self) {
        self.budget.shortage.notified().await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Ordering::Relaxed);
        self.budget
            .promised
            .fetch_sub(self.promised, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    #[tokio::test(flavor = "current_thread")]
    async fn a_post_is_decoded_however_much_sealing_waits_for_that() {
        let budget = RequestBudget::new(&Settings::default().limits);
        let at_once = async |class| {
            let permit = tokio::time::timeout(Duration::ZERO, budget.decoder(class));
            permit.await.ok().flatten()
        };
        let mut busy = Vec::new();
        while let Some(permit) = at_once(Class::Sealing).await {
            busy.push(permit);
        }
        assert_eq!(busy.len(), DECODERS);
        assert!(at_once(Class::Window).await.is_some() && at_once(Class::Winning).await.is_some());
    }
}
