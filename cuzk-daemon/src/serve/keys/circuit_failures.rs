//! The circuits whose last job failed through no fault of its request.
//!
//! While a circuit is listed here, its sealing calls are held, and a PoSt's turns the daemon's health.
//! `preloads` proves samples of it, and any proof takes it off the list.

use std::collections::BTreeMap;

use cuzk_core::filecoin::CircuitId;
use tokio::sync::watch;

#[derive(Default)]
pub struct CircuitFailures(watch::Sender<BTreeMap<CircuitId, String>>);

impl CircuitFailures {
    pub fn record(&self, circuit: CircuitId, cause: String) {
        self.0.send_modify(|all| _ = all.insert(circuit, cause));
    }

    pub fn clear(&self, circuit: CircuitId) {
        self.0
            .send_if_modified(|all| all.remove(&circuit).is_some());
    }

    pub fn cause(&self, circuit: CircuitId) -> Option<String> {
        self.0.borrow().get(&circuit).cloned()
    }

    pub fn circuits(&self) -> Vec<CircuitId> {
        self.0.borrow().keys().copied().collect()
    }

    /// Completes when the circuit is not listed.
    pub async fn cleared(&self, circuit: CircuitId) {
        let mut all = self.0.subscribe();
        let _ = all.wait_for(|all| !all.contains_key(&circuit)).await;
    }
}
