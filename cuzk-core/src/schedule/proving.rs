//! Proves a job's partitions in groups, and retries those that a device may have got wrong.
//!
//! The quotient of each partition in a group, with its MSM over the H query, goes to whichever device
//! has the least work. The MSMs over the L, A and B queries then run once for the whole group,
//! because its witnesses share most of that work. So do those of other groups; see `batching`.
//!
//! When a PoSt waits for the memory that a less urgent group holds, that group is preempted: it starts
//! no more work, frees its witnesses and queues again. The quotients that it has finished are kept.

use std::collections::BTreeMap;
use std::future::Future;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use cuzk_gpu::{JobToken, ProofPart, QuerySums, MAX_BATCHED_WITNESSES};
use futures_util::future::{try_join, try_join_all};
use futures_util::{stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::batching::GroupWitnesses;
use super::dispatch::{may_be_device_fault, DeviceOutcome, Dispatcher};
use super::fallback::with_stock_fallback;
use super::job::{blocking, Job};
use super::key_loader::acquire_key;
use super::memory::GroupPermits;
use super::memory_wait::retry_while_memory_is_taken;
use super::partition::{PartialProof, PartitionProver, ProofResult, WitnessSource};
use super::registry::{ProvingKey, RegisteredCircuit};
use super::self_test::spawn_self_test;
use crate::config::Task;
use crate::timeline::{Event, Stage};
use crate::{DeviceError, Error, KeyForm, Priority, Timings};

/// How often a partition is tried. Its key is read anew after every second wrong proof.
const MOST_ATTEMPTS: usize = 6;

/// A job's proofs in the order of its partitions, and how they were made.
#[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
pub(crate) struct Proved {
    /// An error is that of an unsatisfied witness whose source has independent ones.
    pub results: Vec<ProofResult>,
    pub timings: Timings,
    pub key_form: KeyForm,
}

/// Proves `count` partitions on all devices. The first failure, or dropping the future, stops all.
pub(crate) async fn prove_partitions(
    job: &Arc<Job>,
    circuit: &Arc<RegisteredCircuit>,
    count: usize,
    witnesses: WitnessSource,
) -> Result<Proved, Error> {
    let prove = |key| prove_with_key(job, circuit, key, count, witnesses.clone());
    let outcome = with_stock_fallback(job, circuit, prove).await;
    if let Err(Error::Rejected { .. } | Error::Key { .. }) = outcome {
        circuit.has_failed.store(true, Ordering::Relaxed);
    }
    outcome
}

/// The same with one given key of the circuit.
pub(crate) async fn prove_with_key(
    job: &Arc<Job>,
    circuit: &Arc<RegisteredCircuit>,
    key: Arc<ProvingKey>,
    count: usize,
    witnesses: WitnessSource,
) -> Result<Proved, Error> {
    let dispatcher = Dispatcher {
        job: job.clone(),
        token: match witnesses.is_repeatable {
            true => preemptible_token(job),
            false => job.token.clone(),
        },
        circuit: circuit.clone(),
        key,
        timings: Mutex::default(),
    };
    let prover = Arc::new(JobProver {
        dispatcher: Arc::new(dispatcher),
        quotients: (0..count).map(|_| OnceLock::new()).collect(),
        witnesses,
        progress: job.scheduler.config.task("proving", count as u64),
        is_counted: (0..count).map(|_| AtomicBool::new(false)).collect(),
    });
    let groups = count.div_ceil(prover.largest_group()?);
    prover.progress.advance(0);

    let prove_group = |index| {
        let partitions = index * count / groups..(index + 1) * count / groups;
        prover.clone().prove_group(partitions)
    };
    let results = run_concurrently(prover.concurrency(), (0..groups).map(prove_group)).await?;
    let timings = *prover.dispatcher.timings.lock();
    Ok(Proved {
        results: results.into_iter().flatten().collect(),
        timings,
        key_form: prover.key().form(),
    })
}

/// The job's token, preempted while a more urgent high or critical job waits for witness memory.
fn preemptible_token(job: &Job) -> JobToken {
    let memory = job.scheduler.memory.witnesses.clone();
    let threshold = job.token.priority().max(Priority::Normal);
    job.token
        .preemptible(move || memory.most_urgent_waiter() > Some(threshold))
}

/// Runs up to `limit` futures at a time as tasks, and returns their results in the original order.
/// A slow future does not hold up later ones, and the first failure aborts all.
async fn run_concurrently<T: Send + 'static>(
    limit: usize,
    futures: impl Iterator<Item = impl Future<Output = Result<T, Error>> + Send + 'static>,
) -> Result<Vec<T>, Error> {
    let tasks = futures.enumerate().map(|(index, future)| async move {
        let result = AbortOnDropHandle::new(tokio::spawn(future)).await??;
        Ok::<_, Error>((index, result))
    });
    let finished = stream::iter(tasks).buffer_unordered(limit);
    let results: BTreeMap<usize, T> = finished.try_collect().await?;
    Ok(results.into_values().collect())
}

