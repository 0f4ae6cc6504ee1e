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
use super::batching::{GroupWitnesses, OfferedWitness, WitnessSums};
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

/// A partition's witness, and the results of those of its MSMs that have run.
#[derive(Clone)]
pub(super) struct PartialProof {
    pub partition: usize,
    pub witness: Arc<Witness<Scalar>>,
    inputs: Vec<Scalar>,
    pub sums: QuerySums,
    /// The device that ran the MSMs over the L, A and B queries, once a batch has included the witness.
    pub multiplied_on: Option<usize>,
}

impl PartialProof {
    /// Computes a partition's witness, and checks that it has the shape of the key's circuit.
    pub fn compute(
        job: &Job,
        key: &ProvingKey,
        source: &WitnessSource,
        partition: usize,
    ) -> Result<Self, Error> {
        let circuit = key.shape.circuit();
        let recycled = job.scheduler.recycler.take(circuit.columns());
        let (witness, inputs) = job
            .token
            .compute(|| (source.compute)(partition, recycled))?;
        // One witness of the wrong shape makes a device refuse its whole batch, which may be another
        // job's.
        circuit.check_shape(&witness).map_err(DeviceError::from)?;
        Ok(Self {
            partition,
            witness,
            inputs,
            sums: QuerySums::default(),
            multiplied_on: None,
        })
    }

    fn add_witness_sums(&mut self, WitnessSums { sums, device }: WitnessSums) {
        self.sums += sums;
        self.multiplied_on = Some(device);
    }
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
    pub device: usize,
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

    /// Proves one partition from its witness to its verified proof. The outer error says that there
    /// is no proof to verify.
    ///
    /// A padded witness is proved with the key's base sums, if the key has them. A retry goes without
    /// them, because they may be what made the first attempt fail.
    pub fn prove_whole(
        &mut self,
        mut proof: PartialProof,
        is_retry: bool,
    ) -> Result<ProofResult, Error> {
        let Self {
            key,
            token,
            loaded_key,
            ..
        } = *self;
        let padding = proof.witness.padding().filter(has_enough_copies);
        let base_sums = padding
            .filter(|_| !is_retry)
            .and_then(|_| key.base_sums.get());
        proof.sums = match &base_sums {
            Some(base_sums) => self.as_device_stage(|on_lease| {
                base_sums.prove(&**loaded_key, &proof.witness, token, on_lease)
            })?,
            None => self.run_device(ProofPart::Whole, &[&proof.witness])?[0],
        };
        let result = self.finish(vec![proof]).remove(0);
        match (&result, padding) {
            (Ok(_), Some(padding)) => key.base_sums.start_if_missing(key, padding.columns),
            (Err(Error::Rejected { .. }), _) if base_sums.is_some() => key.base_sums.discard(),
            _ => {}
        }
        Ok(result)
    }

    /// Adds the sums over the L, A and B queries to each of a group's proofs. Some may have come from
    /// another group's pass. The pass for the others also serves groups that come later.
    pub fn multiply_witnesses(
        &mut self,
        group: &Arc<GroupWitnesses>,
        proofs: &mut [PartialProof],
    ) -> Result<(), Error> {
        let arrived = group.withdraw();
        for proof in &mut *proofs {
            if let Some(&sums) = arrived.get(&proof.partition) {
                proof.add_witness_sums(sums);
            }
        }
        let is_left = |proof: &&mut PartialProof| proof.multiplied_on.is_none();
        let own: Vec<_> = proofs.iter_mut().filter(is_left).collect();
        if own.is_empty() {
            return Ok(());
        }

        let mut witnesses: Vec<_> = own.iter().map(|proof| &*proof.witness).collect();
        let offered = self.claim_to_fill_batch(group, &witnesses);
        witnesses.extend(offered.iter().map(|offer| &*offer.witness));
        let device = self.device;
        let sums = self.run_device(ProofPart::Witness, &witnesses)?;
        let mut sums = sums.into_iter().map(|sums| WitnessSums { sums, device });
        for (proof, sums) in own.into_iter().zip(&mut sums) {
            proof.add_witness_sums(sums);
        }
        for (offer, sums) in offered.into_iter().zip(sums) {
            offer.deliver(sums);
        }
        Ok(())
    }

    /// Takes as many of other groups' witnesses as the last batch of the group's `own` has room for.
    fn claim_to_fill_batch(
        &self,
        group: &Arc<GroupWitnesses>,
        own: &[&Witness<Scalar>],
    ) -> Vec<OfferedWitness> {
        let offered = self.key.sharing_groups.offers_to(group);
        if offered.is_empty() {
            return offered;
        }
        let all = (own.iter().copied()).chain(offered.iter().map(|offer| &*offer.witness));
        let most_wide = all.map(|witness| witness.wide().count()).max();
        let batch_size = self.loaded_key.best_batch_size(most_wide.unwrap_or(0));
        let room = own.len().next_multiple_of(batch_size.get()) - own.len();
        let claimed = offered.into_iter().filter(OfferedWitness::claim);
        claimed.take(room).collect()
    }

    /// Has the device compute one part of each witness's sums.
    pub fn run_device(
        &mut self,
        part: ProofPart,
        witnesses: &[&Witness<Scalar>],
    ) -> Result<Vec<QuerySums>, Error> {
        let Self {
            token, loaded_key, ..
        } = *self;
        self.as_device_stage(|on_lease| loaded_key.prove(witnesses, part, token, on_lease))
    }

    /// Runs `prove` as the timeline's device stage. It is given a function to call when it gets the
    /// device's lease.
    fn as_device_stage<T>(
        &mut self,
        prove: impl FnOnce(&dyn Fn()) -> Result<(T, StageTimes), DeviceError>,
    ) -> Result<T, Error> {
        // The stage starts only when the device's lease is granted.
        let stage = OnceCell::new();
        let on_lease = || _ = stage.get_or_init(|| self.start_stage(Stage::Device));
        let (sums, times) = prove(&on_lease).map_err(|error| self.key.files.blame(error))?;
        if let Some(stage) = stage.into_inner() {
            stage.end_with_kernel_time(times.total());
        }
        self.loaded_key.record_use(times.total());
        self.timings.device += times;
        Ok(sums)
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
