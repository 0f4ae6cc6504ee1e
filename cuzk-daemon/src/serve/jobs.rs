//! The jobs that run and the results that are kept, by the digest of their requests.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cuzk_core::filecoin::Request;
use cuzk_core::{Priority, Timings};
use cuzk_daemon::snapshot::Phase;
use cuzk_daemon::wire::await_proof_response::Status as Ending;
use cuzk_daemon::wire::{AwaitProofResponse, SubmitProofRequest};
use cuzk_gpu::lock;
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use super::monitor::Tracked;
use super::room::{Class, Ticket};
use super::Daemon;

/// Each holds a stream, and keeps its connection from being closed for another.
const MOST_WAITERS: usize = 16;

#[derive(Default)]
pub struct Jobs(Mutex<Table>);

#[derive(Default)]
struct Table {
    running: HashMap<String, Arc<Job>>,
    /// Oldest first.
    finished: VecDeque<(Instant, Arc<Job>)>,
}

pub struct Job {
    tracked: Arc<Tracked>,
    priority: Priority,
    /// These two change under the table's lock.
    waiters: AtomicUsize,
    is_detached: AtomicBool,
    result: watch::Sender<Option<AwaitProofResponse>>,
}

/// A call's interest in a job. When the last is dropped, the job is cancelled unless it is detached.
pub struct Waiter {
    daemon: Arc<Daemon>,
    job: Arc<Job>,
}

/// The digest of all that a request says, but for its name.
pub fn identify(mut message: SubmitProofRequest) -> Option<(String, Request)> {
    let name = std::mem::take(&mut message.request_id);
    let digest = blake2b_simd::Params::new()
        .hash_length(16)
        .hash(&message.encode_to_vec());
    message.request_id = name;
    Some((digest.to_hex().to_string(), message.into_request()?))
}

impl Daemon {
    /// Joins the running job with this id, or starts it.
    pub fn submit(
        self: &Arc<Self>,
        id: String,
        request: Request,
        ticket: Option<Arc<Ticket>>,
    ) -> Result<Waiter, Status> {
        let mut table = lock(&self.jobs.0);
        if let Some(job) = table.running.get(&id) {
            tracing::info!(job = id, request_id = ?Tracked::name(&request), "joined");
            return self.waiter(job);
        }
        if *self.phase.borrow() == Phase::Draining {
            return Err(Status::unavailable("the daemon is shutting down"));
        }
        let (class, limit) = (
            Class::of(Some(request.kind)),
            self.settings.limits.queued_jobs,
        );
        let rivals = table
            .running
            .values()
            .filter(|job| Class::of(Some(job.tracked.label.kind)) == class);
        if rivals.count() >= limit {
            self.monitor.metrics.refused.inc();
            return Err(Status::resource_exhausted(format!(
                "{limit} {} jobs wait or run",
                class.name()
            )));
        }

        let job = Arc::new(Job {
            tracked: Tracked::new(id.clone(), &request),
            priority: cuzk_core::filecoin::priority(&request),
            waiters: AtomicUsize::new(0),
            is_detached: AtomicBool::new(false),
            result: watch::Sender::new(None),
        });
        let Tracked { label, circuit, .. } = &*job.tracked;
        tracing::info!(job = id, request_id = ?label.request_id, circuit, priority = ?job.priority, "admitted");
        table.running.insert(id, job.clone());
        tokio::spawn(self.clone().run(job.clone(), request, ticket));
        self.waiter(&job)
    }

    async fn run(self: Arc<Self>, job: Arc<Job>, request: Request, ticket: Option<Arc<Ticket>>) {
        let outcome = tokio::select! {
            outcome = job.tracked.clone().around(self.engine.prove_filecoin(request)) => outcome,
            _ = job.result() => return,
        };
        drop(ticket);
        let (ending, mut response) = match outcome {
            Ok(proof) => {
                let mut response = job.response(proof.timings);
                response.proof = proof.bytes;
                (Ending::Completed, response)
            }
            Err(error) => {
                let mut response = job.response(Timings::default());
                response.error_message = error.to_string();
                (Ending::Failed, response)
            }
        };
        response.set_status(ending);
        self.end(&mut lock(&self.jobs.0), &job, response);
    }

    /// A job ends once: what comes later is ignored.
    fn end(&self, table: &mut Table, job: &Arc<Job>, response: AwaitProofResponse) {
        if job.result.borrow().is_some() {
            return;
        }
        let (id, ending, total_ms) = (&job.tracked.label.id, response.status(), response.total_ms);
        match ending {
            Ending::Failed => {
                tracing::warn!(job = id, total_ms, error = ?response.error_message, "failed")
            }
            _ => tracing::info!(
                job = id,
                total_ms,
                "{}",
                ending.as_str_name().to_lowercase()
            ),
        }
        self.monitor.count(&job.tracked, ending);
        job.result.send_replace(Some(response));
        table.running.remove(id);
        table
            .finished
            .retain(|(_, earlier)| earlier.tracked.label.id != *id);
        table.finished.push_back((Instant::now(), job.clone()));
        self.forget_old_results(table);
    }

