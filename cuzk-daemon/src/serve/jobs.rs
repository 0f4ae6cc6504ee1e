//! The jobs that run and the results that are kept, by the digest of their requests.
//!
//! Whether a job is admitted is the engine's decision. This table adds what gRPC needs: equal
//! requests share one job, a job is cancelled when its last caller leaves, and results can be fetched
//! later.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::future::Future;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::limits::MemoryLimits;
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{AwaitProofResponse, SubmitProofRequest};
use cuzk_core::filecoin::{FilecoinProof, JobQueue, QueueSlot, Request};
use cuzk_core::{Engine, Error, KeyForm, Priority, Timings};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

use super::class::Class;
use super::monitor::{JobInfo, Monitor};
use super::request_budget::Reservation;
use crate::settings::Limits;

/// The most calls that may await one job. Each holds a stream, and keeps its connection from being
/// closed in favour of a new one.
const MAX_WAITERS: usize = 16;

/// Decodes a request, and computes its job's id: a digest of every field except `request_id`.
pub fn identify(mut message: SubmitProofRequest) -> Option<(String, Request)> {
    let request_id = std::mem::take(&mut message.request_id);
    let digest = blake2b_simd::Params::new()
        .hash_length(16)
        .hash(&message.encode_to_vec());
    message.request_id = request_id;
    Some((digest.to_hex().to_string(), message.into_request()?))
}

pub struct JobTable {
    /// One of the engine's queues for each [`Class`].
    queues: [JobQueue; 3],
    limits: Limits,
    memory: MemoryLimits,
    monitor: Arc<Monitor>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: HashMap<String, (Arc<Job>, QueueSlot)>,
    /// With the time at which each job ended, oldest first.
    finished: VecDeque<(Instant, Arc<Job>)>,
}

impl JobTable {
    pub fn new(
        engine: &Engine,
        limits: Limits,
        memory: MemoryLimits,
        monitor: Arc<Monitor>,
    ) -> Arc<Self> {
        Arc::new(Self {
            queues: Class::ALL.map(|_| JobQueue::new(engine, limits.queued_jobs)),
            limits,
            memory,
            monitor,
            state: Mutex::default(),
        })
    }

    /// Joins the running job with this id, or starts it.
    pub fn submit(
        self: &Arc<Self>,
        id: String,
        request: Request,
        reservation: Option<Arc<Reservation>>,
    ) -> Result<Waiter, Status> {
        let mut state = self.state.lock();
        if let Some((job, _)) = state.running.get(&id) {
            tracing::info!(job = id, request_id = ?JobInfo::request_id(&request), "joined");
            return self.add_waiter(job);
        }
        let class = Class::of(Some(request.kind));
        let job = Arc::new(Job::new(id.clone(), &request));
        let submit = || self.queues[class as usize].submit(request);
        let (slot, proof) = job
            .info
            .sync_scope(submit)
            .map_err(|error| self.refuse(class, error))?;

        let JobInfo { label, circuit, .. } = &*job.info;
        tracing::info!(job = id, request_id = ?label.request_id, circuit, priority = ?job.priority, "admitted");
        state.running.insert(id, (job.clone(), slot));
        tokio::spawn(self.clone().run(job.clone(), proof, reservation));
        self.add_waiter(&job)
    }

    /// Counts the engine's refusal of a job, and words it for the client.
    fn refuse(&self, class: Class, error: Error) -> Status {
        match error {
            Error::QueueFull { limit } => {
                self.monitor.metrics.refused.inc();
                Status::resource_exhausted(format!("{limit} {} jobs wait or run", class.name()))
            }
            Error::ShuttingDown => Status::unavailable("the daemon is shutting down"),
            other => Status::internal(other.to_string()),
        }
    }

    async fn run(
        self: Arc<Self>,
        job: Arc<Job>,
        proof: impl Future<Output = Result<FilecoinProof, Error>>,
        reservation: Option<Arc<Reservation>>,
    ) {
        let outcome = tokio::select! {
            outcome = proof => outcome,
            // The job was cancelled, and dropping `proof` stops its work.
            _ = job.result() => return,
        };
        drop(reservation);
        let response = match outcome {
            Ok(proof) => {
                job.key_form.get_or_init(|| proof.key_form);
                AwaitProofResponse {
                    proof: proof.bytes,
                    ..job.response(JobStatus::Completed, proof.timings)
                }
            }
            Err(error) => job.error_response(JobStatus::Failed, self.memory.explain(&error)),
        };
        self.end(&mut self.state.lock(), &job, response);
    }

    /// Publishes a job's result and frees its slot in the queue. Only a job's first result counts.
    fn end(&self, state: &mut State, job: &Arc<Job>, response: AwaitProofResponse) {
        if job.has_ended() {
            return;
        }
        let id = job.id();
        let status = response.status();
        let total_ms = response.total_ms;
        if status == JobStatus::Failed {
            tracing::warn!(job = id, total_ms, error = ?response.error_message, "failed");
        } else {
            let status = status.as_str_name().to_lowercase();
            tracing::info!(job = id, total_ms, "{status}");
        }
        self.monitor.count_ended(&job.info, status);
        job.result.send_replace(Some(response));
        state.running.remove(id);
        state.finished.retain(|(_, earlier)| earlier.id() != id);
        state.finished.push_back((Instant::now(), job.clone()));
        self.forget_old_results(state);
    }

    fn end_as_cancelled(&self, state: &mut State, job: &Arc<Job>, reason: &str) {
        let response = job.error_response(JobStatus::Cancelled, reason.into());
        self.end(state, job, response);
    }

