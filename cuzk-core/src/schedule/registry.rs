//! The circuits that an engine can prove, and the files that their keys are loaded from.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::{KeyShape, KeySource};
use parking_lot::Mutex;

use super::key_cache::{CacheEntry, KeyCache};
use super::semaphore::PrioritySemaphore;
use crate::derived::DerivedKey;
use crate::key::KeyFile;
use crate::{Config, DeviceError, Error, KeyForm, KeyProblem};

/// Where a circuit's B query in G2 is multiplied if the engine has a CPU pool for that.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum G2Location {
    CpuPoolIfEnabled,
    /// The query is too large for the CPU to keep up with the device.
    #[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
    Device,
}

/// The open files that one form of a key is read from.
pub(super) enum KeyFiles {
    Stock(Arc<KeyFile>),
    Derived(Arc<DerivedKey>),
}

impl KeyFiles {
    /// The file that only this form has.
    pub fn path(&self) -> &Path {
        match self {
            Self::Stock(file) => file.path(),
            Self::Derived(key) => key.path(),
        }
    }

    /// The points, for a device to read.
    pub fn points(&self, config: &Config) -> Arc<dyn KeySource> {
        match self {
            Self::Stock(file) => file.points(config),
            Self::Derived(key) => key.points(config),
        }
    }

    /// Names a file in those errors of a device that are that file's.
    pub fn blame(&self, error: DeviceError) -> Error {
        match self {
            Self::Stock(file) => file.blame(error),
            Self::Derived(key) => key.blame(error),
        }
    }
}

/// One form of a circuit's proving key: open files, from which it can be loaded at any time, and
/// the copies that are loaded now. Dropping it unloads them.
pub(crate) struct ProvingKey {
    pub(super) files: KeyFiles,
    pub shape: Arc<KeyShape>,
    pub g2_location: G2Location,
    pub cached: Arc<CacheEntry>,
    /// Jobs that wait for memory for this key take turns to sleep, so that they need one thread.
    pub(super) retries: PrioritySemaphore,
}

impl ProvingKey {
    pub fn form(&self) -> KeyForm {
        self.shape.form()
    }

    /// Sends this key's work to other devices for a while, because this one lacked the memory.
    pub(super) fn avoid_device(&self, device: usize, lack: &Error) {
        let seconds = match lack {
            Error::MemoryTaken(_) => 10,
            _ => 600,
        };
        self.cached.slots[device]
            .avoided
            .set(Duration::from_secs(seconds));
    }

    /// The error for a satisfying witness whose proof with this key did not verify.
    pub(super) fn rejected(&self) -> Error {
        let key = self.files.path().into();
        Error::Rejected { key }
    }
}

/// A compiled circuit with its keys.
pub(crate) struct RegisteredCircuit {
    pub name: String,
    pub verifying_key: VerifyingKey<Bls12>,
    pub stock_file: Arc<KeyFile>,
    pub stock_shape: Arc<KeyShape>,
    g2_location: G2Location,
    /// The key that new jobs get.
    current: Mutex<Arc<ProvingKey>>,
    /// The stock key, for as long as it is the current one or a job uses it.
    stock: Mutex<Weak<ProvingKey>>,
}

impl RegisteredCircuit {
    /// Checks that the file is a key for this shape, and makes it known to the cache. If a good
    /// derived key is found, that one serves.
    pub fn new(
        config: &Config,
        cache: &KeyCache,
        name: String,
        shape: KeyShape,
        file: KeyFile,
        g2_location: G2Location,
    ) -> Result<Arc<Self>, Error> {
        file.check_counts(&shape)?;
        let stock_file = Arc::new(file);
        let stock_shape = Arc::new(shape);
        let files = KeyFiles::Stock(stock_file.clone());
        let stock = new_key(cache, &name, files, &stock_shape, g2_location);
        let circuit = Self {
            name,
            verifying_key: stock_file.verifying_key()?,
            stock_file,
            stock_shape,
            g2_location,
            stock: Mutex::new(Arc::downgrade(&stock)),
            current: Mutex::new(stock),
        };
        if let Some(path) = config.derived_key_path(circuit.stock_file.path()) {
            match circuit.open_derived_key(cache, &path) {
                Ok(derived) => circuit.switch_to(&derived),
                Err(Error::Key {
                    problem: KeyProblem::Missing,
                    ..
                }) => {}
                Err(error) => circuit.warn_of_derived_key(&error),
            }
        }
        Ok(Arc::new(circuit))
    }

