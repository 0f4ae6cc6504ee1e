//! Compiles Filecoin's circuits, and tells the key manager where their keys come from.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_filecoin::CircuitId;
use cuzk_gpu::{JobToken, KeyShape};

use super::key_checks;
use super::priorities::default_priority;
use crate::job::{Job, Scheduler};
use crate::keys::{CircuitHandle, KeyOrigin, ProvingKey};
use crate::{Config, Error, Stage};

/// The partitions of a production PoRep. The other sealing requests have at least as many.
const USUAL_BATCH: NonZeroUsize = NonZeroUsize::new(10).unwrap();

/// Compiles a circuit, and returns the shape of its stock key.
pub(super) fn compile(config: &Config, id: CircuitId) -> Result<KeyShape, Error> {
    let task = config.task("compiling the circuit", 1);
    task.advance(0);
    let compiled = id.compile()?;
    task.advance(1);
    let most_wide = cuzk_filecoin::most_wide_values(id, compiled.columns());
    let shape = KeyShape::new(compiled).with_most_wide(most_wide);
    Ok(shape.with_usual_batch(USUAL_BATCH))
}

/// The CPU keeps up with the B query only where nearly all of its scalars are bits.
pub(super) fn has_g2_on_host(config: &Config, shape: &KeyShape) -> bool {
    config.contention.g2_on_cpu && shape.most_wide() < shape.circuit().columns()
}

pub(super) fn handle(scheduler: &Scheduler, id: CircuitId) -> CircuitHandle {
    let origin = || KeyDirectory {
        config: scheduler.config.clone(),
        id,
    };
    (scheduler.keys).watched(id.to_string(), default_priority(id.kind()), origin)
}

/// Returns a circuit's stock key. Unless the circuit is loaded and works, its files are looked at
/// first, which for the first job includes checking them and compiling the circuit.
pub(super) async fn open(job: &Job, circuit: &CircuitHandle) -> Result<Arc<ProvingKey>, Error> {
    match circuit.stock_key_if_serving() {
        Some(stock) => Ok(stock),
        None => look(job, circuit).await,
    }
}

/// Returns the stock key after a look at the files.
pub(super) async fn look(job: &Job, circuit: &CircuitHandle) -> Result<Arc<ProvingKey>, Error> {
    let _stage = (circuit.key().is_none()).then(|| job.start_stage(Stage::Compile));
    circuit.look().await
}

/// One circuit's files in the configured directory.
struct KeyDirectory {
    config: Config,
    id: CircuitId,
}

impl KeyOrigin for KeyDirectory {
    fn paths(&self) -> [PathBuf; 2] {
        let params = &self.config.params;
        [params.proving_key(self.id), params.verifying_key(self.id)]
    }

    fn verifying_key(&self) -> Result<VerifyingKey<Bls12>, Error> {
        key_checks::open_pair(&self.config, self.id)?
            .0
            .verifying_key()
    }

    fn open(&self, shape: Option<Arc<KeyShape>>) -> Result<ProvingKey, Error> {
        let Self { config, id } = self;
        // Hashing may take a minute, and so stays off the pool that jobs compute on.
        let file = key_checks::open_keys(config, *id)?;
        let token = JobToken::new(default_priority(id.kind()));
        let shape = match shape {
            Some(shape) => shape,
            None => Arc::new(token.compute(|| compile(config, *id))?),
        };
        let g2_on_host = has_g2_on_host(config, &shape);
        ProvingKey::stock(file, shape, g2_on_host)
    }
}
