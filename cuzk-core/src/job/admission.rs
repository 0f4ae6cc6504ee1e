//! Counts the jobs that wait or run, and refuses those beyond a limit. Nothing else does.

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::TaskTracker;

use super::record::JobRecord;
use crate::{Error, JobStatus, Priority};

/// A count of jobs that can be closed to new ones. The lock makes checking and counting one step.
#[derive(Default)]
pub(crate) struct JobCounter(Mutex<TaskTracker>);

impl JobCounter {
    /// Counts one more job until the token is dropped, unless `limit` jobs are counted already.
    pub fn enter(&self, limit: usize) -> Result<TaskTrackerToken, Error> {
        let jobs = self.0.lock();
        if jobs.is_closed() {
            return Err(Error::ShuttingDown);
        }
        if jobs.len() >= limit {
            return Err(Error::QueueFull { limit });
        }
        Ok(jobs.token())
    }

    /// Refuses new jobs at once. The future ends when no job is counted any more.
    pub fn close(&self) -> impl Future<Output = ()> + Send + 'static {
        let jobs = self.0.lock();
        jobs.close();
        let jobs = jobs.clone();
        async move { jobs.wait().await }
    }
}

/// An engine's admission control.
///
/// Each job belongs to one queue, which bounds it: the default queue, whose limit is
/// [`Config::queue_limit`](crate::Config::queue_limit), or one that the caller made.
pub(crate) struct Admission {
    queue_limit: usize,
    default_queue: JobCounter,
    /// The jobs of every queue, each for as long as any of its work runs.
    all_jobs: JobCounter,
    /// Their records, by their numbers.
    pub records: Mutex<BTreeMap<u64, Arc<JobRecord>>>,
}

impl Admission {
    pub fn new(queue_limit: usize) -> Self {
        Self {
            queue_limit,
            default_queue: JobCounter::default(),
            all_jobs: JobCounter::default(),
            records: Mutex::default(),
        }
    }

    /// Counts a job in the default queue. The last eighth of that queue is reserved for critical
    /// jobs, and the eighth before it for high and critical ones.
    pub fn enter_default_queue(&self, priority: Priority) -> Result<TaskTrackerToken, Error> {
        let reserved_eighths = match priority {
            Priority::Critical => 0,
            Priority::High => 1,
            Priority::Normal | Priority::Low => 2,
        };
        let limit = self.queue_limit - self.queue_limit / 8 * reserved_eighths;
        self.default_queue.enter(limit)
    }

    /// Counts a job that its queue has accepted, unless the engine is shutting down.
    pub fn enter_engine(&self) -> Result<TaskTrackerToken, Error> {
        self.all_jobs.enter(usize::MAX)
    }

    /// The jobs that wait or run, oldest first.
    pub fn running(&self) -> Vec<JobStatus> {
        self.records
            .lock()
            .values()
            .map(|record| record.status())
            .collect()
    }

    /// Refuses new jobs, and waits until no work of an earlier one is left.
    pub async fn drain(&self) {
        let default_queue = self.default_queue.close();
        let all_jobs = self.all_jobs.close();
        default_queue.await;
        all_jobs.await;
    }
}
