//! Whole proofs on a warm engine, from a request's JSON to verified bytes.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{ensure, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::Timings;

use crate::support::clients::{add_spread, spread, Clients};
use crate::support::harness::{self, add_placement, idle, verify_all, Harness};
use crate::support::target::{CompletedProof, LocalEngine, RequestJson};
use crate::support::urgent::{circuit_and_count, UrgentClient};

/// With a second request in flight, one is decoded and checked while the other is proved.
pub const IN_FLIGHT: usize = 2;
/// The proof of one partition.
const PROOF_BYTES: usize = 192;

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
    /// Measure only the wall clock, from idle to idle, over exactly this many different requests
    #[arg(long, value_name = "N", conflicts_with_all = ["alone", "proofs"], value_parser = harness::positive)]
    wall_clock: Option<usize>,
    /// Send those requests all at once, as a deadline's partitions come, and not two at a time
    #[arg(long, requires = "wall_clock")]
    together: bool,
    /// Give each WindowPoSt partition at most this many sectors
    #[arg(long, value_name = "N", value_parser = harness::positive)]
    sectors: Option<usize>,
    /// Load these keys first, in this order and as the daemon's srs.preload does
    #[arg(long, value_name = "CIRCUIT", value_delimiter = ',')]
    also_load: Vec<CircuitId>,
    /// Send up to COUNT urgent requests one at a time during the measured proofs, like
    /// winning-32g:30. Their kernels would distort the steady state, so that is left out
    #[arg(long, value_name = "CIRCUIT:COUNT", value_parser = circuit_and_count)]
    urgent: Option<(CircuitId, usize)>,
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
        let (mut table, ours) = time_circuit(&harness, circuit, arguments)?;
        // The peers need more memory than a small card has.
        if !harness.imitates_card() {
            compare_with_peers(&harness, circuit, ours, &mut table)?;
        }
        harness.discard(circuit)?;
        tables.push(table);
    }
    Ok(tables)
}

/// Returns the circuit's table, and the seconds per proof if they were measured.
fn time_circuit(
    harness: &Harness,
    circuit: CircuitId,
    arguments: &Arguments,
) -> Result<(Table, Option<f64>)> {
    let (alone, overlapped) = match (arguments.wall_clock, arguments.proofs) {
        (Some(requests), _) => (0, requests),
        (None, 0) => (arguments.alone, 0),
        // The first proof fills the pipeline, and the last keeps it full while the others end.
        (None, measured) => (arguments.alone, measured + IN_FLIGHT),
    };
    ensure!(
        arguments.urgent.is_none() || overlapped > 0,
        "--urgent needs proofs to run beside; give --proofs or --wall-clock"
    );
    let sectors = arguments
        .sectors
        .filter(|_| circuit.kind() == Kind::WindowPoSt);
    let requests = harness.start_short_samples(circuit, alone + overlapped, sectors);
    let urgent = (arguments.urgent).map(|(id, count)| (id, harness.start_samples(id, count)));

    let mut others = arguments.also_load.clone();
    others
        .extend((urgent.iter().map(|(id, _)| *id)).filter(|id| !arguments.also_load.contains(id)));
    let all = [&others[..], &[circuit]].concat();
    let (local, mut table) = harness.open(harness.config.clone(), &all, circuit.to_string())?;
    for &other in &others {
        harness.load_as_daemon(&local.engine, other, &mut table)?;
    }
    if !others.contains(&circuit) {
        harness.load(&local.engine, circuit, &mut table)?;
    }

    let requests = requests.wait()?;
    let (alone, overlapped) = requests.split_at(alone);
    let mut urgent = match urgent {
        Some((id, requests)) => Some(UrgentClient::new(id, requests.wait()?)),
        None => None,
    };
    if let Some(sectors) = sectors {
        table.add("sectors in a partition, at most", sectors as f64, "");
    }
    let mut proofs = (harness.runtime).block_on(measure_alone(&local, alone, &mut table))?;
    let mut per_proof = None;
    if !overlapped.is_empty() {
        let with_steady_state = arguments.wall_clock.is_none() && urgent.is_none();
        let ended = Cell::new(false);
        let measured = async {
            let in_flight = if arguments.together {
                overlapped.len()
            } else {
                IN_FLIGHT
            };
            let measured =
                measure_overlapped(&local, overlapped, in_flight, with_steady_state, &mut table);
            let outcome = measured.await;
            ended.set(true);
            outcome
        };
        let sent = send_urgent(&local, circuit, urgent.as_mut(), &ended);
        let ((overlapped, seconds), ()) =
            (harness.runtime).block_on(async { tokio::try_join!(measured, sent) })?;
        proofs.extend(overlapped);
        per_proof = Some(seconds);
    }
    let urgent_proofs = urgent.map(|mut urgent| urgent.report("", &mut table));

    harness.runtime.block_on(local.engine.shutdown());
    let kernel_seconds = add_stages(&proofs, &mut table);
    if let Some(proof) = proofs.first() {
        let (name, partitions) = (circuit.to_string(), proof.bytes.len() / PROOF_BYTES);
        (harness.card_options).add_path(
            &local.engine,
            &name,
            partitions,
            kernel_seconds,
            &mut table,
        );
    }
    add_placement(&local.engine, circuit, "key at the end, ", &mut table);
    for &other in others.iter().filter(|&&other| other != circuit) {
        let prefix = format!("{other} at the end, ");
        add_placement(&local.engine, other, &prefix, &mut table);
    }
    harness.add_peak_memory(&local.engine, &mut table);
    proofs.extend(urgent_proofs.into_iter().flatten());
    verify_all(&proofs, &mut table)?;
    Ok((table, per_proof))
}

