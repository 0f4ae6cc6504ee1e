//! Proves a job's partitions in groups.
//!
//! The quotient of each partition in a group, with its MSM over the H query, goes to whichever device
//! has the least work. The MSMs over the L, A and B queries then run once for the whole group,
//! because its witnesses share most of that work.
//!
//! After any failure a group gives up its permits and its witnesses, and starts again from the top with
//! the partitions that are left. The quotients that it has finished are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use cuzk_gpu::{JobToken, KeyShape, MAX_BATCHED_WITNESSES};
use futures_util::future::join;
use futures_util::{stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::recovery::{Failure, Recovery};
use super::witness::{group_bytes, DeviceSums, PartialProof, ProofResult, WitnessSource};
use super::worker::{Admitted, Finished, Worker};
use crate::api::config::Task;
use crate::job::host_memory::GroupPermits;
use crate::job::{blocking, Job};
use crate::keys::{CircuitHandle, Interest, ProvingKey};
use crate::{DeviceError, Error, KeyForm, Priority, Stage};

/// A job's proofs in the order of its partitions.
#[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
#[derive(Default)]
pub(crate) struct Proved {
    /// An error is that of an unsatisfied witness whose source keeps unrelated ones.
    pub results: Vec<ProofResult>,
    /// The key of the last partition.
    pub key_form: KeyForm,
}

/// Proves `count` partitions on all devices. The first failure, or dropping the future, stops all.
pub(crate) async fn prove_partitions(
    job: &Arc<Job>,
    circuit: &CircuitHandle,
    shape: &KeyShape,
    count: usize,
    source: WitnessSource,
) -> Result<Proved, Error> {
    let partitions = Partitions {
        job,
        interest: circuit.add_job(&job.token, count),
        shape,
        source,
        progress: job.scheduler.config.task("proving", count as u64),
        counted: Mutex::default(),
    };
    let group_count = count.div_ceil(partitions.largest_group()?);
    partitions.progress.advance(0);

    let group = |index| {
        PartitionGroup::new(
            &partitions,
            index * count / group_count..(index + 1) * count / group_count,
        )
    };
    let groups: Vec<_> = (0..group_count).map(|index| group(index).prove()).collect();
    let finished = stream::iter(groups).buffer_unordered(partitions.concurrency());
    let finished = finished.try_collect::<BTreeMap<_, _>>().await;
    let mut all = Proved::default();
    for group in finished
        .inspect_err(|error| circuit.record_outcome(Err(error)))?
        .into_values()
    {
        all.results.extend(group.results);
        all.key_form = group.key_form;
    }
    Ok(all)
}

/// What all of a job's groups share.
struct Partitions<'a> {
    job: &'a Arc<Job>,
    interest: Interest<'a>,
    shape: &'a KeyShape,
    source: WitnessSource,
    progress: Task,
    /// The partitions that the progress counts.
    counted: Mutex<BTreeSet<usize>>,
}

impl Partitions<'_> {
    /// Enough partitions in flight that a worker which finishes finds this job's next one waiting.
    fn concurrency(&self) -> usize {
        let scheduler = &self.job.scheduler;
        (scheduler.config.workers + 1) * scheduler.devices.len()
    }

    fn group_bytes(&self, partitions: usize) -> usize {
        let scheduler = &self.job.scheduler;
        let workers = scheduler.config.workers * scheduler.devices.len();
        let devices = scheduler.devices.iter().map(|state| &*state.device);
        group_bytes(self.shape, partitions, self.source.copies, workers, devices)
    }

    /// The most partitions in a group. Two such groups must fit in the memory for witnesses, or the
    /// device would be idle between them. Fails if not even one partition can ever fit.
    fn largest_group(&self) -> Result<usize, Error> {
        let memory = &self.job.scheduler.memory.witnesses;
        let check_fit = |groups: usize, partitions| {
            memory.check_possible(groups * self.group_bytes(partitions), &self.job.token)
        };
        check_fit(1, 1)?;
        let largest = (2..=MAX_BATCHED_WITNESSES).rfind(|&size| check_fit(2, size).is_ok());
        Ok(largest.unwrap_or(1))
    }

    /// The job's token, preempted while a more urgent high or critical job waits for witness memory.
    fn preemptible_token(&self) -> JobToken {
        let token = &self.job.token;
        let memory = self.job.scheduler.memory.witnesses.clone();
        let threshold = token.priority().max(Priority::Normal);
        match self.source.is_kept {
            true => token.clone(),
            false => token.preemptible(move || memory.most_urgent_waiter() > Some(threshold)),
        }
    }

    fn count_as_proved(&self, partition: usize) {
        if self.counted.lock().insert(partition) {
            self.progress.advance(1);
        }
    }
}

