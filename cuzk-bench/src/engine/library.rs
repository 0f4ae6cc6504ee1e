//! `cuzk-core` beside its peers on circuits that are not Filecoin's: chains of hashes.
//!
//! Each peer is bellperson with one of its provers, in a process of its own and with the same key.

use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use cuzk_bellperson::{Chain, Hash, Task};
use cuzk_bench::table::Table;
use cuzk_core::{Config, DeviceChoice, Engine};

use crate::support::harness::positive;
use crate::support::programs;

#[derive(clap::Args)]
pub struct Arguments {
    /// The hashes
    #[arg(value_enum, default_values = ["sha256", "poseidon"])]
    hashes: Vec<Hash>,
    /// The logarithms of the circuits' rows [default: 16,18,20,22,24 on a GPU, else 16,18]
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(8..=27))]
    log_rows: Vec<u32>,
    /// The circuits that each call proves together
    #[arg(long, default_value_t = 1, value_parser = positive)]
    batch: usize,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: DeviceChoice,
}

pub fn run(arguments: &Arguments, with_peers: bool) -> Result<Table> {
    let open = || Engine::new(Config::default().device(arguments.device));
    let (device, on_gpu) =
        open().map(|engine| (engine.device(), engine.device_memory_in_use().is_some()))?;
    let mut table = Table::new(format!("chains of hashes, per proof, on {device}"));
    table.context.key = Some("stock".into());
    let peers: &[_] = match (with_peers, on_gpu) {
        (false, _) => &[],
        (true, false) => &[("bellperson", "cuzk-bellperson")],
        (true, true) => &[
            ("bellperson with CUDA", "cuzk-bellperson-cuda"),
            ("supraseal-c2", "cuzk-bellperson-supraseal"),
        ],
    };
    let all_log_rows = match &arguments.log_rows[..] {
        [] if on_gpu => &[16, 18, 20, 22, 24],
        [] => &[16, 18][..],
        named => named,
    };
    for &hash in &arguments.hashes {
        let name = hash
            .to_possible_value()
            .map(|value| value.get_name().to_owned());
        let name = name.unwrap_or_default();
        for &log_rows in all_log_rows {
            let batch = arguments.batch;
            let task = Task {
                hash,
                log_rows,
                batch,
            };
            let directory = tempfile::tempdir()?;
            let key = directory.path().join("key");
            // The engine ends before the peers start, and leaves them the GPU's memory.
            let (ours, witness_share) = time_ours(open()?, task, &key)?;
            table.add(format!("{name}, 2^{log_rows} rows"), 1e3 * ours, "ms");
            table.add("  in the circuit's own gadgets", 100.0 * witness_share, "%");
            for (peer, program) in peers {
                let mut command = programs::sibling(program)?;
                command.args([name.clone(), log_rows.to_string(), batch.to_string()]);
                let theirs = programs::seconds(command.arg(&key))?;
                table.add(format!("  {peer}, as a multiple"), theirs / ours, "×");
            }
        }
    }
    Ok(table)
}

/// Generates the key. Returns the seconds for a proof, and the share of its stages' time that its witness took.
fn time_ours(engine: Engine, task: Task, key: &Path) -> Result<(f64, f64)> {
    let blank = Chain::new(task.hash, task.log_rows, 0);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    runtime.block_on(engine.generate_insecure_key(blank, key))?;
    let (report, reports) = std::sync::mpsc::channel();
    let prover = engine.register_blocking(blank, key)?;
    let prover = prover.with_timings(move |timings| _ = report.send(timings));
    let seconds = task.time(prover.verifying_key(), |chains| {
        let results = prover.prove_many_blocking(chains)?;
        Ok(results.into_iter().collect::<Result<_, _>>()?)
    })?;
    let last = reports.try_iter().last().unwrap_or_default();
    Ok((
        seconds,
        last.witness
            .div_duration_f64(last.witness + last.device.total() + last.finish),
    ))
}
