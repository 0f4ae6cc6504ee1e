//! What the key directory holds at one moment.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

use cuzk_core::filecoin::{CircuitId, ParamsDir};

/// The circuits that have both their files, with each file's length and time.
pub type Listing = BTreeMap<CircuitId, [(u64, Option<SystemTime>); 2]>;

pub fn list(keys: &ParamsDir) -> Listing {
    let stamp = |path: &Path| {
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some((file.len(), file.modified().ok()))
    };
    let stamps = |circuit| {
        let [proving, verifying] = [keys.proving_key(circuit), keys.verifying_key(circuit)];
        Some((circuit, [stamp(&proving)?, stamp(&verifying)?]))
    };
    CircuitId::all().filter_map(stamps).collect()
}