/// Partitions whose witnesses are in memory together.
struct PartitionGroup<'a> {
    job: &'a Partitions<'a>,
    range: Range<usize>,
    recovery: Recovery<'a>,
    /// The key of the latest attempt, which the quotients belong to.
    key: Option<Arc<ProvingKey>>,
    quotients: BTreeMap<usize, DeviceSums>,
    results: BTreeMap<usize, ProofResult>,
}

impl<'a> PartitionGroup<'a> {
    fn new(job: &'a Partitions<'a>, range: Range<usize>) -> Self {
        Self {
            job,
            range,
            recovery: Recovery::new(job.job, job.interest.circuit),
            key: None,
            quotients: BTreeMap::new(),
            results: BTreeMap::new(),
        }
    }

    /// Returns the index of the first partition with the results.
    async fn prove(mut self) -> Result<(usize, Proved), Error> {
        while let Err(failure) = self.attempt().await {
            self.recovery.after(failure, self.key.as_ref()).await?;
        }
        let proved = Proved {
            results: self.results.into_values().collect(),
            key_form: self.key.map(|key| key.form()).unwrap_or_default(),
        };
        Ok((self.range.start, proved))
    }

    async fn attempt(&mut self) -> Result<(), Failure> {
        let is_left = |partition: &usize| !self.results.contains_key(partition);
        let left: Vec<_> = self.range.clone().filter(is_left).collect();

        // 1. Wait for the key, and only then for what a job whose key is ready could use.
        let key = self.wait_for_key().await?;
        let admitted = self.admit(key, left.len()).await?;

        // A lone partition takes the next three steps on one worker.
        if let (&[partition], true) = (&left[..], self.quotients.is_empty()) {
            let worker = self.worker(&admitted).await?;
            let finished = run_on(worker, move |worker| worker.prove_whole(partition)).await?;
            return self.collect(finished);
        }

        // 2. Compute each partition's witness and its quotient.
        let quotients = left
            .iter()
            .map(|&partition| self.prove_quotient(&admitted, partition));
        let quotients = stream::iter(quotients.collect::<Vec<_>>());
        let quotients = quotients.buffer_unordered(self.job.concurrency());
        let ahead = self.compute_witnesses_ahead(&admitted, left);
        let (outcomes, ()) = join(quotients.collect::<Vec<_>>(), ahead).await;
        for proof in outcomes.iter().flatten() {
            self.quotients
                .extend(proof.quotient.map(|sums| (proof.partition, sums)));
        }
        let mut proofs = outcomes.into_iter().collect::<Result<Vec<_>, _>>()?;
        proofs.sort_by_key(|proof| proof.partition);

        // 3. Multiply the queries L, A and B with all witnesses in one pass.
        // 4. Blind and verify the proofs.
        let worker = self.worker(&admitted).await?;
        let finished = run_on(worker, move |worker| worker.prove_rest(proofs)).await?;
        self.collect(finished)
    }

    async fn wait_for_key(&mut self) -> Result<Arc<ProvingKey>, Error> {
        let Partitions { job, interest, .. } = self.job;
        let key = match interest.key_if_ready() {
            Some(key) => key,
            None => {
                let _stage = job.start_stage(Stage::LoadKey);
                interest.wait_for_key(false).await?
            }
        };
        let earlier = self.key.replace(key.clone());
        if earlier.is_some_and(|earlier| !Arc::ptr_eq(&earlier, &key)) {
            self.quotients.clear();
        }
        Ok(key)
    }

