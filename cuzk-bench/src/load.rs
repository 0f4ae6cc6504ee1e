//! An engine that background work saturates: how long urgent proofs take, and how soon cancelled
//! work is gone.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::CircuitId;
use tokio::time::{sleep, timeout};

use crate::clients::{ascending, Clients};
use crate::harness::{self, add_peak_memory, idle, samples, verify_all, Harness};
use crate::target::{LocalEngine, RequestJson};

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

fn circuit_and_count(text: &str) -> Result<(CircuitId, usize)> {
    let (circuit, count) = text.split_once(':').context("write CIRCUIT:COUNT")?;
    Ok((circuit.parse()?, harness::positive(count)?))
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let harness = Harness::new(&arguments.options)?;
    let background = harness.circuit(arguments.background)?;
    let local = LocalEngine::new(harness.config.clone())?;
    let mut table = Table::new(format!(
        "under a load of {background} on {}",
        local.engine.device()
    ));
    harness.load(&local.engine, background, &mut table)?;
    for &(circuit, _) in &arguments.urgent {
        harness.load(&local.engine, circuit, &mut table)?;
    }
    harness
        .runtime
        .block_on(measure(&local, background, arguments, &mut table))?;
    Ok(table)
}

async fn measure(
    local: &LocalEngine,
    background: CircuitId,
    arguments: &Arguments,
    table: &mut Table,
) -> Result<()> {
    let concurrencies = ascending(&arguments.concurrency);
    let requests = samples(background, concurrencies.last().unwrap_or(&0) + 1);
    let urgent: Vec<_> = arguments
        .urgent
        .iter()
        .map(|&(id, count)| (id, samples(id, count)))
        .collect();
    let mut clients = Clients::new(local.target(), &requests);
    let time = Duration::from_secs(arguments.seconds);
    let line = clients.ramp_up(&concurrencies, time, table).await?;
    let steady = line.last().context("no concurrency is named")?;

    let mut lengths = vec![(
        background,
        &requests[0],
        Duration::from_secs_f64(steady.seconds_per_proof),
    )];
    let mut proofs = Vec::new();
    for (circuit, requests) in &urgent {
        let mut slowest = Duration::ZERO;
        for request in requests {
            let start = Instant::now();
            proofs.push(local.target().prove(request.clone()).await?);
            slowest = slowest.max(start.elapsed());
            // The pause makes the next request arrive during another stage of the background work.
            sleep(Duration::from_millis(170)).await;
        }
        table.add(
            format!("{circuit}, slowest of {}", requests.len()),
            slowest.as_secs_f64(),
            "s",
        );
        lengths.push((*circuit, &requests[0], slowest));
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
        let slowest = cancel(local, request, length, arguments.cancels).await;
        table.add(
            format!("cancelling {circuit}, slowest of {}", arguments.cancels),
            slowest.as_secs_f64(),
            "s",
        );
    }
    add_peak_memory(&local.engine, table);
    verify_all(&proofs, table)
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
