//! Whole proofs on a warm engine, from a request's JSON to verified bytes.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use cuzk_core::filecoin::{CircuitId, FilecoinProof, Kind, ParamsDir, Request};
use cuzk_core::{Config, Engine, Timings};
use nix::sys::resource::{getrusage, UsageWho};
use nix::sys::time::TimeValLike;
use rayon::prelude::*;
use tokio::task::spawn_blocking;

use crate::conformance::check_key_size;
use crate::programs;
use crate::table::Table;

/// With a second request in flight, one is decoded and checked while the other is proved.
const IN_FLIGHT: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuits to time, one after another [default: porep-32g on a GPU, else porep-2k]
    #[arg(value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    /// The number of different requests in steady state
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    proofs: u64,
    /// Use the keys here, and generate and keep missing ones [default: temporary keys]
    #[arg(long, value_name = "DIR")]
    params: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    device: String,
}

type Json = Arc<Vec<u8>>;

pub fn run(arguments: &Arguments, peer: bool) -> Result<Vec<Table>> {
    let config = Config::default().device(arguments.device.parse()?);
    let on_gpu = Engine::new(config.clone())?
        .device_memory_in_use()
        .is_some();
    let default = [if on_gpu { "porep-32g" } else { "porep-2k" }.parse()?];
    let circuits = if arguments.circuits.is_empty() {
        &default[..]
    } else {
        &arguments.circuits
    };

    let scratch = tempfile::tempdir()?;
    let directory = arguments.params.as_deref().unwrap_or(scratch.path());
    // For the stock verifier.
    std::env::set_var("FIL_PROOFS_PARAMETER_CACHE", directory);
    let params = ParamsDir::new(directory).insecure(true);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;

    let mut tables = Vec::new();
    for &circuit in circuits {
        let (engine, key) = (
            Engine::new(config.clone().params(params.clone()))?,
            params.proving_key(circuit),
        );
        let mut table = Table::new(format!("{circuit} on {}", engine.device()));
        if !key.exists() {
            let seconds = programs::generate_key(circuit, directory, &arguments.device)?;
            table.add("generating the key", seconds, "s");
        }
        check_key_size(circuit, key.metadata()?.len())?;
        table.add_size("key file, as the official one", key.metadata()?.len());
        let ours = runtime.block_on(measure(engine, circuit, arguments.proofs, &mut table))?;
        if peer && on_gpu && circuit.kind() == Kind::PoRep {
            beside_supraseal(circuit, &key, ours, &mut table)?;
        }
        if arguments.params.is_none() {
            std::fs::remove_file(key)?;
        }
        tables.push(table);
    }
    Ok(tables)
}

fn beside_supraseal(circuit: CircuitId, key: &Path, ours: f64, table: &mut Table) -> Result<()> {
    let mut peer = programs::sibling("cuzk-peer")?;
    let theirs = programs::seconds(peer.args(["supraseal", &circuit.to_string()]).arg(key))?;
    table.add("supraseal-c2, proving alone", theirs, "s");
    table.add("speed-up", theirs / ours, "×");
    Ok(())
}

/// The CPU seconds of this process so far, and its peak resident bytes.
fn usage() -> Result<(f64, u64)> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    let microseconds = (usage.user_time() + usage.system_time()).num_microseconds();
    Ok((microseconds as f64 / 1e6, usage.max_rss() as u64 * 1024))
}

async fn prove_in_turn(engine: Engine, requests: Vec<Json>) -> Result<Vec<(Json, FilecoinProof)>> {
    let mut proofs = Vec::new();
    for json in requests {
        let text = json.clone();
        let request = spawn_blocking(move || Request::from_json(&text, None)).await??;
        proofs.push((json, engine.prove_filecoin(request).await?));
    }
    Ok(proofs)
}

/// Returns the steady state's seconds per proof.
async fn measure(engine: Engine, circuit: CircuitId, count: u64, table: &mut Table) -> Result<f64> {
    let sample = |seed| Arc::new(Request::sample(circuit, seed).to_json());
    let mut requests: Vec<Json> = (0..count + 2).into_par_iter().map(sample).collect();
    let start = Instant::now();
    engine.preload(circuit).await?;
    table.add(
        "compiling the circuit and loading the key",
        start.elapsed().as_secs_f64(),
        "s",
    );

    let mut proofs = Vec::new();
    for name in ["the first request", "one request on the idle engine"] {
        let start = Instant::now();
        proofs.extend(prove_in_turn(engine.clone(), requests.pop().into_iter().collect()).await?);
        table.add(name, start.elapsed().as_secs_f64(), "s");
    }

    let (start, (cpu_before, _)) = (Instant::now(), usage()?);
    let share = |client| {
        requests
            .iter()
            .skip(client)
            .step_by(IN_FLIGHT)
            .cloned()
            .collect()
    };
    let clients: [_; IN_FLIGHT] =
        std::array::from_fn(|client| tokio::spawn(prove_in_turn(engine.clone(), share(client))));
    let mut spent = Timings::default();
    for client in clients {
        for (json, proof) in client.await?? {
            spent += proof.timings;
            proofs.push((json, proof));
        }
    }
    let (elapsed, (cpu, peak)) = (start.elapsed(), usage()?);

    for (json, proof) in &proofs {
        let valid = Request::from_json(json, None)?
            .check()?
            .verify_with_stock(&proof.bytes)?;
        ensure!(valid, "the stock verifier rejects a {circuit} proof");
    }
    table.add(
        "proofs that the stock verifier accepted",
        proofs.len() as f64,
        "",
    );
    let each = |total: Duration| total.as_secs_f64() / count as f64;
    for (name, total) in [
        ("steady state, per proof", elapsed),
        ("  host: checking the request", spent.check),
        ("  host: witnesses", spent.witness),
        ("  device: L, A and B", spent.device.msm_witness),
        ("  device: rows", spent.device.rows),
        ("  device: transforms", spent.device.ntt),
        ("  device: H", spent.device.msm_h),
        ("  host: blinding and verifying", spent.finish),
    ] {
        table.add(name, each(total), "s");
    }
    table.add(
        "CPU time per proof",
        (cpu - cpu_before) / count as f64,
        "core-s",
    );
    table.add_size("peak host memory of this run so far", peak);
    // Nothing on the device is freed while a key is loaded, so the end is the peak.
    if let Some(bytes) = engine.device_memory_in_use() {
        table.add_size("peak device memory", bytes);
    }
    Ok(each(elapsed))
}