/// One attempt to prove a partition, and the devices that worked on it.
struct Attempt {
    /// `None` if a device failed in the work that the partition shared with others.
    result: Option<ProofResult>,
    devices: Vec<usize>,
}

/// What all of a job's groups share.
struct JobProver {
    dispatcher: Arc<Dispatcher>,
    /// Each partition's MSM over the H query and the device that computed it, once that is done.
    quotients: Vec<OnceLock<(QuerySums, usize)>>,
    witnesses: WitnessSource,
    progress: Task,
    /// For each partition, whether the progress counts it.
    is_counted: Vec<AtomicBool>,
}

impl JobProver {
    fn job(&self) -> &Arc<Job> {
        &self.dispatcher.job
    }

    fn key(&self) -> &Arc<ProvingKey> {
        &self.dispatcher.key
    }

    /// Enough partitions in flight that a worker which finishes finds this job's next one waiting.
    fn concurrency(&self) -> usize {
        let scheduler = &self.job().scheduler;
        (scheduler.config.workers + 1) * scheduler.devices.len()
    }

    fn group_bytes(&self, partitions: usize) -> usize {
        (self.job().scheduler).group_bytes(&self.key().shape, partitions, self.witnesses.copies)
    }

    /// The most partitions in a group. Two such groups must fit in the memory for witnesses, or the
    /// device would be idle between them. Fails if not even one partition can ever fit.
    fn largest_group(&self) -> Result<usize, Error> {
        let scheduler = &self.job().scheduler;
        let check_fit = |groups: usize, partitions| {
            let bytes = groups * self.group_bytes(partitions);
            let memory = &scheduler.memory.witnesses;
            memory.check_possible(bytes, &self.job().token)
        };
        check_fit(1, 1)?;
        let largest = (2..=MAX_BATCHED_WITNESSES).rfind(|&size| check_fit(2, size).is_ok());
        Ok(largest.unwrap_or(1))
    }

    fn count_as_proved(&self, partition: usize) {
        if !self.is_counted[partition].swap(true, Ordering::Relaxed) {
            self.progress.advance(1);
        }
    }

    /// A group that is preempted, or finds no device with the memory, gives up its permits and later
    /// starts anew.
    async fn prove_group(
        self: Arc<Self>,
        partitions: Range<usize>,
    ) -> Result<Vec<ProofResult>, Error> {
        let attempt = || self.try_group(partitions.clone());
        loop {
            match retry_while_memory_is_taken(self.job(), self.key(), attempt).await {
                Err(Error::Device(DeviceError::Cancelled)) if self.job().token.check().is_ok() => {}
                outcome => return outcome,
            }
        }
    }

    async fn try_group(
        self: &Arc<Self>,
        partitions: Range<usize>,
    ) -> Result<Vec<ProofResult>, Error> {
        let permits = Arc::new(self.admit_group(partitions.len()).await?);
        let attempts = if partitions.len() == 1 {
            let attempt = self.prove_alone(&permits, partitions.start, None).await?;
            self.count_as_proved(partitions.start);
            vec![attempt]
        } else {
            self.prove_batched(&permits, partitions.clone()).await?
        };
        let mut results = Vec::new();
        for (partition, attempt) in partitions.zip(attempts) {
            match self.retry_if_faulty(&permits, partition, attempt).await {
                Err(error @ Error::Unsatisfied { .. }) if self.witnesses.are_independent => {
                    results.push(Err(error));
                }
                result => results.push(Ok(result?)),
            }
        }
        Ok(results)
    }

