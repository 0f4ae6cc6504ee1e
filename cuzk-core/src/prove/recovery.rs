//! Carries out what `retry` decides, for a group and for the work that only waits for keys or memory.

use std::sync::atomic::Ordering;
use std::sync::Arc;
use std::time::Instant;

use cuzk_gpu::JobToken;
use futures_util::future::try_join_all;

use super::retry::{next_step, Next, Situation};
use crate::api::config::Task;
use crate::job::Job;
use crate::keys::{CircuitHandle, Loan, ProvingKey};
use crate::{DeviceError, Error, KeyForm, Stage};

/// Why an attempt has not proved all that it was to.
pub(super) struct Failure {
    pub error: Error,
    /// The devices that had a part in what failed.
    pub devices: Vec<usize>,
}

impl Failure {
    /// A GPU that lacks memory which the settings allow it lacks it only for now.
    pub fn on_device(device: usize, error: Error) -> Self {
        let error = match error {
            Error::Device(lack @ DeviceError::OutOfMemory { needed, total, .. })
                if needed <= total =>
            {
                Error::MemoryTaken(lack)
            }
            other => other,
        };
        let devices = vec![device];
        Self { error, devices }
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let (error, devices) = (error.into(), Vec::new());
        Self { error, devices }
    }
}

/// The attempts at one piece of a job's work.
pub(super) struct Recovery<'a> {
    job: &'a Arc<Job>,
    circuit: &'a CircuitHandle,
    /// The devices of the last failure, which the next attempt avoids.
    pub avoid: Vec<usize>,
    faults: usize,
    /// Since when the work has waited for memory, and the progress that shows it.
    memory_wait: Option<(Instant, Option<Task>)>,
    /// A derived key that this work has set aside to see whether the stock key does better.
    suspect: Option<Arc<ProvingKey>>,
}

impl<'a> Recovery<'a> {
    pub fn new(job: &'a Arc<Job>, circuit: &'a CircuitHandle) -> Self {
        Self {
            job,
            circuit,
            avoid: Vec::new(),
            faults: 0,
            memory_wait: None,
            suspect: None,
        }
    }

    /// Notes that a partition has been proved.
    pub fn note_progress(&mut self) {
        self.faults = 0;
        self.end_memory_wait();
        if let Some(derived) = self.suspect.take() {
            self.circuit.blame_derived(&derived);
        }
    }

    /// Returns when the next attempt may start, or gives the error back if there is to be none. The
    /// caller holds no permit and no worker meanwhile. `key` is that of the attempt, if it had one.
    pub async fn after(
        &mut self,
        failure: Failure,
        key: Option<&Arc<ProvingKey>>,
    ) -> Result<(), Error> {
        let Failure { error, devices } = failure;
        let (job, circuit) = (self.job, self.circuit);
        let waited = self.memory_wait.as_ref().map(|(since, _)| since.elapsed());
        let rejected_key = key.filter(|_| matches!(error, Error::Rejected { .. }));
        let situation = Situation {
            priority: job.token.priority(),
            key_form: key.map_or(KeyForm::Stock, |key| key.form()),
            is_about_derived_file: key.is_some_and(|key| key.is_about_derived_file(&error)),
            has_suspect_copy: rejected_key
                .is_some_and(|key| circuit.record_rejection(key, &devices)),
            earlier_faults: self.faults,
            memory_patience: (job.scheduler.config.intervals.memory_wait)
                .saturating_sub(waited.unwrap_or_default()),
        };
        match next_step(&error, situation) {
            Next::Requeue => {}
            Next::WaitForMemory => {
                self.start_memory_wait(&error);
                job.scheduler.keys.pause_for_memory().await;
            }
            Next::AnotherDevice {
                awaits_tests,
                reloads_key,
            } => {
                self.faults += 1;
                tracing::warn!(key = %circuit.name(), attempts = self.faults, "a partition failed; trying again");
                let tests: Vec<_> = devices
                    .iter()
                    .map(|&device| job.spawn_self_test(device))
                    .collect();
                if awaits_tests {
                    try_join_all(tests).await?;
                }
                if reloads_key {
                    circuit.reload_if_suspect();
                }
            }
            Next::StockKey { is_derived_key_bad } => {
                self.faults = 0;
                // Of the jobs that fail together, the first one decides about the key.
                let cause = is_derived_key_bad.then_some(&error);
                let derived = key.filter(|key| circuit.set_derived_aside(key, cause));
                self.suspect = derived.filter(|_| !is_derived_key_bad).cloned();
            }
            Next::Fail => return Err(error),
        }
        self.avoid = devices;
        Ok(job.token.check()?)
    }

    /// A job says only once that it waits.
    fn start_memory_wait(&mut self, error: &Error) {
        let config = &self.job.scheduler.config;
        let report = || {
            let seconds = config.intervals.memory_wait.as_secs();
            tracing::warn!(key = %self.circuit.name(), "waiting for up to {seconds} s, because {error}");
            let task = config.task("waiting for memory", 1);
            task.advance(0);
            task
        };
        let is_first = || !self.job.has_reported_wait.swap(true, Ordering::Relaxed);
        (self.memory_wait).get_or_insert_with(|| (Instant::now(), is_first().then(report)));
    }

    fn end_memory_wait(&mut self) {
        if let Some((_, Some(task))) = self.memory_wait.take() {
            task.advance(1);
        }
    }
}

impl Drop for Recovery<'_> {
    fn drop(&mut self) {
        self.end_memory_wait();
        // The stock key has not done better.
        if self.suspect.is_some() {
            self.circuit.restore_derived();
        }
    }
}

/// Returns when a circuit's key is where the plan has it, on every device that can take it. One such
/// device is enough.
pub(crate) async fn preload(job: &Arc<Job>, circuit: &CircuitHandle) -> Result<(), Error> {
    let interest = circuit.add_job(&job.token, 0);
    let _stage = (interest.key_if_ready().is_none()).then(|| job.start_stage(Stage::LoadKey));
    let mut recovery = Recovery::new(job, circuit);
    while let Err(error) = interest.wait_for_key(true).await {
        recovery.after(error.into(), None).await?;
    }
    Ok(())
}

/// Waits until the keys have given up this much host memory. If one of them comes to need it again,
/// `token` is cancelled.
pub(crate) async fn borrow(job: &Job, bytes: usize, token: &JobToken) -> Result<Loan, Error> {
    let keys = &job.scheduler.keys;
    let start = Instant::now();
    loop {
        match keys.borrow(bytes, token).await {
            Err(Error::MemoryTaken(_))
                if start.elapsed() < job.scheduler.config.intervals.memory_wait =>
            {
                keys.pause_for_memory().await
            }
            outcome => return outcome,
        }
    }
}
