//! A partition's way from its witness to a verified proof.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{LoadedKey, Sums};
use cuzk_synth::Witness;
use tokio::task::JoinSet;

use super::station::WORKERS;
use super::{blocking, Job, Program};
use crate::timeline::{Event, Stage};
use crate::{groth16, DeviceError, Error, Timings};

/// A witness, and the public inputs that its proof must verify for.
pub(crate) type Prepared = (Arc<Witness<Scalar>>, Vec<Scalar>);

/// Computes a partition's witness. It is asked again for a retry.
type Prepare = Arc<dyn Fn(usize) -> Result<Prepared, Error> + Send + Sync>;

type Proved = (Proof<Bls12>, Timings);

impl Job {
    /// Proves `count` partitions on all devices. The first failure, or dropping this, ends all.
    pub async fn prove(
        self: &Arc<Self>,
        program: &Arc<Program>,
        count: usize,
        prepare: Prepare,
    ) -> Result<(Vec<Proof<Bls12>>, Timings), Error> {
        let scheduler = &self.scheduler;
        scheduler
            .memory
            .witnesses
            .check_possible(witness_bytes(program), &self.turn)?;
        // Enough that a worker who finishes finds this job's next partition waiting.
        let in_flight = (WORKERS + 1) * scheduler.stations.len();
        let task = scheduler.config.task("proving", count as u64);
        task.advance(0);

        let (mut running, mut proofs, mut timings) =
            (JoinSet::new(), Vec::new(), Timings::default());
        let mut waiting = 0..count;
        loop {
            for partition in waiting.by_ref().take(in_flight - running.len()) {
                let (job, program, prepare) = (self.clone(), program.clone(), prepare.clone());
                running.spawn(async move {
                    Ok::<_, Error>((
                        partition,
                        job.with_retry(&program, partition, &prepare).await?,
                    ))
                });
            }
            let Some(finished) = running.join_next().await else {
                break;
            };
            let (partition, (proof, spent)) = finished??;
            proofs.push((partition, proof));
            timings += spent;
            task.advance(1);
        }
        proofs.sort_by_key(|&(partition, _)| partition);
        Ok((
            proofs.into_iter().map(|(_, proof)| proof).collect(),
            timings,
        ))
    }

    /// What may be the device's fault gets the device examined, and one more try.
    async fn with_retry(
        self: &Arc<Self>,
        program: &Arc<Program>,
        partition: usize,
        prepare: &Prepare,
    ) -> Result<Proved, Error> {
        let mut failed_on = None;
        loop {
            let assignment = self.scheduler.assign(program, &self.turn, failed_on)?;
            let outcome = self
                .attempt(program, assignment.station, partition, prepare)
                .await;
            if !matches!(
                outcome,
                Err(Error::Rejected { .. } | Error::Device(DeviceError::Cuda(_)))
            ) {
                return outcome;
            }
            self.clone().examine(assignment.station);
            if failed_on.replace(assignment.station).is_some() {
                return outcome;
            }
        }
    }

    async fn attempt(
        self: &Arc<Self>,
        program: &Arc<Program>,
        station: usize,
        partition: usize,
        prepare: &Prepare,
    ) -> Result<Proved, Error> {
        let key = self.key(program, station).await?;
        let bytes = witness_bytes(program) + key.key.host_bytes_per_proof(program.most_wide);
        let worker = self.scheduler.stations[station].worker(&self.turn).await?;
        let memory = self
            .scheduler
            .memory
            .witnesses
            .take(bytes, &self.turn)
            .await?;
        let place = Event {
            partition: Some(partition),
            worker: Some(worker.number),
            device: Some(station),
            ..self.event(Stage::Witness)
        };
        let (job, program, prepare) = (self.clone(), program.clone(), prepare.clone());
        blocking(move || {
            // Dropped before the job is, so that a drained engine holds nothing.
            let (job, (key, _worker, _memory)) = (job, (key, worker, memory));
            job.work(&program, &*key.key, place, || prepare(partition))
        })
        .await
    }

    fn work(
        &self,
        program: &Program,
        key: &dyn LoadedKey,
        place: Event,
        prepare: impl FnOnce() -> Result<Prepared, Error> + Send,
    ) -> Result<Proved, Error> {
        let span = |stage| self.scheduler.config.span(Event { stage, ..place });
        let mut timings = Timings::default();
        self.turn.check()?;
        let (start, stage) = (Instant::now(), span(Stage::Witness));
        let (witness, inputs) = self.turn.compute(prepare)?;
        program.shape.circuit().check_shape(&witness)?;
        timings.witness = start.elapsed();
        drop(stage);

        let stage = OnceCell::new();
        let proved = key.prove(&witness, &self.turn, &|| _ = stage.set(span(Stage::Device)));
        let (sums, times) = proved.map_err(|error| program.file.blame(error))?;
        timings.device = times;
        if let Some(stage) = stage.into_inner() {
            stage.end_with_kernel_time(times.total());
        }

        let (start, _stage) = (Instant::now(), span(Stage::Finish));
        let proof = self
            .turn
            .compute(|| finish(program, &sums, &witness, &inputs))?;
        timings.finish = start.elapsed();
        Ok((proof, timings))
    }
}

/// A witness is held twice while its parts are joined.
fn witness_bytes(program: &Program) -> usize {
    program.shape.circuit().columns() + 2 * program.most_wide * size_of::<Scalar>()
}

/// The one way to a proof: it is blinded, and it verifies for `inputs`.
fn finish(
    program: &Program,
    sums: &Sums,
    witness: &Witness<Scalar>,
    inputs: &[Scalar],
) -> Result<Proof<Bls12>, Error> {
    let key = &program.verifying;
    let proof = groth16::blind(key, &groth16::assemble(key, sums));
    if groth16::verify(key, &proof, inputs) {
        return Ok(proof);
    }
    let key = program.file.path().into();
    let row = program.shape.circuit().first_unsatisfied_row(witness)?;
    Err(row.map_or(Error::Rejected { key }, |row| Error::Unsatisfied { row }))
}
