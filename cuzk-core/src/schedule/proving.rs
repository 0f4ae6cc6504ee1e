//! A job's partitions, proved in groups.
//!
//! Each partition of a group gets its quotient's sum on whichever device has the least work. The
//! other sums follow for the whole group at once, because its witnesses share most of that work.

use std::future::Future;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use bellperson::groth16::Proof;
use blstrs::Bls12;
use cuzk_gpu::ProofPart;
use tokio::task::JoinSet;

use super::desk::{Desk, Prepare, Unfinished, Verdict};
use super::recycler::Held;
use super::{blocking, lock, Job, Program};
use crate::config::Task;
use crate::timeline::{Event, Stage};
use crate::{DeviceError, Error, Timings};

/// As many as a GPU sums in one pass.
const LARGEST_GROUP: usize = 16;

/// What all of a job's groups share.
struct Proving {
    job: Arc<Job>,
    program: Arc<Program>,
    prepare: Prepare,
    task: Task,
    timings: Mutex<Timings>,
}

/// A partition's outcome, and the stations that it depends on.
type Attempt = (Verdict, Vec<usize>);

impl Job {
    /// Proves `count` partitions on all devices. The first failure, or dropping this, ends all.
    pub async fn prove(
        self: &Arc<Self>,
        program: &Arc<Program>,
        count: usize,
        prepare: Prepare,
    ) -> Result<(Vec<Proof<Bls12>>, Timings), Error> {
        let proving = Arc::new(Proving {
            job: self.clone(),
            program: program.clone(),
            prepare,
            task: self.scheduler.config.task("proving", count as u64),
            timings: Mutex::default(),
        });
        let memory = &self.scheduler.memory.witnesses;
        memory.check_possible(proving.bytes_for(1), &self.token)?;
        // Two groups must fit, or the device would wait between them.
        let fits = |&size: &usize| {
            memory
                .check_possible(2 * proving.bytes_for(size), &self.token)
                .is_ok()
        };
        let groups = count.div_ceil((2..=LARGEST_GROUP).rfind(fits).unwrap_or(1));
        proving.task.advance(0);

        let group = |i| {
            proving
                .clone()
                .group(i * count / groups..(i + 1) * count / groups)
        };
        let proofs = in_order(proving.in_flight(), (0..groups).map(group)).await?;
        let timings = *lock(&proving.timings);
        Ok((proofs.concat(), timings))
    }
}

