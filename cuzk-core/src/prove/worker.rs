//! The steps that a worker runs on its thread: computing witnesses, running the device, and verifying.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use blstrs::Scalar;
use cuzk_gpu::{JobToken, ProofPart, QuerySums};
use cuzk_synth::Witness;
use rand::rngs::OsRng;
use rand::SeedableRng;
use rand_chacha::ChaCha20Rng;
use rayon::prelude::*;

use super::batching::{GroupWitnesses, OfferedWitness};
use super::groth16;
use super::witness::{DeviceSums, PartialProof, ProofResult, WitnessSource};
use crate::job::devices::WorkerSeat;
use crate::job::Job;
use crate::keys::{LoadedCopy, ProvingKey};
use crate::{DeviceError, Error, Event, Stage};

/// What one attempt of a group works with. Fields drop in order and the job is last, so an engine that
/// has drained holds no permit.
pub(super) struct Admitted {
    pub group: Arc<GroupWitnesses>,
    pub key: Arc<ProvingKey>,
    pub source: WitnessSource,
    /// The job's token, which may also be preempted.
    pub token: JobToken,
    pub job: Arc<Job>,
}

impl Admitted {
    /// Computes a partition's witness. `event` names the worker and the device, if there are any yet.
    pub fn compute_witness(&self, partition: usize, event: Event) -> Result<PartialProof, Error> {
        self.token.check_may_start()?;
        let start = Instant::now();
        let _stage = self.job.record.start(Event {
            stage: Stage::Witness,
            partition: Some(partition),
            ..event
        });
        let circuit = self.key.shape.circuit();
        let recycled = self.job.scheduler.recycler.take(circuit.columns());
        let (witness, inputs) =
            (self.token).compute(|| (self.source.compute)(partition, recycled))?;
        // One witness of the wrong shape makes a device refuse its whole batch, which may be another
        // job's.
        circuit.check_shape(&witness).map_err(DeviceError::from)?;
        self.job.timings.lock().witness += start.elapsed();
        Ok(PartialProof {
            partition,
            witness,
            inputs,
            quotient: None,
            witness_sums: None,
        })
    }
}

/// A partition's proof or the reason why it has none, and the devices that computed its sums.
pub(super) struct Finished {
    pub partition: usize,
    pub result: ProofResult,
    pub devices: Vec<usize>,
}

/// A thread's right to work for one device, with the key that is loaded there.
pub(super) struct Worker {
    pub copy: Arc<LoadedCopy>,
    pub seat: WorkerSeat,
    pub admitted: Arc<Admitted>,
}

impl Worker {
    fn event(&self, stage: Stage, partition: Option<usize>) -> Event {
        Event {
            partition,
            worker: Some(self.seat.number),
            device: Some(self.seat.device),
            ..self.admitted.job.event(stage)
        }
    }

    /// Proves a lone partition from its witness to its verified proof.
    pub fn prove_whole(&self, partition: usize) -> Result<Vec<Finished>, Error> {
        let event = self.event(Stage::Witness, None);
        let mut proof = self.admitted.compute_witness(partition, event)?;
        let sums = self.run_device(ProofPart::Whole, &[&proof.witness], Some(partition))?;
        proof.quotient = Some(sums[0]);
        Ok(self.finish(vec![proof], Some(partition)))
    }

    /// Gives a partition its witness and its MSM over the H query, unless that is `known`.
    pub fn prove_quotient(
        &self,
        partition: usize,
        known: Option<DeviceSums>,
    ) -> Result<PartialProof, Error> {
        let admitted = &self.admitted;
        let compute = || admitted.compute_witness(partition, self.event(Stage::Witness, None));
        let mut proof = admitted.group.get_or_compute(partition, compute)?;
        proof.quotient = match known {
            Some(sums) => Some(sums),
            None => {
                Some(self.run_device(ProofPart::Quotient, &[&proof.witness], Some(partition))?[0])
            }
        };
        Ok(proof)
    }

