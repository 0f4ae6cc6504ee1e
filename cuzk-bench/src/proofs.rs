//! Whole proofs on a warm engine, from a request's JSON to verified bytes.

use std::time::{Duration, Instant};

use anyhow::Result;
use cuzk_bench::table::Table;
use cuzk_core::filecoin::CircuitId;
use cuzk_core::Timings;

use crate::clients::Clients;
use crate::harness::{self, add_peak_memory, samples, verify_all, Harness};
use crate::target::{CompletedProof, LocalEngine};

/// With a second request in flight, one is decoded and checked while the other is proved.
pub const IN_FLIGHT: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuits to time, one after another [default: porep-32g on a GPU, else porep-2k]
    #[arg(value_name = "CIRCUIT")]
    circuits: Vec<CircuitId>,
    /// The number of different requests that come one at a time to the idle engine
    #[arg(long, default_value_t = 1)]
    alone: usize,
    /// The number of different requests that are measured in steady state, after those
    #[arg(long, default_value_t = 4)]
    proofs: usize,
    #[command(flatten)]
    options: harness::Options,
}

/// Runs other provers on a circuit and adds their figures to its table. It is given our seconds per
/// proof, and is called after our engine has been dropped.
pub type PeerComparison<'a> =
    &'a dyn Fn(&Harness, CircuitId, Option<f64>, &mut Table) -> Result<()>;

pub fn run(arguments: &Arguments, compare_with_peers: PeerComparison<'_>) -> Result<Vec<Table>> {
    let harness = Harness::new(&arguments.options)?;
    let mut circuits = arguments.circuits.clone();
    if circuits.is_empty() {
        circuits.push(harness.circuit(None)?);
    }

    let mut tables = Vec::new();
    for circuit in circuits {
        let local = LocalEngine::new(harness.config.clone())?;
        let mut table = Table::new(format!("{circuit} on {}", local.engine.device()));
        harness.load(&local.engine, circuit, &mut table)?;
        let ours = harness
            .runtime
            .block_on(measure(local, circuit, arguments, &mut table))?;
        compare_with_peers(&harness, circuit, ours, &mut table)?;
        harness.discard(circuit)?;
        tables.push(table);
    }
    Ok(tables)
}

async fn measure(
    local: LocalEngine,
    circuit: CircuitId,
    arguments: &Arguments,
    table: &mut Table,
) -> Result<Option<f64>> {
    let steady = if arguments.proofs > 0 {
        arguments.proofs + IN_FLIGHT
    } else {
        0
    };
    let mut alone = samples(circuit, arguments.alone + steady);
    let steady = alone.split_off(arguments.alone);
    let mut proofs = Vec::new();
    let mut slowest = None;
    let mut per_proof = None;
    for request in alone {
        let start = Instant::now();
        proofs.push(local.target().prove(request).await?);
        slowest = slowest.max(Some(start.elapsed()));
    }
    if let Some(slowest) = slowest {
        table.add(
            "slowest request on the idle engine",
            slowest.as_secs_f64(),
            "s",
        );
    }
    if !steady.is_empty() {
        let mut clients = Clients::new(local.target(), &steady);
        let steady = clients
            .measure(IN_FLIGHT, Duration::ZERO, arguments.proofs)
            .await?;
        steady.add_to(table, "steady state, per proof");
        per_proof = Some(steady.seconds_per_proof);
        proofs.extend(clients.stop().await?);
    }
    local.engine.shutdown().await;
    add_stages(&proofs, table);
    add_peak_memory(&local.engine, table);
    verify_all(&proofs, table)?;
    Ok(per_proof)
}

fn add_stages(proofs: &[CompletedProof], table: &mut Table) {
    let mut spent = Timings::default();
    proofs.iter().for_each(|proof| spent += proof.timings);
    for (name, total) in [
        ("host: checking the request", spent.check),
        ("host: witnesses", spent.witness),
        ("device: rows", spent.device.rows),
        ("device: transforms", spent.device.ntt),
        ("device: H", spent.device.msm_h),
        ("device: L, A and B", spent.device.msm_witness),
        ("host: blinding and verifying", spent.finish),
    ] {
        table.add(name, total.as_secs_f64() / proofs.len().max(1) as f64, "s");
    }
}