/// Runs `most` futures at a time, and stops all at the first failure.
async fn in_order<T: Send + 'static>(
    most: usize,
    futures: impl Iterator<Item = impl Future<Output = Result<T, Error>> + Send + 'static>,
) -> Result<Vec<T>, Error> {
    let (mut waiting, mut running, mut results) = (futures.enumerate(), JoinSet::new(), Vec::new());
    loop {
        for (index, future) in waiting.by_ref().take(most - running.len()) {
            running.spawn(async move { future.await.map(|result| (index, result)) });
        }
        match running.join_next().await {
            Some(finished) => results.push(finished??),
            None => break,
        }
    }
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

fn may_be_the_device(error: &Error) -> bool {
    matches!(
        error,
        Error::Rejected { .. } | Error::Device(DeviceError::Cuda(_))
    )
}

impl Proving {
    /// Enough that a worker who finishes finds this job's next partition waiting.
    fn in_flight(&self) -> usize {
        let scheduler = &self.job.scheduler;
        (scheduler.config.workers + 1) * scheduler.stations.len()
    }

    fn bytes_for(&self, size: usize) -> usize {
        self.job
            .scheduler
            .group_bytes(&self.program.shape, self.program.most_wide, size)
    }

    async fn group(self: Arc<Self>, partitions: Range<usize>) -> Result<Vec<Proof<Bls12>>, Error> {
        let (job, scheduler) = (&self.job, &self.job.scheduler);
        // A key's loading takes long, and should keep no place from jobs whose keys are ready.
        let station = scheduler.assign(&self.program, &job.token, None)?.station;
        match job.key(&self.program, station).await {
            Err(error) if !may_be_the_device(&error) => return Err(error),
            _ => {}
        }
        let held = Arc::new(Held {
            _place: scheduler.groups[job.token.priority() as usize]
                .take(1, &job.token)
                .await?,
            _memory: scheduler
                .memory
                .witnesses
                .take(self.bytes_for(partitions.len()), &job.token)
                .await?,
        });

        let attempts = match partitions.len() {
            1 => {
                let attempt = self.whole(&held, partitions.start, None).await?;
                self.task.advance(1);
                vec![attempt]
            }
            _ => self.together(&held, partitions.clone()).await?,
        };
        let mut proofs = Vec::new();
        for (partition, attempt) in partitions.zip(attempts) {
            proofs.push(self.retried(&held, partition, attempt).await?);
        }
        Ok(proofs)
    }

    /// What may be a device's fault gets that device examined, and one more try away from it.
    async fn retried(
        self: &Arc<Self>,
        held: &Arc<Held>,
        partition: usize,
        attempt: Attempt,
    ) -> Verdict {
        let (mut verdict, mut suspects) = attempt;
        let mut tries = suspects.len();
        while verdict.as_ref().is_err_and(may_be_the_device) {
            suspects
                .iter()
                .for_each(|&station| self.job.clone().examine(station));
            if tries == 0 {
                break;
            }
            tries -= 1;
            (verdict, suspects) = self.whole(held, partition, suspects.pop()).await?;
        }
        verdict
    }

    async fn whole(
        self: &Arc<Self>,
        held: &Arc<Held>,
        partition: usize,
        avoid: Option<usize>,
    ) -> Result<Attempt, Error> {
        let prepare = self.prepare.clone();
        let work = move |desk: &mut Desk<'_>| {
            let mut one = vec![desk.witness(&prepare, partition)?];
            desk.add(ProofPart::Whole, &mut one)?;
            desk.finish(one).remove(0)
        };
        let (verdict, station) = self.at_a_desk(held, Some(partition), avoid, work).await?;
        Ok((verdict, vec![station]))
    }

    async fn quotient(
        self: Arc<Self>,
        held: Arc<Held>,
        partition: usize,
    ) -> Result<(Result<Unfinished, Error>, usize), Error> {
        let prepare = self.prepare.clone();
        let work = move |desk: &mut Desk<'_>| {
            let mut one = desk.witness(&prepare, partition)?;
            desk.add(ProofPart::Quotient, std::slice::from_mut(&mut one))?;
            Ok(one)
        };
        let outcome = self.at_a_desk(&held, Some(partition), None, work).await?;
        self.task.advance(1);
        Ok(outcome)
    }

    async fn together(
        self: &Arc<Self>,
        held: &Arc<Held>,
        partitions: Range<usize>,
    ) -> Result<Vec<Attempt>, Error> {
        let quotients = partitions.map(|partition| self.clone().quotient(held.clone(), partition));
        let (mut ready, mut firsts) = (Vec::new(), Vec::new());
        for (outcome, station) in in_order(self.in_flight(), quotients).await? {
            firsts.push((outcome.map(|one| ready.push(one)), station));
        }
        let work = move |desk: &mut Desk<'_>| {
            desk.add(ProofPart::Witness, &mut ready)?;
            Ok(desk.finish(ready))
        };
        let (verdicts, last) = self.at_a_desk(held, None, None, work).await?;

        // If that step failed as a whole, none of its partitions has a verdict.
        let mut verdicts = verdicts.unwrap_or_default().into_iter();
        let key = self.program.file.path();
        let attempt = |(outcome, first): (Result<(), Error>, usize)| match outcome
            .map(|()| verdicts.next())
        {
            Err(error) => (Err(error), vec![first]),
            Ok(None) => (Err(Error::Rejected { key: key.into() }), vec![last]),
            Ok(Some(verdict)) if first == last => (verdict, vec![last]),
            Ok(Some(verdict)) => (verdict, vec![first, last]),
        };
        Ok(firsts.into_iter().map(attempt).collect())
    }

    /// Has a worker do `work` with the key, and says on which station. The inner error is one that
    /// may be that station's fault.
    async fn at_a_desk<T: Send + 'static>(
        self: &Arc<Self>,
        held: &Arc<Held>,
        partition: Option<usize>,
        avoid: Option<usize>,
        work: impl FnOnce(&mut Desk<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Result<(Result<T, Error>, usize), Error> {
        let (job, scheduler) = (&self.job, &self.job.scheduler);
        let assignment = scheduler.assign(&self.program, &job.token, avoid)?;
        let station = assignment.station;
        let outcome = async {
            let key = job.key(&self.program, station).await?;
            let worker = scheduler.stations[station].worker(&job.token).await?;
            let place = Event {
                partition,
                worker: Some(worker.number),
                device: Some(station),
                ..job.event(Stage::Witness)
            };
            let (proving, held) = (self.clone(), held.clone());
            blocking(move || {
                // Dropped before the job is, so that a drained engine holds nothing.
                let (proving, (key, _worker, held)) = (proving, (key, worker, held));
                let mut desk = Desk {
                    job: &proving.job,
                    program: &proving.program,
                    key: &*key.key,
                    held: &held,
                    place,
                    timings: Timings::default(),
                };
                let outcome = work(&mut desk);
                *lock(&proving.timings) += desk.timings;
                outcome
            })
            .await
        };
        match outcome.await {
            Err(error) if !may_be_the_device(&error) => Err(error),
            outcome => Ok((outcome, station)),
        }
    }
}