    fn forget_old_results(&self, state: &mut State) {
        let finished = &mut state.finished;
        let expired =
            finished.partition_point(|(ended, _)| ended.elapsed() >= self.limits.keep_results);
        let surplus = finished.len().saturating_sub(self.limits.kept_results);
        finished.drain(..expired.max(surplus));
    }

    fn add_waiter(self: &Arc<Self>, job: &Arc<Job>) -> Result<Waiter, Status> {
        let one_more = |count| (count < MAX_WAITERS).then_some(count + 1);
        let joined = job.waiters.fetch_update(Relaxed, Relaxed, one_more);
        joined.map_err(|count| {
            Status::resource_exhausted(format!("{count} calls already await this job"))
        })?;
        Ok(Waiter {
            table: self.clone(),
            job: job.clone(),
        })
    }

    fn find(&self, state: &mut State, id: &str) -> Result<Arc<Job>, Status> {
        self.forget_old_results(state);
        let running = state.running.get(id).map(|(job, _)| job);
        let mut finished = state.finished.iter().map(|(_, job)| job);
        let job = running.or_else(|| finished.find(|job| job.id() == id));
        job.cloned().ok_or_else(|| {
            Status::not_found("no job with this id runs, and no result is kept for it")
        })
    }

    pub fn await_job(self: &Arc<Self>, id: &str) -> Result<Waiter, Status> {
        let mut state = self.state.lock();
        self.add_waiter(&self.find(&mut state, id)?)
    }

    /// Cancels a job, and returns whether it was still running.
    pub fn cancel(&self, id: &str) -> Result<bool, Status> {
        let mut state = self.state.lock();
        let job = self.find(&mut state, id)?;
        let was_running = !job.has_ended();
        self.end_as_cancelled(&mut state, &job, "CancelProof was called");
        Ok(was_running)
    }

    /// Refuses new jobs from this call on. The future ends when every admitted job has its result.
    pub fn close(&self) -> impl Future<Output = ()> {
        let state = self.state.lock();
        let queues = self.queues.each_ref().map(JobQueue::close);
        tracing::info!(jobs = state.running.len(), "draining");
        async move {
            for drained in queues {
                drained.await;
            }
        }
    }
}

struct Job {
    info: Arc<JobInfo>,
    priority: Priority,
    /// The calls that await the job. It changes only under the table's lock.
    waiters: AtomicUsize,
    /// Whether the job goes on without waiters. It changes only under the table's lock.
    is_detached: AtomicBool,
    /// The key that made the proof. It is set before the result.
    key_form: OnceLock<KeyForm>,
    result: watch::Sender<Option<AwaitProofResponse>>,
}

impl Job {
    fn new(id: String, request: &Request) -> Self {
        Self {
            info: JobInfo::new(id, request),
            priority: cuzk_core::filecoin::priority(request),
            waiters: AtomicUsize::new(0),
            is_detached: AtomicBool::new(false),
            key_form: OnceLock::new(),
            result: watch::Sender::new(None),
        }
    }

    fn id(&self) -> &str {
        &self.info.label.id
    }

    fn has_ended(&self) -> bool {
        self.result.borrow().is_some()
    }

    async fn result(&self) -> AwaitProofResponse {
        let mut results = self.result.subscribe();
        let result = results.wait_for(Option::is_some).await;
        result
            .ok()
            .and_then(|result| result.clone())
            .unwrap_or_default()
    }

    fn response(&self, status: JobStatus, timings: Timings) -> AwaitProofResponse {
        let milliseconds = |time: Duration| time.as_millis() as u64;
        let waits = self.info.waits();
        AwaitProofResponse {
            job_id: self.id().into(),
            status: status.into(),
            queue_wait_ms: milliseconds(waits.queued),
            srs_load_ms: milliseconds(waits.loading),
            synthesis_ms: milliseconds(timings.check + timings.witness),
            gpu_compute_ms: milliseconds(timings.device.total()),
            total_ms: milliseconds(self.info.admitted.elapsed()),
            ..Default::default()
        }
    }

    fn error_response(&self, status: JobStatus, error_message: String) -> AwaitProofResponse {
        AwaitProofResponse {
            error_message,
            ..self.response(status, Timings::default())
        }
    }
}

/// A call that awaits a job. When the last one is dropped, the job is cancelled unless it is detached.
pub struct Waiter {
    table: Arc<JobTable>,
    job: Arc<Job>,
}

impl Waiter {
    pub fn id(&self) -> String {
        self.job.id().into()
    }

    /// Lets the job go on when no call awaits it.
    pub fn detach(&self) {
        let _state = self.table.state.lock();
        self.job.is_detached.store(true, Relaxed);
    }

    /// The number of unfinished jobs that are served before this one.
    pub fn position(&self) -> usize {
        let rank = |job: &Job| (Reverse(job.priority), job.info.admitted);
        let state = self.table.state.lock();
        let running = state.running.values();
        running
            .filter(|(other, _)| rank(other) < rank(&self.job))
            .count()
    }

    pub async fn result(&self) -> AwaitProofResponse {
        self.job.result().await
    }

    /// The key that made the proof, once there is one.
    pub fn key_form(&self) -> Option<KeyForm> {
        self.job.key_form.get().copied()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut state = self.table.state.lock();
        if self.job.waiters.fetch_sub(1, Relaxed) == 1 && !self.job.is_detached.load(Relaxed) {
            self.table
                .end_as_cancelled(&mut state, &self.job, "its last caller went away");
        }
    }
}
