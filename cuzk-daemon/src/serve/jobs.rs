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

use cuzk_client::history::{Outcome, Record};
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{self, AwaitProofResponse};
use cuzk_core::filecoin::{FilecoinProof, JobQueue, QueueSlot, Request};
use cuzk_core::{Engine, Error, KeyForm, Label, Priority, Timings};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;

use super::call::Call;
use super::class::Class;
use super::monitor::{JobInfo, Monitor};
use super::request_budget::Reservation;
use crate::limits::MemoryLimits;
use crate::settings::{Limits, MAX_WAITERS};

/// How long a daemon that stops waits for a client that polls to fetch its result.
const RESULT_GRACE: Duration = Duration::from_secs(10);
const RESULT_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// How often a drain waits anew for the PoSt jobs that were admitted while it waited for others.
const DRAIN_ROUNDS: usize = 3;

/// The refusal of sealing by a daemon that stops.
pub fn draining() -> Status {
    Status::unavailable("the daemon is shutting down")
}

pub struct JobTable {
    /// One of the engine's queues for each [`Class`].
    queues: [JobQueue; 3],
    memory: MemoryLimits,
    monitor: Arc<Monitor>,
    state: Mutex<State>,
}

struct State {
    limits: Limits,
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
            memory,
            monitor,
            state: Mutex::new(State {
                limits,
                running: HashMap::new(),
                finished: VecDeque::new(),
            }),
        })
    }

    /// Jobs that were admitted beyond a new limit go on.
    pub fn set_limits(&self, limits: Limits) {
        for queue in &self.queues {
            queue.set_limit(limits.queued_jobs);
        }
        self.state.lock().limits = limits;
    }

    /// How many more jobs of this class would be admitted now.
    pub fn free_places(&self, class: Class) -> usize {
        let state = self.state.lock();
        let jobs = state.running.values();
        let taken = jobs.filter(|(job, _)| Class::of(Some(job.info.label.kind)) == class);
        state.limits.queued_jobs.saturating_sub(taken.count())
    }

    /// Joins the running job with this id, or starts it. `record` describes the call and its request.
    pub fn submit(
        self: &Arc<Self>,
        id: String,
        request: Request,
        reservation: Reservation,
        call: &Call,
        record: &Record,
    ) -> Result<Waiter, Status> {
        let Record {
            request_id, caller, ..
        } = record;
        let mut state = self.state.lock();
        if let Some((job, _)) = state.running.get(&id) {
            tracing::info!(job = id, request_id, caller, "joined");
            return self.add_waiter(job, Some(call.clone()));
        }
        let class = Class::of(Some(request.kind));
        let info = JobInfo::new(id.clone(), &request);
        let priority = cuzk_core::filecoin::priority(&request);
        let (slot, proof) = self.queues[class as usize]
            .submit_labelled(request, Some(Label::new(info.clone())))
            .map_err(|error| refusal(class, error))?;

        tracing::info!(
            job = id,
            request_id,
            circuit = info.circuit,
            caller,
            ?priority,
            "admitted"
        );
        let mut record = Record {
            job: Some(id.clone()),
            ..record.clone()
        };
        self.monitor.history.add(&mut record);
        let job = Arc::new(Job::new(info, priority, record, call.start));
        state.running.insert(id, (job.clone(), slot));
        tokio::spawn(self.clone().run(job.clone(), proof, reservation));
        self.add_waiter(&job, Some(call.clone()))
    }

    async fn run(
        self: Arc<Self>,
        job: Arc<Job>,
        proof: impl Future<Output = Result<FilecoinProof, Error>>,
        reservation: Reservation,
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
        self.end(&mut self.state.lock(), &job, response, false);
    }

    /// Publishes a job's result and frees its slot in the queue. Only a job's first result counts.
    fn end(
        &self,
        state: &mut State,
        job: &Arc<Job>,
        mut response: AwaitProofResponse,
        missed_deadline: bool,
    ) {
        if job.has_ended() {
            return;
        }
        let id = job.id();
        if response.status() == JobStatus::Completed {
            let kind = wire::index(job.info.label.kind);
            (self.monitor.metrics).add_proof(kind, job.info.admitted.elapsed());
        }
        let mut devices = Vec::new();
        if let Some((_, slot)) = state.running.get(id) {
            let status = slot.status();
            response.queue_wait_ms = status.queued.as_millis() as u64;
            response.srs_load_ms = status.loading.as_millis() as u64;
            devices.extend(status.devices);
        }
        self.monitor.finish(Record {
            devices,
            ..job.record(&response, missed_deadline)
        });
        job.result.send_replace(Some(response));
        state.running.remove(id);
        state.finished.retain(|(_, earlier)| earlier.id() != id);
        state.finished.push_back((Instant::now(), job.clone()));
        Self::forget_old_results(state);
    }

    fn end_as_cancelled(&self, state: &mut State, job: &Arc<Job>, reason: &str) {
        let response = job.error_response(JobStatus::Cancelled, reason.into());
        self.end(state, job, response, false);
    }

    fn forget_old_results(state: &mut State) {
        let State {
            finished, limits, ..
        } = state;
        let expired = finished.partition_point(|(ended, _)| ended.elapsed() >= limits.keep_results);
        let surplus = finished.len().saturating_sub(limits.kept_results);
        finished.drain(..expired.max(surplus));
    }

    fn add_waiter(self: &Arc<Self>, job: &Arc<Job>, call: Option<Call>) -> Result<Waiter, Status> {
        let one_more = |count| (count < MAX_WAITERS).then_some(count + 1);
        let joined = job.waiters.fetch_update(Relaxed, Relaxed, one_more);
        joined.map_err(|count| {
            Status::resource_exhausted(format!("{count} calls already await this job"))
        })?;
        Ok(Waiter {
            table: self.clone(),
            job: job.clone(),
            call,
        })
    }

    fn find(&self, state: &mut State, id: &str) -> Result<Arc<Job>, Status> {
        Self::forget_old_results(state);
        let running = state.running.get(id).map(|(job, _)| job);
        let mut finished = state.finished.iter().map(|(_, job)| job);
        let job = running.or_else(|| finished.find(|job| job.id() == id));
        job.cloned().ok_or_else(|| {
            Status::not_found("no job with this id runs, and no result is kept for it")
        })
    }

    pub fn await_job(self: &Arc<Self>, id: &str) -> Result<Waiter, Status> {
        let mut state = self.state.lock();
        self.add_waiter(&self.find(&mut state, id)?, None)
    }

    /// Cancels a job, and returns whether it was still running.
    pub fn cancel(&self, id: &str) -> Result<bool, Status> {
        let mut state = self.state.lock();
        let job = self.find(&mut state, id)?;
        let was_running = !job.has_ended();
        self.end_as_cancelled(&mut state, &job, "CancelProof was called");
        Ok(was_running)
    }

    pub fn cancel_all(&self, reason: &str) {
        for job in self.running() {
            self.end_as_cancelled(&mut self.state.lock(), &job, reason);
        }
    }

    fn running(&self) -> Vec<Arc<Job>> {
        let state = self.state.lock();
        state.running.values().map(|(job, _)| job.clone()).collect()
    }

    /// Refuses sealing from this call on. The future ends when every sealing job has its result, results
    /// have been fetched, and no PoSt runs that would keep the next daemon waiting. If PoSt jobs follow
    /// one another without a gap, it ends although some run.
    pub fn drain(&self) -> impl Future<Output = ()> + '_ {
        let sealing_has_ended = self.queues[Class::Sealing as usize].close();
        tracing::info!(jobs = self.running().len(), "draining");
        async move {
            sealing_has_ended.await;
            for _ in 0..DRAIN_ROUNDS {
                for job in self.running() {
                    job.result().await;
                }
                self.let_results_be_fetched().await;
            }
        }
    }

    async fn let_results_be_fetched(&self) {
        let finished = self.state.lock().finished.clone();
        for (ended, job) in finished {
            while job.is_unfetched() && ended.elapsed() < RESULT_GRACE {
                tokio::time::sleep(RESULT_CHECK_INTERVAL).await;
            }
        }
    }
}

