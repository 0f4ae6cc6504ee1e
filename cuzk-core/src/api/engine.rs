//! The engine's public methods, except those for Filecoin.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bellpepper_core::Circuit;
use blstrs::Scalar;
use cuzk_gpu::{Device, JobToken, KeyShape, Reference};
use cuzk_synth::{CompiledCircuit, Witness};

use super::background::Background;
use super::bases::Bases;
use crate::job::discovery::open_devices;
use crate::job::{blocking, Job, Scheduler};
use crate::keys::derived::{agrees_with_stock_key, lock_work_directory, Derivation};
use crate::keys::{self, KeyFile, ProvingKey};
use crate::prove::{borrow, preload};
use crate::{
    Config, DeviceError, Direction, Error, Group, Key, Priority, Prover, ScalarField,
    SkippedDevice, Stage, Status,
};

/// Schedules proofs on its devices, by priority and within its memory budgets. Clones share it.
///
/// A process needs one. It [registers](Self::register) circuits, which gives a [`Prover`] for each.
///
/// ```
/// use cuzk_core::{Config, DeviceChoice, Engine};
///
/// let config = Config::default().device(DeviceChoice::Cpu).host_memory(4 << 30);
/// let engine = Engine::new(config)?;
/// assert!(engine.device().starts_with("cpu"));
/// assert_eq!(engine.status().jobs, 0);
/// # Ok::<(), cuzk_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Engine {
    pub(crate) scheduler: Arc<Scheduler>,
    skipped_devices: Arc<[SkippedDevice]>,
}

impl Engine {
    /// Opens the devices.
    pub fn new(config: Config) -> Result<Self, Error> {
        let found = open_devices(&config)?;
        Ok(Self {
            skipped_devices: found.skipped.into(),
            ..Self::with_devices(config, found.devices)?
        })
    }

    pub(crate) fn with_devices(
        config: Config,
        devices: Vec<Arc<dyn Device>>,
    ) -> Result<Self, Error> {
        let devices = match &config.device_wrapper {
            Some(wrap) => devices.into_iter().map(&**wrap).collect(),
            None => devices,
        };
        Ok(Self {
            scheduler: Scheduler::new(config, devices)?,
            skipped_devices: Arc::default(),
        })
    }

    pub(crate) fn config(&self) -> &Config {
        &self.scheduler.config
    }

    pub(crate) fn first_device(&self) -> Result<&dyn Device, Error> {
        let devices = &self.scheduler.devices;
        let first = devices.in_service().next().ok_or(Error::NoDevice)?;
        Ok(&*devices[first].device)
    }

    /// Reads the engine's own accounts, without disturbing any device.
    pub fn status(&self) -> Status {
        let scheduler = &self.scheduler;
        let (circuits, keys) = scheduler.keys.status();
        let running = scheduler.admission.running();
        let devices = scheduler.devices.iter().enumerate();
        Status {
            devices: devices
                .map(|(index, state)| state.status(scheduler.keys.profile(index)))
                .collect(),
            skipped_devices: self.skipped_devices.to_vec(),
            circuits,
            keys,
            jobs: running.len(),
            running,
            host_memory_used: scheduler.host_memory_used() as u64,
            host_memory_budget: scheduler.memory.total() as u64,
        }
    }

    /// One line that says what the devices are.
    pub fn device(&self) -> String {
        let devices = self
            .status()
            .devices
            .into_iter()
            .map(|device| device.description);
        devices.collect::<Vec<_>>().join(" and ")
    }

    /// The bytes that any process uses on the fullest of its GPUs; `None` without one. Asking stalls
    /// them for a moment.
    pub fn device_memory_in_use(&self) -> Option<u64> {
        self.scheduler
            .devices
            .iter()
            .filter_map(|state| state.device.memory_in_use())
            .max()
    }

    /// Refuses new jobs from now on, and waits until those already admitted have ended.
    pub async fn shutdown(&self) {
        self.scheduler.admission.drain().await;
    }

