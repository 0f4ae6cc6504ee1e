//! Whole proofs on a warm engine, from a request's JSON to verified bytes.

use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, FilecoinProof, Kind};
use cuzk_core::{Engine, Timings};

use crate::programs;
use crate::setting::{
    self, add_peak_memory, cpu_seconds, prove, samples, verify_all, Json, Setting,
};

/// With a second request in flight, one is decoded and checked while the other is proved.
const IN_FLIGHT: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuits to time, one after another [default: porep-32g on a GPU, else porep-2k]
    #[arg(value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    /// The number of different requests that come one at a time to the idle engine
    #[arg(long, default_value_t = 1)]
    alone: u64,
    /// The number of different requests in steady state, after those
    #[arg(long, default_value_t = 5)]
    proofs: u64,
    #[command(flatten)]
    options: setting::Options,
}

pub fn run(arguments: &Arguments, peer: bool) -> Result<Vec<Table>> {
    let setting = Setting::new(&arguments.options)?;
    let on_gpu = Engine::new(setting.config.clone())?
        .device_memory_in_use()
        .is_some();
    let default = [if on_gpu { "porep-32g" } else { "porep-2k" }.parse()?];
    let circuits = if arguments.circuits.is_empty() {
        &default[..]
    } else {
        &arguments.circuits
    };

    let mut tables = Vec::new();
    for &circuit in circuits {
        let engine = Engine::new(setting.config.clone())?;
        let mut table = Table::new(format!("{circuit} on {}", engine.device()));
        setting.load(&engine, circuit, &mut table)?;
        let ours = setting
            .runtime
            .block_on(measure(engine, circuit, arguments, &mut table))?;
        if let Some(ours) = ours.filter(|_| peer && on_gpu && circuit.kind() == Kind::PoRep) {
            let mut peer = programs::sibling("cuzk-peer")?;
            peer.args(["supraseal", &circuit.to_string()]);
            let theirs = programs::seconds(peer.arg(setting.params.proving_key(circuit)))?;
            table.add("supraseal-c2, proving alone", theirs, "s");
            table.add("speed-up", theirs / ours, "×");
        }
        setting.discard(circuit)?;
        tables.push(table);
    }
    Ok(tables)
}

async fn prove_in_turn(engine: Engine, requests: Vec<Json>) -> Result<Vec<(Json, FilecoinProof)>> {
    let mut proofs = Vec::new();
    for json in requests {
        proofs.push(prove(&engine, json).await?);
    }
    Ok(proofs)
}

/// Returns the steady state's seconds per proof, if that was asked for.
async fn measure(
    engine: Engine,
    circuit: CircuitId,
    arguments: &Arguments,
    table: &mut Table,
) -> Result<Option<f64>> {
    let mut alone = samples(circuit, arguments.alone + arguments.proofs);
    let steady = alone.split_off(arguments.alone as usize);
    let (mut proofs, mut slowest, cpu_before) = (Vec::new(), None, cpu_seconds()?);
    for json in alone {
        let start = Instant::now();
        proofs.push(prove(&engine, json).await?);
        slowest = slowest.max(Some(start.elapsed()));
    }

    let start = Instant::now();
    let share = |client| {
        steady
            .iter()
            .skip(client)
            .step_by(IN_FLIGHT)
            .cloned()
            .collect()
    };
    let clients: [_; IN_FLIGHT] =
        std::array::from_fn(|client| tokio::spawn(prove_in_turn(engine.clone(), share(client))));
    for client in clients {
        proofs.extend(client.await??);
    }
    let per_proof =
        (!steady.is_empty()).then(|| start.elapsed().as_secs_f64() / steady.len() as f64);
    let cpu = cpu_seconds()? - cpu_before;
    add_peak_memory(&engine, table)?;
    verify_all(&proofs, table)?;

    if let Some(slowest) = slowest {
        table.add(
            "slowest request on the idle engine",
            slowest.as_secs_f64(),
            "s",
        );
    }
    if let Some(seconds) = per_proof {
        table.add("steady state, per proof", seconds, "s");
    }
    let (mut spent, count) = (Timings::default(), proofs.len().max(1) as f64);
    proofs.iter().for_each(|(_, proof)| spent += proof.timings);
    let stages: [(_, Duration); 7] = [
        ("  host: checking the request", spent.check),
        ("  host: witnesses", spent.witness),
        ("  device: L, A and B", spent.device.msm_witness),
        ("  device: rows", spent.device.rows),
        ("  device: transforms", spent.device.ntt),
        ("  device: H", spent.device.msm_h),
        ("  host: blinding and verifying", spent.finish),
    ];
    for (name, total) in stages {
        table.add(name, total.as_secs_f64() / count, "s");
    }
    table.add("CPU time per proof", cpu / count, "core-s");
    Ok(per_proof)
}
