//! The handle that proves a registered circuit.

use std::fmt;
use std::future::Future;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bellpepper_core::Circuit;
use bellperson::groth16::{Proof, VerifyingKey};
use blstrs::{Bls12, Scalar};
use cuzk_gpu::MAX_BATCHED_WITNESSES;
use cuzk_synth::Witness;
use futures_util::{stream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use rand::{Rng, RngCore};
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::background::Background;
use crate::job::{Job, Scheduler};
use crate::keys::{CircuitHandle, ProvingKey};
use crate::prove::{prove_partitions, BlindingSeed, ProofResult, WitnessAndInputs, WitnessSource};
use crate::{DeviceError, Error, KeyProblem, Priority, Stage, Timings};

/// One batch is synthesized while the one before it is proved.
const BATCHES_IN_FLIGHT: usize = 2;

type WitnessResult = Result<Witness<Scalar>, Error>;

/// Proves one circuit. [`Engine::register`](crate::Engine::register) makes it. Clones share its
/// key, which is unloaded when the last is dropped.
///
/// ```
/// use cuzk_core::bellpepper_core::{num::AllocatedNum, Circuit, ConstraintSystem, SynthesisError};
/// use cuzk_core::bellperson::groth16::{generate_random_parameters, prepare_verifying_key, verify_proof};
/// use cuzk_core::blstrs::{Bls12, Scalar};
/// use cuzk_core::rand::{rngs::StdRng, SeedableRng};
/// use cuzk_core::{Config, Engine};
///
/// /// Publishes the square of a secret.
/// struct Square(u64);
///
/// impl Circuit<Scalar> for Square {
///     fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
///         let root = AllocatedNum::alloc(&mut *cs, || Ok(self.0.into()))?;
///         root.square(&mut *cs)?.inputize(cs)
///     }
/// }
///
/// let seeded = || StdRng::seed_from_u64(1);
/// let params = generate_random_parameters::<Bls12, _, _>(Square(0), &mut seeded())?;
/// let prover = Engine::new(Config::default())?.register_blocking(Square(0), &params)?;
///
/// let proof = prover.prove_blocking(Square(7))?;
/// assert!(verify_proof(&prepare_verifying_key(&params.vk), &proof, &[49.into()])?);
///
/// // A test can repeat a proof, and see where its time went.
/// let timed = prover.with_timings(|timings| println!("{timings:?}"));
/// let prove = || timed.with_rng(seeded()).prove_blocking(Square(7));
/// assert_eq!(prove()?, prove()?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Prover {
    pub(crate) circuit: Arc<CircuitHandle>,
    pub(crate) stock: Arc<ProvingKey>,
    scheduler: Arc<Scheduler>,
    priority: Priority,
    rng: Option<Arc<Mutex<dyn RngCore + Send>>>,
    cancellation: CancellationToken,
    timings_observer: Option<Arc<dyn Fn(Timings) + Send + Sync>>,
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
            rng: None,
            cancellation: CancellationToken::new(),
            timings_observer: None,
        }
    }

    /// A clone whose proofs have this priority.
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self {
            priority,
            ..self.clone()
        }
    }

    /// A clone whose proofs are blinded from this generator, and not from the operating system's. The same
    /// state and the same calls then give the same bytes on every device, though not bellperson's.
    ///
    /// Whoever can predict the generator can test guesses of the witness against a proof.
    pub fn with_rng(&self, rng: impl RngCore + Send + 'static) -> Self {
        Self {
            rng: Some(Arc::new(Mutex::new(rng))),
            ..self.clone()
        }
    }

    /// A clone whose calls end with [`DeviceError::Cancelled`] once this token is cancelled. That is how
    /// another thread stops a blocking call. A circuit's own `synthesize` is not interrupted.
    pub fn with_cancellation(&self, token: CancellationToken) -> Self {
        Self {
            cancellation: token,
            ..self.clone()
        }
    }

    /// A clone that tells `observer` where the time of each call went, just before the call returns its proofs.
    pub fn with_timings(&self, observer: impl Fn(Timings) + Send + Sync + 'static) -> Self {
        Self {
            timings_observer: Some(Arc::new(observer)),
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
        let mut source = WitnessSource::kept(witness);
        source.blinding_seeds = self.draw_seeds(1).map(Arc::from);
        let result = self.prove_witnesses(&job, 1, source).await?.remove(0);
        result.inspect(|_| self.report_timings(&job))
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
        let prove_batch = |batch: Vec<C>| {
            let (prover, job, seeds) = (self.clone(), job.clone(), self.draw_seeds(batch.len()));
            async move {
                let (stock, own_job) = (prover.stock.clone(), job.clone());
                let synthesize = move || Ok(synthesize(&own_job, &stock, batch));
                let witnesses = prover.unless_cancelled(job.prepare(Stage::Witness, synthesize));
                prover.prove_batch(&job, witnesses.await?, seeds).await
            }
        };
        let results = stream::iter(batches).map(prove_batch);
        let results = results.buffered(BATCHES_IN_FLIGHT).try_concat().await;
        results.inspect(|_| self.report_timings(&job))
    }

    /// [`Self::prove`] for a caller without an async runtime. It blocks the thread, which may also be
    /// one of a runtime's. The circuit is synthesized on that thread, so it may borrow.
    pub fn prove_blocking(&self, circuit: impl Circuit<Scalar>) -> Result<Proof<Bls12>, Error> {
        let job = Job::admit(&self.scheduler, self.priority)?;
        let witness = timed_synthesis(&job, circuit)?;
        let result = self.start_batch(&job, vec![Ok(witness)])?.wait()?.remove(0);
        result.inspect(|_| self.report_timings(&job))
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
            let witnesses = job.token.compute(|| synthesize(&job, &self.stock, batch));
            if let Some(earlier) = running.replace(self.start_batch(&job, witnesses)?) {
                results.extend(earlier.wait()?);
            }
        }
        if let Some(last) = running {
            results.extend(last.wait()?);
        }
        self.report_timings(&job);
        Ok(results)
    }

    fn draw_seeds(&self, count: usize) -> Option<Vec<BlindingSeed>> {
        let mut rng = self.rng.as_ref()?.lock();
        Some((0..count).map(|_| (*rng).gen()).collect())
    }

    fn report_timings(&self, job: &Job) {
        if let Some(observer) = &self.timings_observer {
            let timings = *job.timings.lock();
            observer(timings);
        }
    }

    async fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let outcome = self.cancellation.run_until_cancelled(work).await;
        outcome.unwrap_or(Err(DeviceError::Cancelled.into()))
    }

    fn start_batch(
        &self,
        job: &Arc<Job>,
        witnesses: Vec<WitnessResult>,
    ) -> Result<Background<Vec<ProofResult>>, Error> {
        let (prover, job, seeds) = (self.clone(), job.clone(), self.draw_seeds(witnesses.len()));
        Background::start(async move { prover.prove_batch(&job, witnesses, seeds).await })
    }

    /// Proves the witnesses that there are, and keeps the errors of the others in their places.
    async fn prove_batch(
        &self,
        job: &Arc<Job>,
        witnesses: Vec<WitnessResult>,
        seeds: Option<Vec<BlindingSeed>>,
    ) -> Result<Vec<ProofResult>, Error> {
        let mut good = Vec::new();
        let set_aside = |witness: WitnessResult| witness.map(|w| good.push(Arc::new(w)));
        let outcomes: Vec<_> = witnesses.into_iter().map(set_aside).collect();
        let count = good.len();
        let mut source = WitnessSource::kept(move |index| {
            let witness: &Arc<Witness<Scalar>> = &good[index];
            Ok((witness.clone(), witness.public_inputs()))
        });
        source.blinding_seeds = seeds.map(|seeds| {
            let of_good = seeds
                .into_iter()
                .zip(&outcomes)
                .filter(|(_, outcome)| outcome.is_ok());
            of_good.map(|(seed, _)| seed).collect()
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
        let proving = prove_partitions(job, &self.circuit, &self.stock.shape, count, source);
        match self.unless_cancelled(proving).await {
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

fn timed_synthesis(job: &Job, circuit: impl Circuit<Scalar>) -> WitnessResult {
    let start = Instant::now();
    let witness = Witness::synthesize(circuit)?;
    job.timings.lock().witness += start.elapsed();
    Ok(witness)
}

/// Computes the witnesses in parallel, and checks that each has the registered circuit's shape.
fn synthesize<C: Circuit<Scalar> + Send>(
    job: &Job,
    key: &ProvingKey,
    circuits: Vec<C>,
) -> Vec<WitnessResult> {
    let witness = |circuit| {
        let synthesized = catch_unwind(AssertUnwindSafe(|| timed_synthesis(job, circuit)));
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