/// Words the engine's refusal of a job for the client.
fn refusal(class: Class, error: Error) -> Status {
    match error {
        Error::QueueFull { limit } => {
            Status::resource_exhausted(format!("{limit} {} jobs wait or run", class.name()))
        }
        Error::ShuttingDown => draining(),
        other => Status::internal(other.to_string()),
    }
}

struct Job {
    info: Arc<JobInfo>,
    priority: Priority,
    /// The job's record in the history, as it was when the job was admitted.
    record: Record,
    /// When the call that submitted it began.
    received: Instant,
    /// Whether a call has been given the result.
    is_fetched: AtomicBool,
    /// The calls that await the job. It changes only under the table's lock.
    waiters: AtomicUsize,
    /// Whether the job goes on without waiters. It changes only under the table's lock.
    is_detached: AtomicBool,
    /// The key that made the proof. It is set before the result.
    key_form: OnceLock<KeyForm>,
    result: watch::Sender<Option<AwaitProofResponse>>,
}

impl Job {
    fn new(info: Arc<JobInfo>, priority: Priority, record: Record, received: Instant) -> Self {
        Self {
            info,
            priority,
            record,
            received,
            is_fetched: AtomicBool::new(false),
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

    /// Whether a client that polls has yet to learn of the job's proof or failure.
    fn is_unfetched(&self) -> bool {
        let is_cancelled = |result: &AwaitProofResponse| result.status() == JobStatus::Cancelled;
        let is_cancelled = self.result.borrow().as_ref().is_some_and(is_cancelled);
        self.is_detached.load(Relaxed) && !self.is_fetched.load(Relaxed) && !is_cancelled
    }

    /// The record of the job, which has ended with this response.
    fn record(&self, response: &AwaitProofResponse, missed_deadline: bool) -> Record {
        let total = self.received.elapsed();
        let class = Class::of(Some(self.info.label.kind));
        Record {
            queue_wait_ms: response.queue_wait_ms,
            srs_load_ms: response.srs_load_ms,
            total_ms: total.as_millis() as u64,
            outcome: match response.status() {
                JobStatus::Completed => Outcome::Completed,
                JobStatus::Cancelled => Outcome::Cancelled,
                _ => Outcome::Failed,
            },
            late: missed_deadline || class.is_late_for_the_chain(total),
            cause: Some(response.error_message.clone()).filter(|cause| !cause.is_empty()),
            ..self.record.clone()
        }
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
        AwaitProofResponse {
            job_id: self.id().into(),
            status: status.into(),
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
    /// The call, if it submitted the job.
    call: Option<Call>,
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
        let rank = |job: &Job| {
            let class = Class::of(Some(job.info.label.kind)) as usize;
            (Reverse((class, job.priority)), job.info.admitted)
        };
        let state = self.table.state.lock();
        let running = state.running.values();
        running
            .filter(|(other, _)| rank(other) < rank(&self.job))
            .count()
    }

    pub async fn result(&self) -> AwaitProofResponse {
        let result = self.job.result().await;
        self.job.is_fetched.store(true, Relaxed);
        result
    }

    /// The key that made the proof, once there is one.
    pub fn key_form(&self) -> Option<KeyForm> {
        self.job.key_form.get().copied()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut state = self.table.state.lock();
        let is_last = self.job.waiters.fetch_sub(1, Relaxed) == 1;
        let is_abandoned = is_last && !self.job.is_detached.load(Relaxed);
        if let Some(call) = self.call.as_ref().filter(|_| is_abandoned) {
            let response =
                (self.job).error_response(JobStatus::Cancelled, call.reason_for_leaving());
            (self.table).end(&mut state, &self.job, response, call.has_reached_deadline());
        }
    }
}
