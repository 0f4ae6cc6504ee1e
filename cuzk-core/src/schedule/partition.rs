//! What a worker does on its own thread: witnesses, the device's sums, and verified proofs.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{LoadedKey, ProofPart, QuerySums};
use cuzk_synth::Witness;
use rayon::prelude::*;

use super::recycler::Held;
use super::{Job, Program};
use crate::timeline::{Event, Span, Stage};
use crate::{groth16, Error, Timings};

/// A witness, and the public inputs that its proof must verify for.
pub(crate) type Prepared = (Arc<Witness<Scalar>>, Vec<Scalar>);

/// Computes a partition's witness, in the memory of a spent one if it is given that. It is asked
/// again for a retry.
pub(crate) type Prepare =
    Arc<dyn Fn(usize, Option<Witness<Scalar>>) -> Result<Prepared, Error> + Send + Sync>;

pub(super) type Verdict = Result<Proof<Bls12>, Error>;

/// A partition with some or all of its sums.
pub(super) struct Unfinished {
    pub witness: Arc<Witness<Scalar>>,
    inputs: Vec<Scalar>,
    sums: QuerySums,
}

pub(super) struct Desk<'a> {
    pub job: &'a Job,
    pub program: &'a Program,
    pub key: &'a dyn LoadedKey,
    pub held: &'a Arc<Held>,
    pub place: Event,
    pub timings: Timings,
}

impl Desk<'_> {
    fn span(&self, stage: Stage) -> Span {
        let event = Event {
            stage,
            ..self.place
        };
        self.job.scheduler.config.span(event)
    }

    pub fn witness(&mut self, prepare: &Prepare, partition: usize) -> Result<Unfinished, Error> {
        self.job.token.check()?;
        let (start, _stage) = (Instant::now(), self.span(Stage::Witness));
        let spent = self
            .job
            .scheduler
            .recycler
            .take(self.program.shape.circuit().columns());
        let (witness, inputs) = self.job.token.compute(|| prepare(partition, spent))?;
        self.timings.witness += start.elapsed();
        let sums = QuerySums::default();
        Ok(Unfinished {
            witness,
            inputs,
            sums,
        })
    }

    /// Adds a part to each partition's sums.
    pub fn add(&mut self, part: ProofPart, partitions: &mut [Unfinished]) -> Result<(), Error> {
        let witnesses: Vec<_> = partitions.iter().map(|one| &*one.witness).collect();
        let stage = OnceCell::new();
        let started = || _ = stage.get_or_init(|| self.span(Stage::Device));
        let proved = self.key.prove(&witnesses, part, &self.job.token, &started);
        let (sums, times) = proved.map_err(|error| self.program.file.blame(error))?;
        if let Some(stage) = stage.into_inner() {
            stage.end_with_kernel_time(times.total());
        }
        self.timings.device += times;
        partitions
            .iter_mut()
            .zip(sums)
            .for_each(|(one, sums)| one.sums += sums);
        Ok(())
    }

    pub fn finish(&mut self, partitions: Vec<Unfinished>) -> Vec<Verdict> {
        let (start, _stage, program) = (Instant::now(), self.span(Stage::Finish), self.program);
        let all = || {
            partitions
                .par_iter()
                .map(|one| finish(program, one))
                .collect()
        };
        let verdicts = self.job.token.compute(all);
        for one in partitions {
            self.job.scheduler.recycler.retire(one.witness, self.held);
        }
        self.timings.finish += start.elapsed();
        verdicts
    }
}

/// The one way to a proof: it is blinded, and it verifies for its inputs.
fn finish(program: &Program, partition: &Unfinished) -> Verdict {
    let key = &program.verifying;
    let proof = groth16::blind(key, &groth16::assemble(key, &partition.sums));
    if groth16::verify(key, &proof, &partition.inputs) {
        return Ok(proof);
    }
    let key = program.file.path().into();
    let row = program
        .shape
        .circuit()
        .first_unsatisfied_row(&partition.witness)?;
    Err(row.map_or(Error::Rejected { key }, |row| Error::Unsatisfied { row }))
}
