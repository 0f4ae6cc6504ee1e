//! The engine: one device, and the workers that keep it fed.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bellpepper_core::Circuit;
use blstrs::Scalar;
use cuzk_gpu::{Device, KeyShape};
use cuzk_synth::CompiledCircuit;
use tokio::sync::Semaphore;
use tokio::task::JoinError;

use crate::key::{self, KeyFile};
use crate::{Config, Direction, Error, Group, Prover, ScalarField};

/// One worker prepares a witness or finishes a proof while the other has the device. This also
/// bounds the witnesses in memory, however many proofs are waiting.
const WORKERS: usize = 2;

/// Proves on one device. Clones share it, and any number of proofs may be awaited at once.
#[derive(Clone)]
pub struct Engine {
    pub(crate) config: Arc<Config>,
    pub(crate) device: Arc<dyn Device>,
    pub(crate) workers: Workers,
    #[cfg(feature = "filecoin")]
    pub(crate) keys: Arc<crate::filecoin::LoadedKeys>,
}

impl Engine {
    /// Opens the device.
    pub fn new(config: Config) -> Result<Self, Error> {
        Ok(Self {
            device: cuzk_gpu::open(config.device)?,
            config: Arc::new(config),
            workers: Workers(Arc::new(Semaphore::new(WORKERS))),
            #[cfg(feature = "filecoin")]
            keys: Arc::default(),
        })
    }

    /// One line that says what the device is.
    pub fn device(&self) -> String {
        self.device.description()
    }

    /// The bytes of the GPU's memory that any process uses; `None` on the CPU. Asking stalls the
    /// GPU for a moment.
    pub fn device_memory_in_use(&self) -> Option<u64> {
        self.device.memory_in_use()
    }

    /// Compiles a circuit and loads its key, a file as `bellperson::groth16::Parameters::write`
    /// writes it. The key stays on the device until the last clone of the result is dropped.
    ///
    /// The circuit's values are never asked for. The key's counts are checked against the circuit,
    /// and every point against its curve.
    pub async fn register<C>(&self, blank: C, key: impl AsRef<Path>) -> Result<Prover, Error>
    where
        C: Circuit<Scalar> + Send + 'static,
    {
        let (engine, path) = (self.clone(), key.as_ref().to_owned());
        blocking(move || {
            let file = KeyFile::open(&path)?;
            Prover::load(&engine, CompiledCircuit::compile(blank)?, &file)
        })
        .await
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
        let (engine, path) = (self.clone(), key.as_ref().to_owned());
        blocking(move || {
            let file = key::NewFile::create(&path)?;
            key::generate(
                &engine,
                &KeyShape::new(CompiledCircuit::compile(blank)?),
                &file,
            )?;
            file.finish()
        })
        .await
    }

    /// `Σ scalars[i] · bases[i]` over BLS12-381's G1 or G2, Pallas or Vesta. Blocks the thread.
    pub fn msm<G: Group>(&self, bases: &[G], scalars: &[G::Scalar]) -> Result<G::Curve, Error> {
        Ok(G::on(&*self.device).msm(bases, scalars)?)
    }

    /// The number-theoretic transform of a power-of-two number of scalars of BLS12-381, Pallas or
    /// Vesta, in place and in natural order. Blocks the thread.
    ///
    /// Its root is `ROOT_OF_UNITY`, squared until its order is the number of values.
    pub fn ntt<F: ScalarField>(&self, values: &mut [F], direction: Direction) -> Result<(), Error> {
        Ok(F::Group::on(&*self.device).ntt(values, direction)?)
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.device()).finish()
    }
}

/// Admits work to the device in the order in which it asks.
#[derive(Clone)]
pub(crate) struct Workers(Arc<Semaphore>);

impl Workers {
    /// Waits for a free worker and starts `work` on it. Dropping this future before then cancels.
    pub async fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Running<T> {
        let permit = self.0.clone().acquire_owned().await;
        Running(tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        }))
    }
}

/// Work that goes on by itself. If it panics, only its own caller sees an error.
pub(crate) struct Running<T>(pub tokio::task::JoinHandle<Result<T, Error>>);

impl<T> Running<T> {
    pub async fn finish(self) -> Result<T, Error> {
        let aborted = |error: JoinError| Error::Aborted(error.to_string());
        self.0.await.map_err(aborted)?
    }
}

/// Runs work that needs no worker.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    Running(tokio::task::spawn_blocking(work)).finish().await
}
