//! The handle that proves a registered circuit.

use std::fmt;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};

use bellpepper_core::Circuit;
use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use cuzk_gpu::MAX_BATCHED_WITNESSES;
use cuzk_synth::Witness;
use futures_util::{stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::background::Background;
use crate::job::{Job, Scheduler};
use crate::keys::{CircuitHandle, ProvingKey};
use crate::prove::{prove_partitions, ProofResult, WitnessAndInputs, WitnessSource};
use crate::{Error, KeyProblem, Priority, Stage};

/// One batch is synthesized while the one before it is proved.
const BATCHES_IN_FLIGHT: usize = 2;

type WitnessResult = Result<Witness<Scalar>, Error>;

/// Proves one circuit. [`Engine::register`](crate::Engine::register) makes it. Clones share its
/// key, which is unloaded when the last is dropped.
#[derive(Clone)]
pub struct Prover {
    pub(crate) circuit: Arc<CircuitHandle>,
    pub(crate) stock: Arc<ProvingKey>,
    scheduler: Arc<Scheduler>,
    priority: Priority,
}

impl Prover {
    /// Makes the key known to the key manager, which plans for jobs of this priority.
    pub(crate) fn new(scheduler: &Arc<Scheduler>, priority: Priority, stock: ProvingKey) -> Self {
        let stock = Arc::new(stock);
        Self {
            circuit: Arc::new(scheduler.keys.register(priority, stock.clone())),
            stock,
            scheduler: scheduler.clone(),
            priority,
        }
    }

    /// A clone whose proofs have this priority.
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self {
            priority,
            ..self.clone()
        }
    }

    /// Proves the registered circuit with these values. Dropping the future cancels the work.
    pub async fn prove<C>(&self, circuit: C) -> Result<Proof<Bls12>, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let job = Job::admit(&self.scheduler, self.priority)?;
        // Synthesis consumes the circuit, so its witness is kept in case the proof is retried.
        let circuit = Mutex::new(Some(circuit));
        let kept = OnceLock::new();
        let witness = move |_| -> Result<WitnessAndInputs, Error> {
            if let Some(circuit) = circuit.lock().take() {
                let _ = kept.set(Arc::new(Witness::synthesize(circuit)?));
            }
            let witness = kept
                .get()
                .ok_or_else(|| Error::Aborted("there is no witness".into()))?;
            Ok((witness.clone(), witness.public_inputs()))
        };
        let mut results = self
            .prove_witnesses(&job, 1, WitnessSource::kept(witness))
            .await?;
        results.remove(0)
    }

    /// Proves the registered circuit with each of these values, as one job. The witnesses share their
    /// MSMs over the L, A and B queries, up to sixteen at a time.
    ///
    /// Each circuit has its own result, in order, so one that fails to synthesize, panics or is not
    /// satisfied costs no other its proof. The outer error concerns them all: the engine is busy, or
    /// the key or the device has failed.
    pub async fn prove_many<C>(
        &self,
        circuits: impl IntoIterator<Item = C>,
    ) -> Result<Vec<Result<Proof<Bls12>, Error>>, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let job = Job::admit(&self.scheduler, self.priority)?;
        let batches: Vec<_> = batches(circuits).collect();
        let prove_batch = |batch| {
            let (prover, job) = (self.clone(), job.clone());
            async move {
                let stock = prover.stock.clone();
                let witnesses = job.prepare(Stage::Witness, move || Ok(synthesize(&stock, batch)));
                prover.prove_batch(&job, witnesses.await?).await
            }
        };
        let results = stream::iter(batches).map(prove_batch);
        results.buffered(BATCHES_IN_FLIGHT).try_concat().await
    }

    /// [`Self::prove`] for a caller without an async runtime. It blocks the thread, which may also be
    /// one of a runtime's. The circuit is synthesized on that thread, so it may borrow.
    pub fn prove_blocking(&self, circuit: impl Circuit<Scalar>) -> Result<Proof<Bls12>, Error> {
        let job = Job::admit(&self.scheduler, self.priority)?;
        let witness = Witness::synthesize(circuit)?;
        self.start_batch(&job, vec![Ok(witness)])?.wait()?.remove(0)
    }

    /// [`Self::prove_many`] for a caller without an async runtime. It blocks the thread.
    pub fn prove_many_blocking<C: Circuit<Scalar> + Send>(
        &self,
        circuits: impl IntoIterator<Item = C>,
    ) -> Result<Vec<Result<Proof<Bls12>, Error>>, Error> {
        let job = Job::admit(&self.scheduler, self.priority)?;
        let mut results = Vec::new();
        let mut running = None;
        for batch in batches(circuits) {
            let witnesses = job.token.compute(|| synthesize(&self.stock, batch));
            if let Some(earlier) = running.replace(self.start_batch(&job, witnesses)?) {
                results.extend(earlier.wait()?);
            }
        }
        if let Some(last) = running {
            results.extend(last.wait()?);
        }
        Ok(results)
    }

    fn start_batch(
        &self,
        job: &Arc<Job>,
        witnesses: Vec<WitnessResult>,
    ) -> Result<Background<Vec<ProofResult>>, Error> {
        let (prover, job) = (self.clone(), job.clone());
        Background::start(async move { prover.prove_batch(&job, witnesses).await })
    }

    /// Proves the witnesses that there are, and keeps the errors of the others in their places.
    async fn prove_batch(
        &self,
        job: &Arc<Job>,
        witnesses: Vec<WitnessResult>,
    ) -> Result<Vec<ProofResult>, Error> {
        let mut good = Vec::new();
        let set_aside = |witness: WitnessResult| witness.map(|w| good.push(Arc::new(w)));
        let outcomes: Vec<_> = witnesses.into_iter().map(set_aside).collect();
        let count = good.len();
        let source = WitnessSource::kept(move |index| {
            let witness: &Arc<Witness<Scalar>> = &good[index];
            Ok((witness.clone(), witness.public_inputs()))
        });
        let mut results = self.prove_witnesses(job, count, source).await?;
        for (index, outcome) in outcomes.into_iter().enumerate() {
            if let Err(error) = outcome {
                results.insert(index, Err(error));
            }
        }
        Ok(results)
    }

    async fn prove_witnesses(
        &self,
        job: &Arc<Job>,
        count: usize,
        source: WitnessSource,
    ) -> Result<Vec<ProofResult>, Error> {
        let devices = &self.scheduler.devices;
        match prove_partitions(job, &self.circuit, &self.stock.shape, count, source).await {
            // The key is to blame if it has never worked and every device passes its self-test.
            Err(Error::Rejected { key })
                if !self.circuit.has_proved() && devices.in_service().count() == devices.len() =>
            {
                Err(KeyProblem::Mismatched.of(&key))
            }
            outcome => Ok(outcome?.results),
        }
    }

    /// The verifying key from the key file.
    pub fn verifying_key(&self) -> &VerifyingKey<Bls12> {
        &self.stock.verifying_key
    }
}

fn batches<C>(circuits: impl IntoIterator<Item = C>) -> impl Iterator<Item = Vec<C>> {
    let mut circuits = circuits.into_iter().fuse();
    std::iter::from_fn(move || {
        let batch: Vec<C> = circuits.by_ref().take(MAX_BATCHED_WITNESSES).collect();
        (!batch.is_empty()).then_some(batch)
    })
}

/// Computes the witnesses in parallel, and checks that each has the registered circuit's shape.
fn synthesize<C: Circuit<Scalar> + Send>(key: &ProvingKey, circuits: Vec<C>) -> Vec<WitnessResult> {
    let witness = |circuit| {
        let synthesized = catch_unwind(AssertUnwindSafe(|| Witness::synthesize(circuit)));
        let witness = synthesized.map_err(|_| Error::Aborted("the circuit panicked".into()))??;
        key.shape.circuit().check_shape(&witness)?;
        Ok(witness)
    };
    circuits.into_par_iter().map(witness).collect()
}

impl fmt::Debug for Prover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Prover").field(&self.stock.path()).finish()
    }
}
