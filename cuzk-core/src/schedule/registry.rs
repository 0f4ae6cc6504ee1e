//! The circuits that an engine can prove, and the files that their keys are loaded from.

use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::{KeyShape, PinnedChunks};

use super::key_cache::{CacheEntry, KeyCache};
use crate::key::KeyFile;
use crate::Error;

/// Where a circuit's B query in G2 is multiplied if the engine has a CPU pool for that.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum G2Location {
    CpuPoolIfEnabled,
    /// The query is too large for the CPU to keep up with the device.
    #[cfg_attr(not(feature = "filecoin"), allow(dead_code))]
    Device,
}

/// One form of a circuit's proving key: an open file, from which it can be loaded at any time, and
/// the copies that are loaded now. Dropping it unloads them.
pub(crate) struct ProvingKey {
    pub file: Arc<KeyFile>,
    pub shape: Arc<KeyShape>,
    pub g2_location: G2Location,
    pub cached: Arc<CacheEntry>,
    /// The chunks in pinned memory, which the copies on all GPUs share.
    pub pinned: PinnedChunks,
}

impl ProvingKey {
    /// The error for a satisfying witness whose proof with this key did not verify.
    pub(super) fn rejected(&self) -> Error {
        let key = self.file.path().into();
        Error::Rejected { key }
    }
}

/// A compiled circuit with its keys.
pub(crate) struct RegisteredCircuit {
    pub name: String,
    pub verifying_key: VerifyingKey<Bls12>,
    proving_key: Arc<ProvingKey>,
}

impl RegisteredCircuit {
    /// Checks that the file is a key for this shape, and makes the key known to the cache.
    pub fn new(
        cache: &KeyCache,
        name: String,
        shape: KeyShape,
        file: KeyFile,
        g2_location: G2Location,
    ) -> Result<Arc<Self>, Error> {
        file.check_counts(&shape)?;
        let verifying_key = file.verifying_key()?;
        let proving_key = Arc::new(ProvingKey {
            file: Arc::new(file),
            shape: Arc::new(shape),
            g2_location,
            cached: cache.new_entry(name.clone()),
            pinned: PinnedChunks::default(),
        });
        Ok(Arc::new(Self {
            name,
            verifying_key,
            proving_key,
        }))
    }

    /// The key to prove with. A job asks once and uses that key throughout, because all the sums of
    /// one proof must come from the same form of the key.
    pub fn proving_key(&self) -> Arc<ProvingKey> {
        self.proving_key.clone()
    }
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
