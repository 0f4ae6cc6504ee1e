//! Bounds the bytes of requests, from their first byte until their jobs end.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::Arc;
use std::time::Duration;

use bytesize::ByteSize;
use cuzk_core::filecoin::Kind;
use tokio::sync::Notify;
use tonic::Status;

use crate::settings::Limits;

/// Hundreds of real requests.
const WINNING_BYTES: u64 = 64 << 20;
/// How long slow senders get to make room.
const EVICTION: Duration = Duration::from_millis(50);

/// Each has limits of its own, so that no flood of the first keeps out the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Sealing,
    Window,
    Winning,
}

impl Class {
    pub fn of(kind: Option<Kind>) -> Self {
        match kind {
            Some(Kind::WindowPoSt) => Self::Window,
            Some(Kind::WinningPoSt) => Self::Winning,
            _ => Self::Sealing,
        }
    }

    pub fn name(self) -> &'static str {
        ["PoRep and SnapDeals", "WindowPoSt", "WinningPoSt"][self as usize]
    }
}

pub struct Room([Arc<Pool>; 3]);

struct Pool {
    class: Class,
    limit: u64,
    used: AtomicU64,
    shortage: Notify,
}

/// One request's bytes. They return when it is dropped.
pub struct Ticket {
    pool: Arc<Pool>,
    bytes: u64,
}

impl Room {
    pub fn new(limits: &Limits) -> Self {
        let pool = |(class, limit)| {
            let (used, shortage) = Default::default();
            Arc::new(Pool {
                class,
                limit,
                used,
                shortage,
            })
        };
        let bytes = limits.queued_bytes;
        Self(
            [
                (Class::Sealing, bytes),
                (Class::Window, bytes),
                (Class::Winning, WINNING_BYTES),
            ]
            .map(pool),
        )
    }

    pub fn used(&self) -> u64 {
        self.0
            .iter()
            .map(|pool| pool.used.load(Ordering::Relaxed))
            .sum()
    }

    /// Refuses a request that would not fit now. It holds nothing until its bytes arrive, so that
    /// announcing a large one costs others nothing.
    pub async fn ticket(&self, class: Class, announced: usize) -> Result<Ticket, Status> {
        let (pool, announced) = (self.0[class as usize].clone(), announced as u64);
        pool.ensure(announced, || {
            pool.used.load(Ordering::Relaxed) + announced <= pool.limit
        })
        .await?;
        Ok(Ticket { pool, bytes: 0 })
    }
}

impl Pool {
    async fn ensure(&self, wanted: u64, attempt: impl Fn() -> bool) -> Result<(), Status> {
        if attempt() {
            return Ok(());
        }
        self.shortage.notify_waiters();
        tokio::time::sleep(EVICTION).await;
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

impl Ticket {
    pub async fn grow(&mut self, bytes: usize) -> Result<(), Status> {
        let (pool, bytes) = (&self.pool, bytes as u64);
        let more = |used| Some(used + bytes).filter(|&used| used <= pool.limit);
        pool.ensure(bytes, || {
            pool.used
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, more)
                .is_ok()
        })
        .await?;
        self.bytes += bytes;
        Ok(())
    }

    /// Ends when another request finds no room.
    pub async fn shortage(&self) {
        self.pool.shortage.notified().await;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.pool.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