    /// Compiles a circuit and loads its key, a file as `bellperson::groth16::Parameters::write`
    /// writes it or a bellman ceremony leaves it. The file is kept open, so that an evicted key can be
    /// loaded again.
    ///
    /// The circuit's values are never asked for. The key's counts are checked against the circuit,
    /// and every point against its curve. If [`Config::derived_keys`] holds a key that was derived
    /// from this one, proofs use that.
    pub async fn register<C>(&self, blank: C, key: impl AsRef<Path>) -> Result<Prover, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        self.register_key(blank, key.as_ref()).await
    }

    /// [`Self::register`] for any [`Key`]: a path, bellperson's `Parameters`, or their bytes.
    pub async fn register_key<C>(&self, blank: C, key: impl Into<Key>) -> Result<Prover, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let job = Job::admit(&self.scheduler, Priority::Normal)?;
        let (engine, key) = (self.clone(), key.into());
        let prover = job.compute(Stage::Compile, move || engine.compile(blank, key));
        let prover = prover.await?;
        preload(&job, &prover.circuit).await.map(|()| prover)
    }

    /// [`Self::register_key`] for a caller without an async runtime. It blocks the thread, which may
    /// also be one of a runtime's. The circuit is compiled on that thread, so it may borrow.
    pub fn register_blocking(
        &self,
        blank: impl Circuit<Scalar>,
        key: impl Into<Key>,
    ) -> Result<Prover, Error> {
        let job = Job::admit(&self.scheduler, Priority::Normal)?;
        let stage = job.start_stage(Stage::Compile);
        let prover = self.compile(blank, key.into())?;
        drop(stage);
        Background::start(async move { preload(&job, &prover.circuit).await.map(|()| prover) })?
            .wait()
    }

    fn compile(&self, blank: impl Circuit<Scalar>, key: Key) -> Result<Prover, Error> {
        let file = key.open()?;
        let shape = Arc::new(KeyShape::new(CompiledCircuit::compile(blank)?));
        let stock = ProvingKey::stock(file, shape, self.config().contention.g2_on_cpu)?;
        Ok(Prover::new(&self.scheduler, Priority::Normal, stock))
    }

    /// Writes a new key for a circuit in bellperson's format. An existing file is never replaced.
    ///
    /// This process knew the trapdoor and could have forged proofs, so the key convinces only
    /// those who trust it: use it for tests and benchmarks.
    pub async fn generate_insecure_key<C>(
        &self,
        blank: C,
        key: impl AsRef<Path>,
    ) -> Result<(), Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let engine = self.clone();
        let path = key.as_ref().to_owned();
        blocking(move || {
            let file = keys::NewFile::create(&path)?;
            let shape = KeyShape::new(CompiledCircuit::compile(blank)?);
            keys::generate(engine.config(), engine.first_device()?, &shape, &file)?;
            file.finish()
        })
        .await
    }

    /// Derives from a circuit's key one that gives the same proofs with less work, and writes it to
    /// `derived`. It needs no trapdoor, and so no new trust. An existing file is never replaced.
    /// [`Config::derived_keys`] says under which name [`Self::register`] finds it.
    ///
    /// The more rows of a witness have the same small values as those of `sample`, the faster its
    /// proof is. Those values are stored in the file, so the sample should hold no secret.
    ///
    /// The work takes turns with normal jobs, and borrows about 350 bytes of host memory for each row
    /// of the domain from the keys. If it is interrupted, the same call resumes it from the directory
    /// `<derived>.work`. The file appears only once it has been checked against the key.
    pub async fn derive_key<C>(
        &self,
        blank: C,
        sample: Option<C>,
        key: impl AsRef<Path>,
        derived: impl AsRef<Path>,
    ) -> Result<(), Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let caller = Job::admit(&self.scheduler, Priority::Low)?;
        let path = key.as_ref().to_owned();
        let compile = move || {
            let stock = Arc::new(KeyFile::open(&path)?);
            let shape = KeyShape::new(CompiledCircuit::compile(blank)?);
            let reference = match sample.map(Witness::synthesize).transpose()? {
                Some(sample) => Reference::from_sample(shape.circuit(), &sample)?,
                None => Reference::zero(shape.circuit()),
            };
            Ok((stock, shape, reference))
        };
        let (stock, shape, reference) = caller.compute(Stage::Compile, compile).await?;
        self.write_derived_key(&caller, stock, Arc::new(shape), reference, derived.as_ref())
            .await
    }

    /// Derives a key as this job's work. If a key needs the borrowed memory back, the work stops, and
    /// goes on from its last checkpoint when the memory is free again.
    pub(crate) async fn write_derived_key(
        &self,
        job: &Arc<Job>,
        stock: Arc<KeyFile>,
        shape: Arc<KeyShape>,
        reference: Reference,
        output: &Path,
    ) -> Result<(), Error> {
        // No key gives up its memory for a derivation that cannot even start.
        let path = output.to_owned();
        blocking(move || {
            keys::NewFile::check_absent(&path).and_then(|()| lock_work_directory(&path))
        })
        .await?;
        let reference = Arc::new(reference);
        loop {
            let token = JobToken::taking_turns();
            let _cancel_on_drop = scopeguard::guard(token.clone(), |token| token.cancel());
            let least_bytes = Derivation::host_bytes(&shape);
            let overlap_bytes = Derivation::overlap_bytes(&shape);
            // Overlapping saves a fifth of the time, which is not worth moving any key for.
            let overlaps = least_bytes + overlap_bytes <= self.scheduler.memory.keys.free();
            let loan = borrow(
                job,
                least_bytes + usize::from(overlaps) * overlap_bytes,
                &token,
            )
            .await?;

            let (engine, job, output) = (self.clone(), job.clone(), output.to_owned());
            let (stock, shape, reference) = (stock.clone(), shape.clone(), reference.clone());
            let derive = move || {
                // Locals drop in reverse order, so the memory is back before the job can end.
                let (_job, _loan) = (job, loan);
                let derivation = Derivation {
                    config: engine.config(),
                    device: engine.first_device()?,
                    token: &token,
                    stock: &stock,
                    shape: &shape,
                    reference: &reference,
                    overlaps,
                };
                derivation.write(&output, |key| agrees_with_stock_key(&derivation, &key))
            };
            match blocking(derive).await {
                Err(Error::Device(DeviceError::Cancelled)) => {}
                outcome => return outcome,
            }
        }
    }

    /// `Σ scalars[i] · bases[i]` over BLS12-381's G1 or G2, Pallas or Vesta. Blocks the thread.
    /// [`Self::load_bases`] saves uploading the same bases again.
    pub fn msm<G: Group>(&self, bases: &[G], scalars: &[G::Scalar]) -> Result<G::Curve, Error> {
        Ok(G::on(self.first_device()?).msm(&JobToken::default(), bases, scalars)?)
    }

    /// Keeps bases on the GPU, for a caller that multiplies them many times. Keys do without their memory
    /// from then on, but do not give up what they have, so load bases first. Blocks the thread.
    pub fn load_bases<G: Group>(&self, bases: &[G]) -> Result<Bases<G>, Error> {
        Ok(Bases(G::on(self.first_device()?).load_bases(bases)?))
    }

    /// The number-theoretic transform of a power-of-two number of scalars of BLS12-381, Pallas or
    /// Vesta, in place and in natural order. Blocks the thread.
    ///
    /// Its root is `ROOT_OF_UNITY`, squared until its order is the number of values.
    ///
    /// ```
    /// use cuzk_core::{blstrs::Scalar, Config, Direction, Engine};
    ///
    /// let engine = Engine::new(Config::default())?;
    /// let mut values = [5, 3].map(Scalar::from);
    /// engine.ntt(&mut values, Direction::Forward)?;
    /// assert_eq!(values, [5 + 3, 5 - 3].map(Scalar::from));
    /// # Ok::<(), cuzk_core::Error>(())
    /// ```
    pub fn ntt<F: ScalarField>(&self, values: &mut [F], direction: Direction) -> Result<(), Error> {
        Ok(F::Group::on(self.first_device()?).ntt(&JobToken::default(), values, direction)?)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.device()).finish()
    }
}
