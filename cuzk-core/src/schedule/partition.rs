//! What a worker does on its thread: compute witnesses, run the device, and verify proofs.

use std::cell::OnceCell;
use std::sync::atomic::Ordering;
use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::Proof;
use blstrs::{Bls12, Scalar};
use cuzk_gpu::{JobToken, ProofPart, QuerySums};
use cuzk_synth::Witness;
use rayon::prelude::*;

use super::base_sums::has_enough_copies;
use super::job::Job;
use super::key_slot::KeyGuard;
use super::memory::GroupPermits;
use super::registry::{ProvingKey, RegisteredCircuit};
use crate::timeline::{Event, Stage, StageGuard};
use crate::{groth16, DeviceError, Error, StageTimes, Timings};

/// A witness, and the public inputs that its proof must verify for.
pub(crate) type WitnessAndInputs = (Arc<Witness<Scalar>>, Vec<Scalar>);

type ComputeWitness =
    dyn Fn(usize, Option<Witness<Scalar>>) -> Result<WitnessAndInputs, Error> + Send + Sync;

/// Gives the witness of the partition with an index. It may reuse the memory of the old witness that
/// it is given. It is asked again when a partition is retried.
#[derive(Clone)]
pub(crate) struct WitnessSource {
    compute: Arc<ComputeWitness>,
    /// Whether dropping a witness frees its memory, because the source can compute it again.
    pub(super) is_repeatable: bool,
    /// Whether each witness is a statement of its own, so that a bad one does not end the others.
    pub(super) are_independent: bool,
    pub copies: WitnessCopies,
}

/// How often a witness's wide values are in host memory while a worker has it.
#[derive(Clone, Copy)]
pub(crate) enum WitnessCopies {
    /// They are written in place, and there is no padding to split off.
    #[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
    One,
    /// They are joined from traces, or copied to be proved with base sums.
    Two,
}

impl WitnessSource {
    /// A source that computes a witness anew whenever it is asked.
    #[cfg(any(feature = "filecoin", test))]
    pub fn repeatable(
        compute: impl Fn(usize, Option<Witness<Scalar>>) -> Result<WitnessAndInputs, Error>
            + Send
            + Sync
            + 'static,
    ) -> Self {
        Self {
            compute: Arc::new(compute),
            is_repeatable: true,
            are_independent: false,
            copies: WitnessCopies::Two,
        }
    }

    /// A source of unrelated witnesses, each of which it can compute only once, and so keeps.
    pub fn kept(
        compute: impl Fn(usize, Option<Witness<Scalar>>) -> Result<WitnessAndInputs, Error>
            + Send
            + Sync
            + 'static,
    ) -> Self {
        Self {
            compute: Arc::new(compute),
            is_repeatable: false,
            are_independent: true,
            copies: WitnessCopies::Two,
        }
    }
}

pub(crate) type ProofResult = Result<Proof<Bls12>, Error>;

type DeviceResult = Result<(Vec<QuerySums>, StageTimes), DeviceError>;

/// A partition's witness, and the results of those of its MSMs that have run.
pub(super) struct PartialProof {
    witness: Arc<Witness<Scalar>>,
    inputs: Vec<Scalar>,
    pub sums: QuerySums,
}

/// A worker that holds a loaded key.
pub(super) struct PartitionProver<'a> {
    pub job: &'a Job,
    /// The job's token, which may also be preempted.
    pub token: &'a JobToken,
    pub circuit: &'a RegisteredCircuit,
    pub key: &'a ProvingKey,
    pub loaded_key: &'a KeyGuard,
    pub permits: &'a Arc<GroupPermits>,
    /// Names the job, partition, worker and device in every event that this worker reports.
    pub event_template: Event,
    pub timings: Timings,
}