    /// Adds the sums over the L, A and B queries to each of a group's proofs, and finishes them. Some
    /// sums may have come from another group's pass. The pass for the others also serves later groups.
    pub fn prove_rest(&self, mut proofs: Vec<PartialProof>) -> Result<Vec<Finished>, Error> {
        let arrived = self.admitted.group.withdraw();
        for proof in &mut proofs {
            proof.witness_sums = arrived.get(&proof.partition).copied();
        }
        let own = proofs
            .iter_mut()
            .filter(|proof| proof.witness_sums.is_none());
        let own: Vec<_> = own.collect();
        if !own.is_empty() {
            let mut witnesses: Vec<_> = own.iter().map(|proof| &*proof.witness).collect();
            let offered = self.claim_to_fill_batch(&witnesses);
            witnesses.extend(offered.iter().map(|offer| &*offer.witness));
            let mut sums = self
                .run_device(ProofPart::Witness, &witnesses, None)?
                .into_iter();
            for (proof, sums) in own.into_iter().zip(&mut sums) {
                proof.witness_sums = Some(sums);
            }
            for (offer, sums) in offered.into_iter().zip(sums) {
                offer.deliver(sums);
            }
        }
        Ok(self.finish(proofs, None))
    }

    /// Takes as many of other groups' witnesses as the last batch of the group's `own` has room for.
    fn claim_to_fill_batch(&self, own: &[&Witness<Scalar>]) -> Vec<OfferedWitness> {
        let Admitted { group, job, .. } = &*self.admitted;
        let offered = job.scheduler.sharing_groups.offers_to(group);
        if offered.is_empty() {
            return offered;
        }
        let all = (own.iter().copied()).chain(offered.iter().map(|offer| &*offer.witness));
        let most_wide = all.map(|witness| witness.wide().count()).max();
        let batch_size = self.copy.on_device.best_batch_size(most_wide.unwrap_or(0));
        let room = own.len().next_multiple_of(batch_size.get()) - own.len();
        let claimed = offered.into_iter().filter(OfferedWitness::claim);
        claimed.take(room).collect()
    }

    /// Has the device compute one part of each witness's sums.
    fn run_device(
        &self,
        part: ProofPart,
        witnesses: &[&Witness<Scalar>],
        partition: Option<usize>,
    ) -> Result<Vec<DeviceSums>, Error> {
        let Admitted {
            key, token, job, ..
        } = &*self.admitted;
        // The stage starts only when the device's lease is granted.
        let stage = OnceCell::new();
        let on_lease =
            || _ = stage.get_or_init(|| job.record.start(self.event(Stage::Device, partition)));
        let proved = self.copy.on_device.prove(witnesses, part, token, &on_lease);
        let (sums, times) = proved.map_err(|error| key.blame(error))?;
        if let Some(stage) = stage.into_inner() {
            stage.end_with_kernel_time(times.total());
        }
        job.timings.lock().device += times;
        let device = self.seat.device;
        Ok(sums
            .into_iter()
            .map(|sums| DeviceSums { sums, device })
            .collect())
    }

    /// Turns complete sums into proofs, and recycles the witnesses.
    fn finish(&self, proofs: Vec<PartialProof>, partition: Option<usize>) -> Vec<Finished> {
        let Admitted {
            key,
            job,
            group,
            source,
            ..
        } = &*self.admitted;
        let start = Instant::now();
        let _stage = job.record.start(self.event(Stage::Finish, partition));
        let finish = |proof: &PartialProof| Finished {
            partition: proof.partition,
            result: blind_and_verify(key, proof, source),
            devices: proof.parts().map(|part| part.device).collect(),
        };
        let finished = job
            .token
            .compute(|| proofs.par_iter().map(finish).collect());
        for proof in proofs {
            job.scheduler
                .recycler
                .recycle(proof.witness, &group.permits);
        }
        job.timings.lock().finish += start.elapsed();
        finished
    }
}

/// Every proof that the engine returns comes from here, so it is blinded and it verifies. If it does
/// not verify, the rows are evaluated to tell a bad witness from a bad key or device.
fn blind_and_verify(
    key: &ProvingKey,
    partial: &PartialProof,
    source: &WitnessSource,
) -> ProofResult {
    let mut sums = QuerySums::default();
    partial.parts().for_each(|part| sums += part.sums);
    let unblinded = groth16::assemble(&key.verifying_key, &sums);
    let proof = match &source.blinding_seeds {
        Some(seeds) => {
            let rng = ChaCha20Rng::from_seed(seeds[partial.partition]);
            groth16::blind(&key.verifying_key, &unblinded, rng)
        }
        None => groth16::blind(&key.verifying_key, &unblinded, OsRng),
    };
    if groth16::verify(&key.verifying_key, &proof, &partial.inputs) {
        return Ok(proof);
    }
    Err(
        match key
            .shape
            .circuit()
            .first_unsatisfied_row(&partial.witness)?
        {
            Some(row) => Error::Unsatisfied { row },
            None => Error::Rejected {
                key: key.path().into(),
            },
        },
    )
}
