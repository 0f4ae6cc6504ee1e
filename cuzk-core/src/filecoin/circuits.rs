//! Compiles Filecoin's circuits and registers them with an engine.

use std::sync::Arc;

use cuzk_filecoin::CircuitId;
use cuzk_gpu::KeyShape;

use super::key_checks;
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

/// Returns the engine's circuit. The first job that needs it checks its key files and compiles it.
pub(super) async fn get_or_register(
    job: &Arc<Job>,
    id: CircuitId,
) -> Result<Arc<RegisteredCircuit>, Error> {
    if let Some(circuit) = job.scheduler.circuits.get(&id.to_string()) {
        return Ok(circuit);
    }
    let permit = job.scheduler.preparing.acquire(1, &job.token).await?;
    let job = job.clone();
    blocking(move || {
        let _permit = permit;
        job.scheduler.circuits.get_or_compile(id.to_string(), || {
            let _stage = job.start_stage(Stage::Compile, None);
            job.token.compute(|| register(&job.scheduler, id))
        })
    })
    .await
}

fn register(scheduler: &Scheduler, id: CircuitId) -> Result<Arc<RegisteredCircuit>, Error> {
    let file = key_checks::open_keys(&scheduler.config, id)?;
    let shape = compile(&scheduler.config, id)?;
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