impl PartitionProver<'_> {
    fn start_stage(&self, stage: Stage) -> StageGuard {
        let event = Event {
            stage,
            ..self.event_template
        };
        self.job.scheduler.config.timeline.start(event)
    }

    pub fn compute_witness(
        &mut self,
        source: &WitnessSource,
        partition: usize,
    ) -> Result<PartialProof, Error> {
        self.token.check_may_start()?;
        let start = Instant::now();
        let _stage = self.start_stage(Stage::Witness);
        let columns = self.key.shape.circuit().columns();
        let recycled = self.job.scheduler.recycler.take(columns);
        let (witness, inputs) = self
            .job
            .token
            .compute(|| (source.compute)(partition, recycled))?;
        self.timings.witness += start.elapsed();
        Ok(PartialProof {
            witness,
            inputs,
            sums: QuerySums::default(),
        })
    }

    /// Proves one partition from its witness to its verified proof. The outer error says that there
    /// is no proof to verify.
    ///
    /// A padded witness is proved with the key's base sums, if the key has them. A retry goes without
    /// them, because they may be what made the first attempt fail.
    pub fn prove_whole(
        &mut self,
        source: &WitnessSource,
        partition: usize,
        is_retry: bool,
    ) -> Result<ProofResult, Error> {
        let Self {
            key,
            token,
            loaded_key,
            ..
        } = *self;
        let mut proofs = vec![self.compute_witness(source, partition)?];
        let padding = proofs[0].witness.padding().filter(has_enough_copies);
        let base_sums = padding
            .filter(|_| !is_retry)
            .and_then(|_| key.base_sums.get());
        match &base_sums {
            Some(base_sums) => self.add_sums(&mut proofs, |witnesses, on_lease| {
                let (sums, times) =
                    base_sums.prove(&**loaded_key, witnesses[0], token, on_lease)?;
                Ok((vec![sums], times))
            }),
            None => self.run_device(ProofPart::Whole, &mut proofs),
        }?;
        let result = self.finish(proofs).remove(0);
        match (&result, padding) {
            (Ok(_), Some(padding)) => key.base_sums.start_if_missing(key, padding.columns),
            (Err(Error::Rejected { .. }), _) if base_sums.is_some() => key.base_sums.discard(),
            _ => {}
        }
        Ok(result)
    }

    /// Has the device compute one part of each proof, and adds the results to the proofs' sums.
    pub fn run_device(
        &mut self,
        part: ProofPart,
        proofs: &mut [PartialProof],
    ) -> Result<(), Error> {
        let Self {
            token, loaded_key, ..
        } = *self;
        self.add_sums(proofs, |witnesses, on_lease| {
            loaded_key.prove(witnesses, part, token, on_lease)
        })
    }

    /// Runs `prove` as the timeline's device stage, and adds its results to the proofs' sums. It is
    /// given the witnesses, and a function to call when it gets the device's lease.
    fn add_sums(
        &mut self,
        proofs: &mut [PartialProof],
        prove: impl FnOnce(&[&Witness<Scalar>], &dyn Fn()) -> DeviceResult,
    ) -> Result<(), Error> {
        let witnesses: Vec<_> = proofs.iter().map(|proof| &*proof.witness).collect();
        // The stage starts only when the device's lease is granted.
        let stage = OnceCell::new();
        let on_lease = || _ = stage.get_or_init(|| self.start_stage(Stage::Device));
        let (sums, times) =
            prove(&witnesses, &on_lease).map_err(|error| self.key.files.blame(error))?;
        if let Some(stage) = stage.into_inner() {
            stage.end_with_kernel_time(times.total());
        }
        self.loaded_key.record_use(times.total());
        self.timings.device += times;
        for (proof, sums) in proofs.iter_mut().zip(sums) {
            proof.sums += sums;
        }
        Ok(())
    }

    /// Turns complete sums into proofs, and recycles the witnesses.
    pub fn finish(&mut self, proofs: Vec<PartialProof>) -> Vec<ProofResult> {
        let start = Instant::now();
        let _stage = self.start_stage(Stage::Finish);
        let Self { circuit, key, .. } = *self;
        let results: Vec<_> = self.job.token.compute(|| {
            proofs
                .par_iter()
                .map(|proof| blind_and_verify(circuit, key, proof))
                .collect()
        });
        if results
            .iter()
            .any(|result| matches!(result, Err(Error::Rejected { .. })))
        {
            self.loaded_key.record_rejection();
        }
        for proof in proofs {
            let recycler = &self.job.scheduler.recycler;
            recycler.recycle(proof.witness, self.permits);
        }
        self.timings.finish += start.elapsed();
        results
    }
}

/// Every proof that the engine returns comes from here, so it is blinded and it verifies. If it does
/// not verify, the rows are evaluated to tell a bad witness from a bad key or device.
fn blind_and_verify(
    circuit: &RegisteredCircuit,
    key: &ProvingKey,
    partial: &PartialProof,
) -> ProofResult {
    let verifying_key = &circuit.verifying_key;
    let unblinded = groth16::assemble(verifying_key, &partial.sums);
    let proof = groth16::blind(verifying_key, &unblinded);
    if groth16::verify(verifying_key, &proof, &partial.inputs) {
        circuit.has_proved.store(true, Ordering::Relaxed);
        return Ok(proof);
    }
    let matrices = key.shape.circuit();
    Err(match matrices.first_unsatisfied_row(&partial.witness)? {
        Some(row) => Error::Unsatisfied { row },
        None => key.rejected(),
    })
}
