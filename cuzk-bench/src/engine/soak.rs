//! Many small jobs, some bad and some cancelled, to see that memory stays flat.

use std::time::Duration;

use anyhow::{ensure, Result};
use cuzk_bench::table::Table;
use cuzk_client::snapshot::Process;
use cuzk_core::filecoin::{CircuitId, Request};
use cuzk_core::{Engine, ErrorKind};
use tokio::task::JoinSet;

use crate::support::harness::{self, idle, verify_all, Harness};
use crate::support::target::{CompletedProof, RequestJson};

const IN_FLIGHT: usize = 10;
const CHECKPOINTS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuits to mix
    #[arg(value_name = "CIRCUIT", default_values = ["porep-2k", "snap-2k", "wpost-2k", "winning-2k"])]
    circuits: Vec<CircuitId>,
    /// The number of jobs. One in twenty is bad, and one in twenty is cancelled
    #[arg(long, default_value_t = 500)]
    jobs: usize,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let harness = Harness::new(&arguments.options)?;
    let start_samples = |&circuit| harness.start_samples(circuit, 7);
    let samples: Vec<_> = arguments.circuits.iter().map(start_samples).collect();
    let subject = format!("{} mixed jobs", arguments.jobs);
    let preparation = harness.prepare(&arguments.circuits)?;
    // A `LocalEngine`'s timeline would grow with every job.
    let engine = Engine::new(harness.config.clone())?;
    let mut table = Table::new(format!("{subject} on {}", engine.device()));
    preparation.add_to(&mut table);
    let mut requests = Vec::new();
    for (&circuit, samples) in arguments.circuits.iter().zip(samples) {
        harness.load(&engine, circuit, &mut table)?;
        requests.extend(samples.wait()?);
    }

    let mut proofs = Vec::new();
    let numbers: Vec<usize> = (0..arguments.jobs).collect();
    for part in numbers.chunks(arguments.jobs.div_ceil(CHECKPOINTS).max(1)) {
        proofs.extend(
            harness
                .runtime
                .block_on(run_jobs(&engine, &requests, part))?,
        );
        harness.runtime.block_on(idle(&engine));
        let done = part[part.len() - 1] + 1;
        table.add_size(
            format!("host memory after {done} jobs"),
            Process::own().resident_bytes,
        );
        if let Some(bytes) = crate::support::heap::allocated_bytes() {
            table.add_size("  allocated and not freed", bytes);
        }
        if let Some(bytes) = engine.device_memory_in_use() {
            table.add_size("  device memory", bytes);
        }
    }
    verify_all(&proofs, &mut table)?;
    Ok(table)
}

async fn run_jobs(
    engine: &Engine,
    requests: &[RequestJson],
    numbers: &[usize],
) -> Result<Vec<CompletedProof>> {
    let mut waiting = numbers.iter();
    let mut running = JoinSet::new();
    let mut proofs = Vec::new();
    loop {
        for &number in waiting.by_ref().take(IN_FLIGHT - running.len()) {
            running.spawn(job(
                engine.clone(),
                requests[number * 11 % requests.len()].clone(),
                number,
            ));
        }
        match running.join_next().await {
            Some(outcome) => proofs.extend(outcome??),
            None => return Ok(proofs),
        }
    }
}

async fn job(engine: Engine, json: RequestJson, number: usize) -> Result<Option<CompletedProof>> {
    let mut request = Request::from_json(&json, None)?;
    let proof = match number % 20 {
        7 => {
            let payload = request
                .vanilla_proofs
                .first_mut()
                .unwrap_or(&mut request.vanilla_proof);
            let middle = payload.len() / 2;
            payload[middle] ^= 0x80;
            let refusal = engine
                .prove_filecoin(request)
                .await
                .err()
                .map(|error| error.kind());
            ensure!(
                refusal == Some(ErrorKind::BadInput),
                "a bad request got {refusal:?}"
            );
            None
        }
        17 => {
            let patience = Duration::from_millis(number as u64 % 97);
            tokio::time::timeout(patience, engine.prove_filecoin(request))
                .await
                .ok()
                .transpose()?
        }
        _ => Some(engine.prove_filecoin(request).await?),
    };
    Ok(proof.map(|proof| CompletedProof {
        request: json,
        bytes: proof.bytes,
        key_form: proof.key_form,
        timings: proof.timings,
    }))
}