    /// Waits until a group of this many partitions may start.
    async fn admit_group(&self, partitions: usize) -> Result<GroupPermits, Error> {
        let scheduler = &self.job().scheduler;
        let token = &self.job().token;
        // Loading a key takes long. It comes first, so that meanwhile this group holds no permit
        // that a job whose key is ready could use.
        let load =
            |device| async move { acquire_key(self.job(), self.key(), device).await.map(drop) };
        self.dispatcher.on_any_device(None, load).await?;
        let groups = &scheduler.groups[token.priority() as usize];
        let bytes = self.group_bytes(partitions);
        Ok(GroupPermits {
            _group: groups.acquire(1, token).await?,
            _memory: scheduler.memory.witnesses.acquire(bytes, token).await?,
        })
    }

    /// Computes a partition's witness as a stage of the timeline. `event_template` names the worker
    /// and the device, if the partition has them yet.
    fn compute_witness(
        &self,
        partition: usize,
        event_template: Event,
    ) -> Result<PartialProof, Error> {
        self.dispatcher.token.check_may_start()?;
        let start = Instant::now();
        let _stage = self.job().scheduler.config.timeline.start(Event {
            stage: Stage::Witness,
            partition: Some(partition),
            ..event_template
        });
        let proof = PartialProof::compute(self.job(), self.key(), &self.witnesses, partition)?;
        self.dispatcher.timings.lock().witness += start.elapsed();
        Ok(proof)
    }

