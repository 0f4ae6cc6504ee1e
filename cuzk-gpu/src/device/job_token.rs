//! A job's priority, its arrival order and its cancellation.

use std::cmp::Reverse;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use crate::{ComputePool, DeviceError, Priority};

/// The key by which every queue sorts jobs: the priority, the rank within it, and the arrival. The
/// lower one is served first.
pub type QueueOrder = (Reverse<Priority>, Reverse<Priority>, u64);

/// A job's priority and arrival order. Cancelling one clone cancels all.
#[derive(Clone)]
pub struct JobToken {
    priority: Priority,
    rank: Priority,
    number: u64,
    takes_turns: bool,
    cancelled: Arc<AtomicBool>,
    is_preempted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl JobToken {
    /// A token that is served after all earlier tokens of its priority.
    pub fn new(priority: Priority) -> Self {
        Self::ranked(priority, priority)
    }

    /// Like [`Self::new`], with a rank that orders the jobs of one priority. Reserves and CPU pools
    /// follow the priority alone.
    pub fn ranked(priority: Priority, rank: Priority) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self {
            priority,
            rank,
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            takes_turns: false,
            cancelled: Arc::default(),
            is_preempted: None,
        }
    }

    /// A token for long background work that must end however busy the device is. It has the lowest
    /// priority, but gets a device's lease in turns with normal jobs.
    pub fn taking_turns() -> Self {
        Self {
            takes_turns: true,
            ..Self::new(Priority::Low)
        }
    }

    /// Whether it was made by [`Self::taking_turns`].
    pub(crate) fn takes_turns(&self) -> bool {
        self.takes_turns
    }

    /// A clone that is refused a device's lease while `is_preempted` holds.
    /// Work that has the lease already goes on.
    pub fn preemptible(&self, is_preempted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_preempted: Some(Arc::new(is_preempted)),
            ..self.clone()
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

    /// The job's position in every queue.
    pub fn queue_order(&self) -> QueueOrder {
        (Reverse(self.priority), Reverse(self.rank), self.number)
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

    /// Fails once the job is cancelled, and while it is preempted.
    pub fn check_may_start(&self) -> Result<(), DeviceError> {
        self.check()?;
        match &self.is_preempted {
            Some(is_preempted) if is_preempted() => Err(DeviceError::Preempted),
            _ => Ok(()),
        }
    }

    /// Runs parallel work on this priority's own pool, so that it never queues behind less urgent
    /// work and the operating system prefers it to such work.
    ///
    /// `work` must not wait for a device's lease. Because of work stealing, a caller further up the
    /// same thread's stack might hold that lease.
    pub fn compute<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        static POOLS: [OnceLock<ComputePool>; 4] = [const { OnceLock::new() }; 4];
        let pool = POOLS[self.priority as usize].get_or_init(|| ComputePool::new(self.priority));
        pool.compute(work)
    }
}

impl fmt::Debug for JobToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobToken")
            .field("priority", &self.priority)
            .field("rank", &self.rank)
            .field("number", &self.number)
            .finish_non_exhaustive()
    }
}

impl Default for JobToken {
    fn default() -> Self {
        Self::new(Priority::default())
    }
}