    /// The key to prove with. A job asks once and uses that key throughout, because all the sums of
    /// one proof must come from the same form of the key.
    pub fn proving_key(&self) -> Arc<ProvingKey> {
        self.current.lock().clone()
    }

    /// The stock key, whether it is the current one or not.
    pub fn stock_key(&self, cache: &KeyCache) -> Arc<ProvingKey> {
        let mut stock = self.stock.lock();
        stock.upgrade().unwrap_or_else(|| {
            let files = KeyFiles::Stock(self.stock_file.clone());
            let key = new_key(
                cache,
                &self.name,
                files,
                &self.stock_shape,
                self.g2_location,
            );
            *stock = Arc::downgrade(&key);
            key
        })
    }

    /// Opens a key that was derived from the stock key, without switching to it.
    pub fn open_derived_key(
        &self,
        cache: &KeyCache,
        path: &Path,
    ) -> Result<Arc<ProvingKey>, Error> {
        let key = DerivedKey::open(path, self.stock_file.clone(), &self.stock_shape)?;
        let shape = key.shape().clone();
        let files = KeyFiles::Derived(Arc::new(key));
        Ok(new_key(cache, &self.name, files, &shape, self.g2_location))
    }

    /// Gives this key to the jobs that start from now on. It is kept if the old one was, and the
    /// old one is unloaded when its last job ends.
    pub fn switch_to(&self, key: &Arc<ProvingKey>) {
        let mut current = self.current.lock();
        let old = std::mem::replace(&mut *current, key.clone());
        key.cached.set_kept(old.cached.set_kept(false));
        // Unloading may wait for a device, so the lock is released before that.
        drop(current);
    }

    /// Sets whether the current key, and any that follows it, is exempt from eviction.
    #[cfg(any(feature = "filecoin", test))]
    pub fn set_kept(&self, kept: bool) {
        self.current.lock().cached.set_kept(kept);
    }

    /// Says that a derived key is not used because of an error that names its file.
    pub(super) fn warn_of_derived_key(&self, error: &Error) {
        tracing::warn!(circuit = %self.name, "proving with the stock key: {error}");
    }
}

fn new_key(
    cache: &KeyCache,
    name: &str,
    files: KeyFiles,
    shape: &Arc<KeyShape>,
    g2_location: G2Location,
) -> Arc<ProvingKey> {
    Arc::new(ProvingKey {
        files,
        shape: shape.clone(),
        g2_location,
        cached: cache.new_entry(name.into(), shape.form()),
        retries: PrioritySemaphore::new("retries", [1; 4]),
    })
}

/// The circuits that are compiled on demand and found by name. They stay for the engine's life.
#[cfg(feature = "filecoin")]
#[derive(Default)]
pub(crate) struct CircuitRegistry {
    by_name: parking_lot::Mutex<std::collections::HashMap<String, Arc<Registration>>>,
}

#[cfg(feature = "filecoin")]
#[derive(Default)]
struct Registration {
    circuit: std::sync::OnceLock<Arc<RegisteredCircuit>>,
    compiling: parking_lot::Mutex<()>,
}

#[cfg(feature = "filecoin")]
impl CircuitRegistry {
    /// The circuit, if it has been compiled. This never waits for a compilation.
    pub fn get(&self, name: &str) -> Option<Arc<RegisteredCircuit>> {
        self.by_name.lock().get(name)?.circuit.get().cloned()
    }

    /// The circuit, compiled once however many threads ask. After a failure, the next one tries.
    pub fn get_or_compile(
        &self,
        name: String,
        compile: impl FnOnce() -> Result<Arc<RegisteredCircuit>, Error>,
    ) -> Result<Arc<RegisteredCircuit>, Error> {
        let registration = self.by_name.lock().entry(name).or_default().clone();
        let _compiling = registration.compiling.lock();
        if let Some(circuit) = registration.circuit.get() {
            return Ok(circuit.clone());
        }
        let circuit = compile()?;
        Ok(registration.circuit.get_or_init(|| circuit).clone())
    }
}
