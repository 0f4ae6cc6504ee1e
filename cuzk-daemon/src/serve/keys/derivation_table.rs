//! How far the daemon has come with each key that it derives.

use std::collections::BTreeMap;

use cuzk_client::snapshot::{Derivation, DerivationState};
use cuzk_core::filecoin::CircuitId;
use cuzk_core::Progress;
use parking_lot::Mutex;

#[derive(Default)]
pub struct DerivationTable(Mutex<BTreeMap<CircuitId, Derivation>>);

impl DerivationTable {
    pub fn set(&self, circuit: CircuitId, state: DerivationState, cause: Option<String>) {
        let derivation = Derivation {
            circuit: circuit.to_string(),
            state,
            progress: f64::from(u8::from(state == DerivationState::Done)),
            cause,
        };
        self.0.lock().insert(circuit, derivation);
    }

    /// Takes in the engine's progress. Only one key is derived at a time.
    pub fn observe(&self, progress: Progress<'_>) {
        if progress.task == Progress::DERIVING {
            let mut all = self.0.lock();
            let running = all
                .values_mut()
                .filter(|one| one.state == DerivationState::Deriving);
            running.for_each(|one| one.progress = progress.done as f64 / progress.total as f64);
        }
    }

    pub fn snapshot(&self) -> Vec<Derivation> {
        self.0.lock().values().cloned().collect()
    }
}
