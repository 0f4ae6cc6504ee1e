//! An engine that background work saturates: how long urgent proofs take, and how soon cancelled
//! work is gone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::CircuitId;
use tokio::time::timeout;

use crate::support::clients::{ascending, Clients};
use crate::support::harness::{self, idle, verify_all, Harness};
use crate::support::target::{CompletedProof, LocalEngine, RequestJson};
use crate::support::urgent::{circuit_and_count, UrgentClient};

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuit that saturates the device [default: porep-32g on a GPU, else porep-2k]
    #[arg(long)]
    background: Option<CircuitId>,
    /// The numbers of background requests in flight, one after another
    #[arg(long, value_delimiter = ',', default_value = "5,20", value_parser = harness::positive)]
    concurrency: Vec<usize>,
    /// How long each of those is measured for, at least
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Urgent requests to send one at a time afterwards, like winning-32g:30; may be repeated
    #[arg(long, value_name = "CIRCUIT:COUNT", value_parser = circuit_and_count)]
    urgent: Vec<(CircuitId, usize)>,
    /// At last, cancel this many lone requests of each circuit, at points spread over their time
    #[arg(long, default_value_t = 0)]
    cancels: u32,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let harness = Harness::new(&arguments.options)?;
    let background = harness.circuit(arguments.background)?;
    let most_in_flight = arguments.concurrency.iter().max().unwrap_or(&0);
    let requests = harness.start_samples(background, most_in_flight + 1);
    let start_urgent = |&(circuit, count)| (circuit, harness.start_samples(circuit, count));
    let urgent: Vec<_> = arguments.urgent.iter().map(start_urgent).collect();

    let mut circuits = vec![background];
    circuits.extend(urgent.iter().map(|(circuit, _)| circuit));
    let subject = format!("under a load of {background}");
    let (local, mut table) = harness.open(harness.config.clone(), &circuits, subject)?;
    for circuit in circuits {
        harness.load(&local.engine, circuit, &mut table)?;
    }
    let requests = requests.wait()?;
    let urgent = (urgent.into_iter())
        .map(|(circuit, requests)| Ok(UrgentClient::new(circuit, requests.wait()?)))
        .collect::<Result<_>>()?;
    let measured = measure(&local, background, &requests, urgent, arguments, &mut table);
    let proofs = harness.runtime.block_on(measured)?;
    harness.add_peak_memory(&local.engine, &mut table);
    verify_all(&proofs, &mut table)?;
    Ok(table)
}

async fn measure(
    local: &LocalEngine,
    background: CircuitId,
    requests: &[RequestJson],
    urgent: Vec<UrgentClient>,
    arguments: &Arguments,
    table: &mut Table,
) -> Result<Vec<CompletedProof>> {
    let concurrencies = ascending(&arguments.concurrency);
    let mut clients = Clients::new(local.target(), requests);
    let time = Duration::from_secs(arguments.seconds);
    let line = clients.ramp_up(&concurrencies, time, table).await?;
    let steady = line.last().context("no concurrency is named")?;

    let mut lengths = vec![(
        background,
        requests[0].clone(),
        Duration::from_secs_f64(steady.seconds_per_proof),
    )];
    let mut proofs = Vec::new();
    for mut client in urgent {
        client.prove_all(&local.target(), || false).await?;
        lengths.push((client.circuit, client.requests[0].clone(), client.slowest));
        proofs.extend(client.report("", table));
    }

    let start = Instant::now();
    proofs.extend(clients.stop().await?);
    idle(&local.engine).await;
    table.add(
        "from cancelling all until none runs",
        start.elapsed().as_secs_f64(),
        "s",
    );
    for (circuit, request, length) in lengths.into_iter().filter(|_| arguments.cancels > 0) {
        let slowest = cancel(local, &request, length, arguments.cancels).await;
        table.add(
            format!("cancelling {circuit}, slowest of {}", arguments.cancels),
            slowest.as_secs_f64(),
            "s",
        );
    }
    Ok(proofs)
}

async fn cancel(
    local: &LocalEngine,
    request: &RequestJson,
    length: Duration,
    times: u32,
) -> Duration {
    let mut slowest = Duration::ZERO;
    for point in 0..times {
        let _ = timeout(
            length * (4 * point + 1) / (4 * times),
            local.target().prove(request.clone()),
        )
        .await;
        let start = Instant::now();
        idle(&local.engine).await;
        slowest = slowest.max(start.elapsed());
    }
    slowest
}
