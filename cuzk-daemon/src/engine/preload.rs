//! How the daemon loads a key ahead of its requests.

use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::{Engine, Error};

/// Loads a key. A PoSt key is also kept from eviction, because a late PoSt costs far more than a
/// PoRep that waits for its key.
pub async fn load_key(engine: &Engine, circuit: CircuitId) -> Result<(), Error> {
    match circuit.kind() {
        Kind::WindowPoSt | Kind::WinningPoSt => engine.keep(circuit).await,
        _ => engine.preload(circuit).await,
    }
}