async fn measure_alone(
    local: &LocalEngine,
    requests: &[RequestJson],
    table: &mut Table,
) -> Result<Vec<CompletedProof>> {
    let mut proofs = Vec::new();
    let mut slowest = None;
    for request in requests {
        let start = Instant::now();
        proofs.push(local.target().prove(request.clone()).await?);
        slowest = slowest.max(Some(start.elapsed()));
    }
    if let Some(slowest) = slowest {
        table.add(
            "slowest request on the idle engine",
            slowest.as_secs_f64(),
            "s",
        );
    }
    idle(&local.engine).await;
    Ok(proofs)
}

/// Proves each request once. Returns the proofs and the seconds for each, by the
/// wall clock from idle to idle.
async fn measure_overlapped(
    local: &LocalEngine,
    requests: &[RequestJson],
    in_flight: usize,
    with_steady_state: bool,
    table: &mut Table,
) -> Result<(Vec<CompletedProof>, f64)> {
    let start = Instant::now();
    let mut clients = Clients::without_repeats(local.target(), requests);
    clients.raise_to(in_flight);
    if with_steady_state {
        let measured = requests.len() - IN_FLIGHT;
        let steady = clients.measure(IN_FLIGHT, Duration::ZERO, measured).await?;
        steady.add_to(table, "steady state, per proof");
    }
    let (proofs, ends) = clients.finish().await?;
    let wall_seconds = start.elapsed().as_secs_f64() / proofs.len() as f64;
    table.add("wall clock from idle to idle, per proof", wall_seconds, "s");
    table.add("  different requests", proofs.len() as f64, "");
    add_spread(table, spread(&ends));
    Ok((proofs, wall_seconds))
}

/// Sends the urgent requests from the moment when a partition of `background` uses its key, until
/// the background work has `ended`.
async fn send_urgent(
    local: &LocalEngine,
    background: CircuitId,
    urgent: Option<&mut UrgentClient>,
    ended: &Cell<bool>,
) -> Result<()> {
    let Some(urgent) = urgent else {
        return Ok(());
    };
    let name = background.to_string();
    let started = || (local.engine.status().keys.iter()).any(|key| key.in_use && key.name == name);
    while !started() && !ended.get() {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    urgent.prove_all(&local.target(), || ended.get()).await
}

/// Returns the mean time of a proof's kernels.
fn add_stages(proofs: &[CompletedProof], table: &mut Table) -> f64 {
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
    spent.device.total().as_secs_f64() / proofs.len().max(1) as f64
}
