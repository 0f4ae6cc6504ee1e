//! Bounds the bytes of requests, from their first byte until their jobs end.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use tokio::sync::Notify;
use tonic::Status;

use super::class::Class;
use crate::settings::Limits;

/// WinningPoSt's limit, which holds hundreds of real requests.
const WINNING_BYTES: u64 = 64 << 20;
/// How long a request that does not fit waits for slow uploads to be cut off.
const SHORTAGE_WAIT: Duration = Duration::from_millis(50);

pub struct RequestBudget([Arc<ClassBudget>; 3]);

struct ClassBudget {
    class: Class,
    limit: u64,
    used: AtomicU64,
    shortage: Notify,
}

/// One request's bytes. They are returned to the budget when it is dropped.
pub struct Reservation {
    budget: Arc<ClassBudget>,
    bytes: u64,
}

impl RequestBudget {
    pub fn new(limits: &Limits) -> Self {
        Self(Class::ALL.map(|class| {
            Arc::new(ClassBudget {
                class,
                limit: match class {
                    Class::Sealing | Class::Window => limits.queued_bytes,
                    Class::Winning => WINNING_BYTES,
                },
                used: AtomicU64::new(0),
                shortage: Notify::new(),
            })
        }))
    }

    pub fn used(&self) -> u64 {
        self.0
            .iter()
            .map(|budget| budget.used.load(Ordering::Relaxed))
            .sum()
    }

    /// Refuses a request that would not fit now. The reservation is empty until the bytes
    /// arrive, so that merely announcing a large request costs others nothing.
    pub async fn reserve(&self, class: Class, announced: usize) -> Result<Reservation, Status> {
        let budget = self.0[class as usize].clone();
        let announced = announced as u64;
        budget
            .ensure(announced, || {
                budget.used.load(Ordering::Relaxed) + announced <= budget.limit
            })
            .await?;
        Ok(Reservation { budget, bytes: 0 })
    }
}

impl ClassBudget {
    /// If `attempt` fails, this tells slow uploads to give up their bytes and tries once more.
    async fn ensure(&self, wanted: u64, attempt: impl Fn() -> bool) -> Result<(), Status> {
        if attempt() {
            return Ok(());
        }
        self.shortage.notify_waiters();
        tokio::time::sleep(SHORTAGE_WAIT).await;
        attempt().then_some(()).ok_or_else(|| {
            let [wanted, used, limit] =
                [wanted, self.used.load(Ordering::Relaxed), self.limit].map(ByteSize);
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
        let bytes = bytes as u64;
        let more = |used| Some(used + bytes).filter(|&used| used <= budget.limit);
        budget
            .ensure(bytes, || {
                budget
                    .used
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, more)
                    .is_ok()
            })
            .await?;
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
    }
}
