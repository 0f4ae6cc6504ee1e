//! `cuzk params derive`.

use std::time::Instant;

use cuzk_core::filecoin::CircuitId;
use cuzk_core::Engine;
use serde_json::json;

use super::key_settings::KeySettings;
use crate::cli::report::Report;
use crate::engine::key_advice::{is_damage, Condition, Diagnosis};
use crate::failure::Failure;

pub async fn derive(settings: &KeySettings, named: &[CircuitId]) -> Result<Report, Failure> {
    let circuits = match named {
        [] => &settings.to_derive[..],
        _ => named,
    };
    if circuits.is_empty() {
        let usage = "name the circuits, like porep-32g, or set srs.derive";
        return Err(Failure::BadInput(usage.into()));
    }
    let directory = &settings.derived;
    let config = &settings.config;
    // A missing key is found now, and not after the minutes that the ones before it take.
    for &circuit in circuits {
        config.check_params(circuit).map_err(|error| {
            let stock = settings.directory.path();
            let problem = Diagnosis::of_stock_key(&error, &circuit.to_string(), stock);
            Failure::BadInput(problem.to_string())
        })?;
    }

    let failure = |error| Failure::within(settings.memory, error);
    let mut lines = Vec::new();
    let mut entries = Vec::new();
    for &circuit in circuits {
        let start = Instant::now();
        let error = config.check_derived_key(circuit).err();
        let device = match error.as_ref().map(Diagnosis::of_derived_key) {
            None => None,
            // The engine derives a damaged key anew, and refuses to replace any other.
            Some(problem)
                if problem.condition == Condition::Missing
                    || error.as_ref().is_some_and(is_damage) =>
            {
                // Each circuit has a new engine, so that it finds all memory free.
                let engine = Engine::new(config.clone()).map_err(failure)?;
                engine.derive_params(circuit).await.map_err(failure)?;
                Some(engine.device())
            }
            Some(problem) => return Err(Failure::BadInput(problem.to_string())),
        };
        let seconds = start.elapsed().as_secs_f64();
        lines.push(match &device {
            Some(device) => format!(
                "derived the {circuit} key into {directory:?} and proved with it, \
                 in {seconds:.1} s on {device}"
            ),
            None => format!("{directory:?} has the derived {circuit} key already"),
        });
        entries.push(json!({
            "circuit": circuit.to_string(),
            "already_derived": device.is_none(),
            "seconds": seconds,
            "device": device,
        }));
    }
    let json = json!({ "directory": directory.to_string_lossy(), "keys": entries });
    Ok(Report::new(lines.join("\n"), json))
}
