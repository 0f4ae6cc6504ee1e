//! One job of the daemon's table, and its result.

use std::collections::HashSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use cuzk_client::history::{Outcome, Record};
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::AwaitProofResponse;
use cuzk_client::AtFault;
use cuzk_core::{KeyForm, Priority, Timings};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::class::Class;
use crate::serve::report::monitor::JobInfo;

pub struct Job {
    pub info: Arc<JobInfo>,
    pub priority: Priority,
    /// The job's record in the history, as it was when the job was admitted.
    record: Record,
    /// When the call that submitted it began.
    received: Instant,
    /// Whether a call has been given the result.
    pub is_fetched: AtomicBool,
    /// The calls that await the job. It changes only under the table's lock.
    pub waiters: AtomicUsize,
    /// Whether the job goes on without waiters. It changes only under the table's lock.
    pub is_detached: AtomicBool,
    /// The hosts that have submitted it, with `None` for the Unix socket.
    pub hosts: Mutex<HashSet<Option<IpAddr>>>,
    /// The key that made the proof, and whose fault it is if there is none. Both are set before the result.
    pub key_form: OnceLock<KeyForm>,
    pub at_fault: OnceLock<Option<AtFault>>,
    pub result: watch::Sender<Option<AwaitProofResponse>>,
}

impl Job {
    pub fn new(info: Arc<JobInfo>, priority: Priority, record: Record, received: Instant) -> Self {
        Self {
            info,
            priority,
            record,
            received,
            is_fetched: AtomicBool::new(false),
            waiters: AtomicUsize::new(0),
            is_detached: AtomicBool::new(false),
            hosts: Mutex::default(),
            key_form: OnceLock::new(),
            at_fault: OnceLock::new(),
            result: watch::Sender::new(None),
        }
    }

    pub fn id(&self) -> &str {
        &self.info.label.id
    }

    pub fn class(&self) -> Class {
        Class::of(Some(self.info.label.kind))
    }

    pub fn has_ended(&self) -> bool {
        self.result.borrow().is_some()
    }

    /// Whether a client that polls has yet to learn of the job's proof or failure.
    pub fn is_unfetched(&self) -> bool {
        let is_cancelled = |result: &AwaitProofResponse| result.status() == JobStatus::Cancelled;
        let is_cancelled = self.result.borrow().as_ref().is_some_and(is_cancelled);
        self.is_detached.load(Relaxed) && !self.is_fetched.load(Relaxed) && !is_cancelled
    }

    /// The record of the job, which has ended with this response.
    pub fn record(&self, response: &AwaitProofResponse, missed_deadline: bool) -> Record {
        let total = self.received.elapsed();
        let waiting_ms = response.queue_wait_ms + response.srs_load_ms;
        Record {
            queue_wait_ms: response.queue_wait_ms,
            srs_load_ms: response.srs_load_ms,
            total_ms: (total.as_millis() as u64).max(1),
            proving_ms: Some(response.total_ms.saturating_sub(waiting_ms)),
            outcome: match response.status() {
                JobStatus::Completed => Outcome::Completed,
                JobStatus::Cancelled => Outcome::Cancelled,
                _ => Outcome::Failed,
            },
            late: missed_deadline || self.class().is_late_for_the_chain(total),
            cause: Some(response.error_message.clone()).filter(|cause| !cause.is_empty()),
            ..self.record.clone()
        }
    }

    pub async fn result(&self) -> AwaitProofResponse {
        let mut results = self.result.subscribe();
        let result = results.wait_for(Option::is_some).await;
        result
            .ok()
            .and_then(|result| result.clone())
            .unwrap_or_default()
    }

    pub fn response(&self, status: JobStatus, timings: Timings) -> AwaitProofResponse {
        let milliseconds = |time: Duration| time.as_millis() as u64;
        AwaitProofResponse {
            job_id: self.id().into(),
            status: status.into(),
            synthesis_ms: milliseconds(timings.check + timings.witness),
            gpu_compute_ms: milliseconds(timings.device.total()),
            total_ms: milliseconds(self.info.admitted.elapsed()),
            ..Default::default()
        }
    }

    pub fn error_response(&self, status: JobStatus, error_message: String) -> AwaitProofResponse {
        AwaitProofResponse {
            error_message,
            ..self.response(status, Timings::default())
        }
    }
}
