//! Queues with limits of their own, for servers.

use std::fmt;
use std::future::Future;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::Arc;

use cuzk_filecoin::Request;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::priorities::job_token;
use super::prove::{prove_request, FilecoinProof};
use crate::job::admission::JobCounter;
use crate::job::record::JobRecord;
use crate::job::{Job, Scheduler};
use crate::{Engine, Error, JobStatus, Label};

/// Admits requests to an engine under a limit of its own, in place of
/// [`Config::queue_limit`](crate::Config::queue_limit).
///
/// A server can keep one queue for each class of request, so that a flood of one class does not shut
/// out the others. The jobs of all queues are scheduled together, by priority.
pub struct JobQueue {
    scheduler: Arc<Scheduler>,
    limit: AtomicUsize,
    jobs: JobCounter,
}

/// Counts a job towards the limit of its [`JobQueue`] until it is dropped.
#[must_use = "the queue counts the job only while this exists"]
pub struct QueueSlot {
    _counted: TaskTrackerToken,
    record: Arc<JobRecord>,
}

impl QueueSlot {
    /// What the job is doing or, once it has ended, where its time has gone.
    pub fn status(&self) -> JobStatus {
        self.record.status()
    }
}

impl fmt::Debug for QueueSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueueSlot").field(&self.status()).finish()
    }
}

impl JobQueue {
    /// A queue in which at most `limit` jobs wait or run.
    pub fn new(engine: &Engine, limit: usize) -> Self {
        Self {
            scheduler: engine.scheduler.clone(),
            limit: limit.into(),
            jobs: JobCounter::default(),
        }
    }

    /// Changes the limit for later requests. Jobs that are admitted go on, and still count.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Ordering::Relaxed);
    }

    /// Admits a request at once, or refuses it with [`Error::QueueFull`] or [`Error::ShuttingDown`].
    ///
    /// The future does what [`Engine::prove_filecoin`] does. The slot is separate from it so that a
    /// server can free it in the same step in which it reports the job as finished or cancelled.
    pub fn submit(
        &self,
        request: Request,
    ) -> Result<
        (
            QueueSlot,
            impl Future<Output = Result<FilecoinProof, Error>> + Send + 'static,
        ),
        Error,
    > {
        self.submit_labelled(request, None)
    }

    /// The same for a job that carries a label.
    pub fn submit_labelled(
        &self,
        request: Request,
        label: Option<Label>,
    ) -> Result<
        (
            QueueSlot,
            impl Future<Output = Result<FilecoinProof, Error>> + Send + 'static,
        ),
        Error,
    > {
        let _counted = self.jobs.enter(self.limit.load(Ordering::Relaxed))?;
        let job = Job::start(&self.scheduler, job_token(&request), label, None)?;
        let record = job.record.clone();
        let slot = QueueSlot { _counted, record };
        Ok((slot, async move { prove_request(&job, request).await }))
    }

    /// Refuses new requests from this call on. The future ends when every slot has been dropped.
    pub fn close(&self) -> impl Future<Output = ()> + Send + 'static {
        self.jobs.close()
    }
}

impl fmt::Debug for JobQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobQueue")
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use cuzk_filecoin::Kind;
    use futures_util::FutureExt;

    use super::*;
    use crate::{Config, DeviceChoice};

    #[tokio::test]
    async fn each_queue_has_its_own_limit_and_drain() {
        let config = Config::default().device(DeviceChoice::Cpu).queue_limit(1);
        let engine = Engine::new(config).unwrap();
        let empty = || Request::new(Kind::PoRep, 8);
        let queue = JobQueue::new(&engine, 2);
        let other = JobQueue::new(&engine, 1);

        let (first_slot, first_proof) = queue.submit(empty()).unwrap();
        let second = queue.submit(empty()).unwrap();
        let refusal = queue.submit(empty()).err();
        assert!(matches!(refusal, Some(Error::QueueFull { limit: 2 })));
        assert_eq!(engine.status().jobs, 2);
        // The other queue and the default one still admit. The request then fails its check.
        let checked = other.submit(empty()).unwrap().1.await;
        assert!(matches!(checked, Err(Error::Request(_))));
        let checked = engine.prove_filecoin(empty()).await;
        assert!(matches!(checked, Err(Error::Request(_))));

        queue.set_limit(3);
        drop(queue.submit(empty()).unwrap());
        queue.set_limit(1);
        drop(first_slot);
        let refusal = queue.submit(empty()).err();
        assert!(matches!(refusal, Some(Error::QueueFull { limit: 1 })));
        queue.set_limit(2);
        let third = queue.submit(empty()).unwrap();
        let mut drained = Box::pin(queue.close());
        drop(second);
        assert!(matches!(
            queue.submit(empty()).err(),
            Some(Error::ShuttingDown)
        ));
        assert!(drained.as_mut().now_or_never().is_none());
        drop(third);
        drained.await;

        drop(first_proof);
        engine.shutdown().await;
        assert!(matches!(
            other.submit(empty()).err(),
            Some(Error::ShuttingDown)
        ));
    }
}