    fn abandon(&self, table: &mut Table, job: &Arc<Job>, reason: &str) {
        let mut response = job.response(Timings::default());
        response.set_status(Ending::Cancelled);
        response.error_message = reason.into();
        self.end(table, job, response);
    }

    fn forget_old_results(&self, table: &mut Table) {
        let (limits, finished) = (&self.settings.limits, &mut table.finished);
        let expired = finished.partition_point(|(ended, _)| ended.elapsed() >= limits.keep_results);
        finished.drain(..expired.max(finished.len().saturating_sub(limits.kept_results)));
    }

    fn waiter(self: &Arc<Self>, job: &Arc<Job>) -> Result<Waiter, Status> {
        let one_more = |count| (count < MOST_WAITERS).then_some(count + 1);
        let joined = job.waiters.fetch_update(Relaxed, Relaxed, one_more);
        joined.map_err(|count| {
            Status::resource_exhausted(format!("{count} calls already await this job"))
        })?;
        let (daemon, job) = (self.clone(), job.clone());
        Ok(Waiter { daemon, job })
    }

    fn find(&self, table: &mut Table, id: &str) -> Result<Arc<Job>, Status> {
        self.forget_old_results(table);
        let finished = table.finished.iter().map(|(_, job)| job);
        let mut jobs = table.running.get(id).into_iter().chain(finished);
        let job = jobs.find(|job| job.tracked.label.id == id).cloned();
        job.ok_or_else(|| {
            Status::not_found("no job with this id runs, and no result is kept for it")
        })
    }

    pub fn await_job(self: &Arc<Self>, id: &str) -> Result<Waiter, Status> {
        let mut table = lock(&self.jobs.0);
        self.waiter(&self.find(&mut table, id)?)
    }

    /// Returns whether the job was unfinished.
    pub fn cancel(&self, id: &str) -> Result<bool, Status> {
        let mut table = lock(&self.jobs.0);
        let job = self.find(&mut table, id)?;
        let was_running = job.result.borrow().is_none();
        self.abandon(&mut table, &job, "CancelProof was called");
        Ok(was_running)
    }

    /// Refuses new jobs from now on, and waits for the others.
    pub async fn drain_jobs(&self) {
        let running: Vec<_> = {
            let table = lock(&self.jobs.0);
            self.phase.send_replace(Phase::Draining);
            table.running.values().cloned().collect()
        };
        tracing::info!(jobs = running.len(), "draining");
        for job in running {
            job.result().await;
        }
    }
}

impl Job {
    async fn result(&self) -> AwaitProofResponse {
        let mut results = self.result.subscribe();
        let result = results.wait_for(Option::is_some).await;
        result
            .ok()
            .and_then(|result| result.clone())
            .unwrap_or_default()
    }

    fn response(&self, timings: Timings) -> AwaitProofResponse {
        let (milliseconds, waits) = (
            |time: Duration| time.as_millis() as u64,
            self.tracked.waits(),
        );
        AwaitProofResponse {
            job_id: self.tracked.label.id.clone(),
            queue_wait_ms: milliseconds(waits.queued),
            srs_load_ms: milliseconds(waits.loading),
            synthesis_ms: milliseconds(timings.check + timings.witness),
            gpu_compute_ms: milliseconds(timings.device.total()),
            total_ms: milliseconds(self.tracked.admitted.elapsed()),
            ..Default::default()
        }
    }
}

impl Waiter {
    pub fn id(&self) -> String {
        self.job.tracked.label.id.clone()
    }

    /// Lets the job run on when no one waits.
    pub fn detach(&self) {
        let _table = lock(&self.daemon.jobs.0);
        self.job.is_detached.store(true, Relaxed);
    }

    /// The unfinished jobs that go before it.
    pub fn position(&self) -> usize {
        let rank = |job: &Job| (Reverse(job.priority), job.tracked.admitted);
        let table = lock(&self.daemon.jobs.0);
        table
            .running
            .values()
            .filter(|other| rank(other) < rank(&self.job))
            .count()
    }

    pub async fn result(&self) -> AwaitProofResponse {
        self.job.result().await
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut table = lock(&self.daemon.jobs.0);
        if self.job.waiters.fetch_sub(1, Relaxed) == 1 && !self.job.is_detached.load(Relaxed) {
            self.daemon
                .abandon(&mut table, &self.job, "its last caller went away");
        }
    }
}