    async fn admit(&self, key: Arc<ProvingKey>, partitions: usize) -> Result<Arc<Admitted>, Error> {
        let job = self.job.job;
        let (scheduler, token) = (&job.scheduler, &job.token);
        let groups = &scheduler.groups[token.priority() as usize];
        let bytes = self.job.group_bytes(partitions);
        let permits = GroupPermits {
            _group: groups.acquire(1, token).await?,
            _memory: scheduler.memory.witnesses.acquire(bytes, token).await?,
        };
        let may_share = partitions > 1 && scheduler.config.shares_passes;
        Ok(Arc::new(Admitted {
            group: scheduler
                .sharing_groups
                .start(token, &key, permits, may_share),
            key,
            source: self.job.source.clone(),
            token: self.job.preemptible_token(),
            job: job.clone(),
        }))
    }

    /// Waits for a worker on a device that has the key. A group never waits for a key while it holds
    /// permits, so it gives way if the key has been replaced or displaced.
    async fn worker(&self, admitted: &Arc<Admitted>) -> Result<Worker, Error> {
        let Admitted { key, job, .. } = &**admitted;
        let circuit = self.job.interest.circuit;
        let (candidates, avoid) = (circuit.devices_with(key), &self.recovery.avoid);
        let seat = (job.scheduler.devices).acquire_worker(&candidates, avoid, &job.token);
        let seat = seat.await?.ok_or(DeviceError::Preempted)?;
        Ok(Worker {
            copy: circuit
                .copy(key, seat.device)
                .ok_or(DeviceError::Preempted)?,
            seat,
            admitted: admitted.clone(),
        })
    }

    async fn prove_quotient(
        &self,
        admitted: &Arc<Admitted>,
        partition: usize,
    ) -> Result<PartialProof, Failure> {
        let known = self.quotients.get(&partition).copied();
        let worker = self.worker(admitted).await?;
        let proof = run_on(worker, move |worker| {
            worker.prove_quotient(partition, known)
        })
        .await?;
        self.job.count_as_proved(partition);
        Ok(proof)
    }

    /// While a group waits for its first worker, computes its witnesses one after another, so that
    /// an earlier group can add them to its batch. Only GPUs gain from that. A group of the largest
    /// size computes nothing ahead, because earlier groups of its key probably fill their batches too.
    async fn compute_witnesses_ahead(&self, admitted: &Arc<Admitted>, partitions: Vec<usize>) {
        let scheduler = &admitted.job.scheduler;
        if partitions.len() == MAX_BATCHED_WITNESSES
            || (scheduler.devices.iter()).all(|state| state.device.memory().is_none())
            || scheduler
                .sharing_groups
                .peers_of(&admitted.group)
                .is_empty()
        {
            return;
        }
        let admitted = admitted.clone();
        let compute_all = move || {
            for partition in partitions {
                let event = admitted.job.event(Stage::Witness);
                if !(admitted.group).compute_ahead(|| admitted.compute_witness(partition, event))? {
                    break;
                }
            }
            Ok(())
        };
        // The partition's worker computes a witness that is missing, and meets any error again.
        let _ = blocking(compute_all).await;
    }

    /// Keeps the proofs. The partitions that have none are left for the next attempt.
    fn collect(&mut self, finished: Vec<Finished>) -> Result<(), Failure> {
        let mut failure: Option<Failure> = None;
        self.quotients.clear();
        for Finished {
            partition,
            result,
            devices,
        } in finished
        {
            match result {
                Ok(_) => {
                    self.recovery.note_progress();
                    self.job.interest.circuit.record_outcome(Ok(()));
                }
                Err(Error::Unsatisfied { .. }) if self.job.source.is_kept => {}
                Err(error @ Error::Rejected { .. }) => {
                    let suspects = &mut failure.get_or_insert(error.into()).devices;
                    suspects.extend(devices);
                    suspects.sort_unstable();
                    suspects.dedup();
                    continue;
                }
                Err(error) => return Err(error.into()),
            }
            self.job.count_as_proved(partition);
            self.results.insert(partition, result);
        }
        failure.map_or(Ok(()), Err)
    }
}

/// Runs a step on the worker's thread.
async fn run_on<T: Send + 'static>(
    worker: Worker,
    step: impl FnOnce(&Worker) -> Result<T, Error> + Send + 'static,
) -> Result<T, Failure> {
    let device = worker.seat.device;
    let outcome = blocking(move || step(&worker)).await;
    outcome.map_err(|error| Failure::on_device(device, error))
}