    /// Proves one partition from start to end on one device. A retry names a device to `avoid`.
    async fn prove_alone(
        self: &Arc<Self>,
        permits: &Arc<GroupPermits>,
        partition: usize,
        avoid: Option<usize>,
    ) -> Result<Attempt, Error> {
        let this = self.clone();
        let work = move |prover: &mut PartitionProver<'_>| {
            let is_retry = avoid.is_some();
            let proof = this.compute_witness(partition, prover.event_template)?;
            match prover.prove_whole(proof, is_retry)? {
                Err(error) if may_be_device_fault(&error) => Err(error),
                result => Ok(result),
            }
        };
        let outcome = self
            .dispatcher
            .on_worker(permits, Some(partition), avoid, work)
            .await?;
        Ok(Attempt {
            result: Some(outcome.result.flatten()),
            devices: vec![outcome.device],
        })
    }

    /// Proves the partitions' quotients one by one, and then the rest for all of them at once.
    async fn prove_batched(
        self: &Arc<Self>,
        permits: &Arc<GroupPermits>,
        partitions: Range<usize>,
    ) -> Result<Vec<Attempt>, Error> {
        let group = self.key().sharing_groups.start(&self.job().token, permits);
        let prove_quotient =
            |partition| (self.clone()).prove_quotient(permits.clone(), group.clone(), partition);
        let (outcomes, ()) = try_join(
            run_concurrently(self.concurrency(), partitions.clone().map(prove_quotient)),
            self.compute_witnesses_ahead(&group, partitions),
        )
        .await?;
        let mut batch = Vec::new();
        let mut quotients = Vec::new();
        for outcome in outcomes {
            quotients.push(DeviceOutcome {
                result: outcome.result.map(|proof| batch.push(proof)),
                device: outcome.device,
            });
        }
        // After a lack of memory, the work runs again on another device with the same batch.
        let batch = Mutex::new(batch);
        let work = move |prover: &mut PartitionProver<'_>| {
            let mut batch = batch.lock();
            prover.multiply_witnesses(&group, &mut batch)?;
            let devices: Vec<_> = batch.iter().map(|proof| proof.multiplied_on).collect();
            let results = prover.finish(std::mem::take(&mut batch));
            Ok(results.into_iter().zip(devices).collect::<Vec<_>>())
        };
        let batched = self.dispatcher.on_worker(permits, None, None, work).await?;

        // There is one result for each quotient that succeeded, or none if the whole batch failed.
        let mut results = batched.result.unwrap_or_default().into_iter();
        let attempt = |quotient: DeviceOutcome<()>| {
            let mut devices = vec![quotient.device];
            let result = match quotient.result.map(|()| results.next()) {
                Err(error) => Some(Err(error)),
                Ok(None) => {
                    devices = vec![batched.device];
                    None
                }
                Ok(Some((result, multiplied_on))) => {
                    devices.extend(multiplied_on.filter(|&device| device != quotient.device));
                    Some(result)
                }
            };
            Attempt { result, devices }
        };
        Ok(quotients.into_iter().map(attempt).collect())
    }

    /// While a group waits for its first worker, computes its witnesses one after another, so that
    /// an earlier group can add them to its batch. Only GPUs gain from that. A group of the largest
    /// size computes nothing ahead, because earlier groups of its key probably fill their batches too.
    async fn compute_witnesses_ahead(
        self: &Arc<Self>,
        group: &Arc<GroupWitnesses>,
        partitions: Range<usize>,
    ) -> Result<(), Error> {
        let devices = &self.job().scheduler.devices;
        if partitions.len() == MAX_BATCHED_WITNESSES
            || devices.iter().all(|state| state.device.memory().is_none())
            || self.key().sharing_groups.peers_of(group).is_empty()
        {
            return Ok(());
        }
        let this = self.clone();
        let group = group.clone();
        blocking(move || {
            // Locals drop in reverse order, so the job goes last, as it does on a worker.
            let this = this;
            let group = group;
            for partition in partitions {
                let compute = || this.compute_witness(partition, this.job().event(Stage::Witness));
                if !group.compute_ahead(compute)? {
                    break;
                }
            }
            Ok(())
        })
        .await
    }

    async fn prove_quotient(
        self: Arc<Self>,
        permits: Arc<GroupPermits>,
        group: Arc<GroupWitnesses>,
        partition: usize,
    ) -> Result<DeviceOutcome<PartialProof>, Error> {
        let this = self.clone();
        let work = move |prover: &mut PartitionProver<'_>| {
            let compute = || this.compute_witness(partition, prover.event_template);
            let mut proof = group.get_or_compute(partition, compute)?;
            let quotient = &this.quotients[partition];
            if quotient.get().is_none() {
                proof.sums = prover.run_device(ProofPart::Quotient, &[&proof.witness])?[0];
            }
            (proof.sums, _) = *quotient.get_or_init(|| (proof.sums, prover.device));
            Ok(proof)
        };
        let mut outcome = self
            .dispatcher
            .on_worker(&permits, Some(partition), None, work)
            .await?;
        if let Some(&(_, device)) = self.quotients[partition].get() {
            outcome.device = device;
        }
        self.count_as_proved(partition);
        Ok(outcome)
    }

    /// If a device may be to blame for a failure, every device involved is self-tested, and the
    /// partition is tried again, elsewhere if possible.
    ///
    /// The first retry starts at once. Later ones wait for the tests, so that they are not spent on
    /// a broken device, unless the job is critical and so has no time for that.
    async fn retry_if_faulty(
        self: &Arc<Self>,
        permits: &Arc<GroupPermits>,
        partition: usize,
        mut attempt: Attempt,
    ) -> ProofResult {
        let is_final = |result: &mut ProofResult| !result.as_ref().is_err_and(may_be_device_fault);
        let mut attempts = 1;
        loop {
            if let Some(result) = attempt.result.take_if(is_final) {
                return result;
            }
            let test = |&device| spawn_self_test(self.job().clone(), device);
            let tests: Vec<_> = attempt.devices.iter().map(test).collect();
            if attempts > 1 && self.dispatcher.token.priority() != Priority::Critical {
                try_join_all(tests).await?;
            }
            if let Some(result) = attempt.result.filter(|_| attempts >= MOST_ATTEMPTS) {
                return result;
            }
            tracing::warn!(key = %self.key().cached.name, partition, attempts, "a partition failed; trying again");
            attempts += 1;
            let avoid = attempt.devices.pop();
            attempt = self.prove_alone(permits, partition, avoid).await?;
        }
    }
}
