//! The jobs that run and the results that are kept, by the digest of their requests.
//!
//! This table adds to the engine what gRPC needs: each class has its limit, equal requests share one
//! job, a job is cancelled when its last caller leaves, and results can be fetched later.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::future::Future;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_client::history::Record;
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{self, AwaitProofResponse};
use cuzk_client::AtFault;
use cuzk_core::filecoin::{CircuitId, FilecoinProof, JobQueue, QueueSlot, Request, RequestError};
use cuzk_core::{Engine, Error, ErrorKind, KeyForm, KeyProblem, Label};
use parking_lot::Mutex;
use tonic::Status;

use super::call::Call;
use super::class::Class;
use super::job::Job;
use super::peer::Peer;
use super::request_budget::Reservation;
use crate::config::{Limits, Settings, MAX_WAITERS};
use crate::engine::limits::MemoryLimits;
use crate::serve::keys::circuit_failures::CircuitFailures;
use crate::serve::report::monitor::{JobInfo, Monitor};

/// How long a daemon that stops waits for a client that polls to fetch its result.
const RESULT_GRACE: Duration = Duration::from_secs(10);
const RESULT_CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub struct JobTable {
    /// It has no limit of its own.
    queue: JobQueue,
    memory: MemoryLimits,
    monitor: Arc<Monitor>,
    failures: Arc<CircuitFailures>,
    state: Mutex<Entries>,
}

struct Entries {
    limits: Limits,
    running: HashMap<String, (Arc<Job>, QueueSlot)>,
    /// For each [`Class`], the places that are kept for calls that are being uploaded.
    reserved: [usize; 3],
    /// With the time at which each job ended, oldest first.
    finished: VecDeque<(Instant, Arc<Job>)>,
}

impl Entries {
    fn has_free_place(&self, class: Class) -> bool {
        let jobs = self
            .running
            .values()
            .filter(|(job, _)| job.class() == class);
        jobs.count() + self.reserved[class as usize] < self.limits.queued_jobs
    }
}

/// Keeps a place in a queue for a call until it is dropped.
pub struct QueuePlace<'a> {
    table: &'a JobTable,
    class: Class,
}

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        self.table.state.lock().reserved[self.class as usize] -= 1;
    }
}

impl JobTable {
    pub fn new(
        engine: &Engine,
        settings: &Settings,
        monitor: Arc<Monitor>,
        failures: Arc<CircuitFailures>,
    ) -> Arc<Self> {
        let Settings { limits, memory, .. } = *settings;
        Arc::new(Self {
            queue: JobQueue::new(engine, usize::MAX),
            memory,
            monitor,
            failures,
            state: Mutex::new(Entries {
                limits,
                running: HashMap::new(),
                reserved: [0; 3],
                finished: VecDeque::new(),
            }),
        })
    }

    /// Jobs that were admitted beyond a new limit go on.
    pub fn set_limits(&self, limits: Limits) {
        self.state.lock().limits = limits;
    }

    pub fn count(&self) -> usize {
        self.state.lock().running.len()
    }

