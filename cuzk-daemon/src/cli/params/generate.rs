//! `cuzk params generate`.

use std::time::Instant;

use cuzk_core::filecoin::CircuitId;
use cuzk_core::Engine;
use serde_json::json;

use crate::cli::report::Report;
use crate::config::flags::Options;
use crate::failure::Failure;

pub async fn generate(options: &Options, circuit: CircuitId) -> Result<Report, Failure> {
    if !options.insecure_params || options.params.is_none() {
        let usage = "generated keys are for tests only: give --insecure-params, \
                     and with --params a directory that holds no production keys";
        return Err(Failure::BadInput(usage.into()));
    }
    let start = Instant::now();
    let config = match options.derived {
        Some(_) => options.config(),
        None => options.config_without_derived_keys(),
    };
    let engine = Engine::new(config).map_err(|error| options.failure(error))?;
    let generated = engine.generate_insecure_params(circuit).await;
    generated.map_err(|error| options.failure(error))?;
    let seconds = start.elapsed().as_secs_f64();
    let path = options.params_dir().proving_key(circuit);
    let bytes = path.metadata().map_or(0, |file| file.len());
    let derived = options.derived.as_ref();
    let also = derived.map_or(String::new(), |to| {
        format!(", and its derived key in {to:?}")
    });
    Ok(Report::new(
        format!(
            "wrote a throw-away {circuit} key of {} in {seconds:.1} s: {path:?}{also}",
            indicatif::HumanBytes(bytes)
        ),
        json!({
            "circuit": circuit.to_string(),
            "file": path.to_string_lossy(),
            "bytes": bytes,
            "seconds": seconds,
            "device": engine.device(),
        }),
    ))
}
