//! A job's place in every queue, and the CPU pools that honour it.

use std::cmp::Reverse;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::DeviceError;

/// How urgent a job is. Equal priorities are served in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Priority {
    /// Background work.
    Low,
    /// The default, also for PoRep and SnapDeals.
    #[default]
    Normal,
    /// The default for WindowPoSt.
    High,
    /// The default for WinningPoSt. A small proof of this priority runs beside whatever has the
    /// device, in memory that is kept for it.
    Critical,
}

/// The lower is served first.
pub type QueueOrder = (Reverse<Priority>, u64);

/// A job's priority and arrival. Clones share whether it is cancelled.
#[derive(Clone, Debug)]
pub struct JobToken {
    priority: Priority,
    number: u64,
    cancelled: Arc<AtomicBool>,
}

impl JobToken {
    /// A turn after all earlier ones of its priority.
    pub fn new(priority: Priority) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            priority,
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            cancelled: Arc::default(),
        }
    }

    /// The job's priority.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// A number that no other job of this process has.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Sorts turns in the order in which they are served.
    pub fn queue_order(&self) -> QueueOrder {
        (Reverse(self.priority), self.number)
    }

    /// Makes the job's work stop at its next check.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Fails once the job is cancelled.
    pub fn check(&self) -> Result<(), DeviceError> {
        match self.cancelled.load(Ordering::Relaxed) {
            true => Err(DeviceError::Cancelled),
            false => Ok(()),
        }
    }

    /// Runs parallel work on this priority's own pool, so that it queues behind no less urgent
    /// work, and the kernel prefers it.
    ///
    /// `work` must not wait for a lease: its thread might hold that very lease, further up.
    pub fn compute<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        static POOLS: [OnceLock<Option<ThreadPool>>; 4] = [const { OnceLock::new() }; 4];
        let priority = self.priority;
        // Three steps of niceness halve a thread's share. On Linux it is a thread's own.
        let niceness = 3 * (Priority::Critical as i32 - priority as i32);
        let pool = POOLS[priority as usize].get_or_init(|| {
            ThreadPoolBuilder::new()
                .thread_name(move |index| format!("cuzk-{priority:?}-{index}").to_lowercase())
                .start_handler(move |_| _ = rustix::process::nice(niceness))
                .build()
                .ok()
        });
        match pool {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

impl Default for JobToken {
    fn default() -> Self {
        Self::new(Priority::default())
    }
}