    pub fn reserve_place(&self, class: Class) -> Option<QueuePlace<'_>> {
        let mut state = self.state.lock();
        state.has_free_place(class).then(|| {
            state.reserved[class as usize] += 1;
            QueuePlace { table: self, class }
        })
    }

    /// Joins the running job with this id, or starts it. `record` describes the call and its request.
    pub fn submit(
        self: &Arc<Self>,
        id: String,
        request: Request,
        place: Option<&QueuePlace<'_>>,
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
        if place.is_none_or(|place| place.class != class) && !state.has_free_place(class) {
            let (limit, class) = (state.limits.queued_jobs, class.name());
            let refusal = format!("{limit} {class} jobs wait or run");
            return Err(Status::resource_exhausted(refusal));
        }
        let info = JobInfo::new(id.clone(), &request);
        let circuit = request.circuit().ok();
        let priority = cuzk_core::filecoin::priority(&request);
        let (slot, proof) = (self.queue)
            .submit_labelled(request, Some(Label::new(info.clone())))
            .map_err(|error| Status::internal(error.to_string()))?;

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
        tokio::spawn(self.clone().run(job.clone(), circuit, proof, reservation));
        self.add_waiter(&job, Some(call.clone()))
    }

    async fn run(
        self: Arc<Self>,
        job: Arc<Job>,
        circuit: Option<CircuitId>,
        proof: impl Future<Output = Result<FilecoinProof, Error>>,
        reservation: Reservation,
    ) {
        let outcome = tokio::select! {
            outcome = proof => outcome,
            // The job was cancelled, and dropping `proof` stops its work.
            _ = job.result() => return,
        };
        drop(reservation);
        let (response, at_fault) = match outcome {
            Ok(proof) => {
                circuit.inspect(|&circuit| self.failures.clear(circuit));
                job.key_form.get_or_init(|| proof.key_form);
                let response = AwaitProofResponse {
                    proof: proof.bytes,
                    ..job.response(JobStatus::Completed, proof.timings)
                };
                (response, None)
            }
            Err(error) => {
                let cause = self.memory.explain(&error);
                if let Some(circuit) = circuit.filter(|_| is_failure_of_circuit(&error)) {
                    self.failures.record(circuit, cause.clone());
                }
                let mut response = job.error_response(JobStatus::Failed, cause);
                if let Error::Request(RequestError::BadSectors(bad)) = &error {
                    response.bad_sectors = bad.iter().map(|&(number, _)| number).collect();
                }
                (response, Some(at_fault_for(&error)))
            }
        };
        self.end(&mut self.state.lock(), &job, response, at_fault, false);
    }

    /// Publishes a job's result and frees its slot in the queue. Only a job's first result counts.
    fn end(
        &self,
        state: &mut Entries,
        job: &Arc<Job>,
        mut response: AwaitProofResponse,
        at_fault: Option<AtFault>,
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
        job.at_fault.get_or_init(|| at_fault);
        job.result.send_replace(Some(response));
        state.running.remove(id);
        state.finished.retain(|(_, earlier)| earlier.id() != id);
        state.finished.push_back((Instant::now(), job.clone()));
        Self::forget_old_results(state);
    }

    fn end_as_cancelled(
        &self,
        state: &mut Entries,
        job: &Arc<Job>,
        reason: String,
        at_fault: AtFault,
    ) {
        let response = job.error_response(JobStatus::Cancelled, reason);
        self.end(state, job, response, Some(at_fault), false);
    }

    fn forget_old_results(state: &mut Entries) {
        let Entries {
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
        job.hosts
            .lock()
            .extend(call.as_ref().map(|call| call.peer.ip));
        Ok(Waiter {
            table: self.clone(),
            job: job.clone(),
            call,
        })
    }

    fn find(&self, state: &mut Entries, id: &str) -> Result<Arc<Job>, Status> {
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

    /// Cancels a job, and returns whether it was still running. Only an operator may cancel one that
    /// another host has submitted.
    pub fn cancel(&self, id: &str, peer: &Peer, is_operator: bool) -> Result<bool, Status> {
        let mut state = self.state.lock();
        let job = self.find(&mut state, id)?;
        if !is_operator && job.hosts.lock().iter().any(|&host| host != peer.ip) {
            return Err(peer.denial("cancel another host's job"));
        }
        let was_running = !job.has_ended();
        let reason = format!("CancelProof was called by {}", peer.name);
        self.end_as_cancelled(&mut state, &job, reason, AtFault::Request);
        Ok(was_running)
    }

    pub fn cancel_all(&self) {
        for job in self.running() {
            let reason = "the daemon stopped".into();
            self.end_as_cancelled(&mut self.state.lock(), &job, reason, AtFault::Moment);
        }
    }

    fn running(&self) -> Vec<Arc<Job>> {
        let state = self.state.lock();
        state.running.values().map(|(job, _)| job.clone()).collect()
    }

    /// Waits for the jobs that run now, and gives clients that poll some time to fetch their results.
    pub async fn finish_current(&self) {
        for job in self.running() {
            job.result().await;
        }
        let finished = self.state.lock().finished.clone();
        for (ended, job) in finished {
            while job.is_unfetched() && ended.elapsed() < RESULT_GRACE {
                tokio::time::sleep(RESULT_CHECK_INTERVAL).await;
            }
        }
    }
}

fn at_fault_for(error: &Error) -> AtFault {
    match error {
        Error::Request(_) | Error::Unsatisfied { .. } => AtFault::Request,
        _ if error.kind() == ErrorKind::Busy => AtFault::Moment,
        _ => AtFault::Machine,
    }
}

/// Whether other requests for the same circuit would fail too. Only non-interactive PoRep needs the SRS.
fn is_failure_of_circuit(error: &Error) -> bool {
    let lacks_srs = matches!(
        error,
        Error::Key {
            problem: KeyProblem::MissingSrs,
            ..
        }
    );
    at_fault_for(error) != AtFault::Request && !lacks_srs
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

    pub fn class(&self) -> Class {
        self.job.class()
    }

    /// Lets the job go on when no call awaits it.
    pub fn detach(&self) {
        let _state = self.table.state.lock();
        self.job.is_detached.store(true, Relaxed);
    }

    /// The number of unfinished jobs that are served before this one.
    pub fn position(&self) -> usize {
        let rank = |job: &Job| {
            (
                Reverse((job.class() as usize, job.priority)),
                job.info.admitted,
            )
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

    /// Whose fault it is, once the job has ended without a proof.
    pub fn at_fault(&self) -> Option<AtFault> {
        *self.job.at_fault.get()?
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
            let (at_fault, is_late) = (Some(AtFault::Moment), call.has_reached_deadline());
            (self.table).end(&mut state, &self.job, response, at_fault, is_late);
        }
    }
}
