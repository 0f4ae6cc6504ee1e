//! Compiles Filecoin's circuits and registers them with an engine.

use std::collections::HashMap;
use std::sync::Arc;

use cuzk_filecoin::CircuitId;
use cuzk_gpu::KeyShape;
use parking_lot::Mutex;

use super::key_checks;
use crate::key::FileStamp;
use crate::schedule::{blocking, G2Location, Job, RegisteredCircuit, Scheduler};
use crate::{Config, Error, Stage};

/// Compiles a circuit, and returns the shape of its stock key.
pub(super) fn compile(config: &Config, id: CircuitId) -> Result<KeyShape, Error> {
    let task = config.task("compiling the circuit", 1);
    task.advance(0);
    let compiled = id.compile()?;
    task.advance(1);
    let most_wide = cuzk_filecoin::most_wide_values(id, compiled.columns());
    Ok(KeyShape::new(compiled).with_most_wide(most_wide))
}

/// The circuits that are compiled on demand. Each stays until its key files are replaced.
#[derive(Default)]
pub(crate) struct CircuitRegistry(Mutex<HashMap<CircuitId, Arc<Entry>>>);

#[derive(Default)]
struct Entry {
    current: Mutex<Option<Registration>>,
    /// Held while the circuit is registered, so that this happens once however many jobs ask. It
    /// has the files that were last reported as unusable.
    registering: Mutex<Option<KeyStamps>>,
}

#[derive(Clone)]
struct Registration {
    circuit: Arc<RegisteredCircuit>,
    stamps: KeyStamps,
}

/// Those of the `.params` and the `.vk` file.
type KeyStamps = [FileStamp; 2];

fn stamps(config: &Config, id: CircuitId) -> KeyStamps {
    let params = &config.params;
    [params.proving_key(id), params.verifying_key(id)].map(|path| FileStamp::of(&path))
}

impl CircuitRegistry {
    /// The circuit, if it has been registered. This never waits for a compilation.
    pub fn get(&self, id: CircuitId) -> Option<Arc<RegisteredCircuit>> {
        Some(self.entry(id).registration()?.circuit)
    }

    fn entry(&self, id: CircuitId) -> Arc<Entry> {
        self.0.lock().entry(id).or_default().clone()
    }
}

impl Entry {
    fn registration(&self) -> Option<Registration> {
        self.current.lock().clone()
    }

    /// The circuit, unless it has to be registered with the files that are now at its paths.
    fn up_to_date(&self, scheduler: &Scheduler, id: CircuitId) -> Option<Arc<RegisteredCircuit>> {
        let config = &scheduler.config;
        let Registration {
            circuit,
            stamps: registered,
        } = self.registration()?;
        // Another copy of a key that works is not worth making a PoSt wait for a hash and a load.
        let is_copy = || {
            let key = key_checks::open_pair(config, id).and_then(|(key, _)| key.verifying_key());
            key.is_ok_and(|key| key == circuit.verifying_key)
        };
        if registered != stamps(config, id) && !(circuit.is_serving() && is_copy()) {
            return None;
        }
        circuit.follow_derived_file(config, &scheduler.keys);
        Some(circuit)
    }

    fn register(&self, job: &Job, id: CircuitId) -> Result<Arc<RegisteredCircuit>, Error> {
        let scheduler = &*job.scheduler;
        let mut reported = self.registering.lock();
        if let Some(circuit) = self.up_to_date(scheduler, id) {
            return Ok(circuit);
        }
        let _stage = job.start_stage(Stage::Compile, None);
        let stamps = stamps(&scheduler.config, id);
        let old = self.registration().map(|old| old.circuit);
        let shape = old.as_ref().map(|old| old.stock_shape.clone());
        match (job.token.compute(|| open(scheduler, id, shape)), old) {
            (Ok(circuit), old) => {
                if let Some(old) = &old {
                    tracing::info!(circuit = %id, "the key's files have been replaced; using the new ones");
                    circuit.set_kept(old.set_kept(false));
                }
                let registration = Registration {
                    circuit: circuit.clone(),
                    stamps,
                };
                *self.current.lock() = Some(registration);
                Ok(circuit)
            }
            (Err(error), Some(old)) if old.is_serving() => {
                if reported.replace(stamps) != Some(stamps) {
                    tracing::warn!(circuit = %id, "proving with the key that is loaded, because it could not be loaded again: {error}");
                }
                Ok(old)
            }
            (Err(error), _) => Err(error),
        }
    }
}

/// Returns the engine's circuit, with the key files that are at their paths now. The first job that
/// needs it checks those files and compiles it.
pub(super) async fn get_or_register(
    job: &Arc<Job>,
    id: CircuitId,
) -> Result<Arc<RegisteredCircuit>, Error> {
    let entry = job.scheduler.circuits.entry(id);
    let look = {
        let job = job.clone();
        let entry = entry.clone();
        move || Ok(entry.up_to_date(&job.scheduler, id))
    };
    if let Some(circuit) = blocking(look).await? {
        return Ok(circuit);
    }
    let permit = job.scheduler.preparing.acquire(1, &job.token).await?;
    let job = job.clone();
    blocking(move || {
        let _permit = permit;
        entry.register(&job, id)
    })
    .await
}

/// Checks the key files, and compiles the circuit unless its shape is known.
fn open(
    scheduler: &Scheduler,
    id: CircuitId,
    shape: Option<Arc<KeyShape>>,
) -> Result<Arc<RegisteredCircuit>, Error> {
    let file = key_checks::open_keys(&scheduler.config, id)?;
    let shape = match shape {
        Some(shape) => shape,
        None => Arc::new(compile(&scheduler.config, id)?),
    };
    // The CPU keeps up with the B query only where nearly all of its scalars are bits.
    let g2_location = if shape.most_wide() < shape.circuit().columns() {
        G2Location::CpuPoolIfEnabled
    } else {
        G2Location::Device
    };
    RegisteredCircuit::new(
        &scheduler.config,
        &scheduler.keys,
        id.to_string(),
        shape,
        file,
        g2_location,
    )
}
