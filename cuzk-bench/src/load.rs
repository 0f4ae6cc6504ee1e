//! An engine that background work saturates: how busy its device is, how long urgent proofs take,
//! and how soon cancelled work is gone.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, FilecoinProof, Request};
use cuzk_core::{Engine, Event};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::setting::{self, add_peak_memory, prove, samples, verify_all, Json, Setting};

const DIFFERENT_REQUESTS: u64 = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuit that saturates the device
    #[arg(long, default_value = "porep-32g")]
    background: CircuitId,
    /// The numbers of background requests in flight, one after another
    #[arg(long, value_delimiter = ',', default_value = "5,20")]
    concurrency: Vec<usize>,
    /// How long each of those is measured for
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Urgent requests to send one at a time afterwards, like winning-32g:30; may be repeated
    #[arg(long, value_name = "CIRCUIT:COUNT", value_parser = circuit_and_count)]
    urgent: Vec<(CircuitId, u64)>,
    #[command(flatten)]
    options: setting::Options,
}

fn circuit_and_count(text: &str) -> Result<(CircuitId, u64)> {
    let (circuit, count) = text.split_once(':').context("write CIRCUIT:COUNT")?;
    Ok((circuit.parse()?, count.parse()?))
}

/// When each partition left the device, and the time of its kernels.
type Log = Arc<Mutex<Vec<(Instant, Duration)>>>;

pub fn run(arguments: &Arguments) -> Result<Table> {
    let (setting, log) = (Setting::new(&arguments.options)?, Log::default());
    let writer = log.clone();
    let engine = Engine::new(setting.config.clone().timeline(move |event: Event| {
        let entry = event.kernel_time.map(|time| (event.at, time));
        writer
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(entry);
    }))?;
    let mut table = Table::new(format!(
        "under a load of {} on {}",
        arguments.background,
        engine.device()
    ));
    setting.load(&engine, arguments.background, &mut table)?;
    for &(circuit, _) in &arguments.urgent {
        setting.load(&engine, circuit, &mut table)?;
    }
    setting
        .runtime
        .block_on(measure(&engine, arguments, &log, &mut table))?;
    Ok(table)
}

async fn measure(
    engine: &Engine,
    arguments: &Arguments,
    log: &Log,
    table: &mut Table,
) -> Result<()> {
    let background = samples(arguments.background, DIFFERENT_REQUESTS);
    let partitions = Request::from_json(&background[0], None)?
        .check()?
        .partitions();
    let urgent: Vec<_> = arguments
        .urgent
        .iter()
        .map(|&(id, count)| (id, samples(id, count)))
        .collect();
    let take_log = || std::mem::take(&mut *log.lock().unwrap_or_else(PoisonError::into_inner));

    let (results, mut received) = mpsc::unbounded_channel();
    let mut clients = JoinSet::new();
    for &concurrency in &arguments.concurrency {
        while clients.len() < concurrency {
            let requests = background.clone().into_iter().cycle().skip(clients.len());
            clients.spawn(client(engine.clone(), requests, results.clone()));
        }
        take_log();
        sleep(Duration::from_secs(arguments.seconds)).await;
        // From the end of one partition to the end of another, so that none counts in part.
        let ends = take_log();
        let (first, rest) = ends.split_first().context("no partition finished")?;
        let elapsed =
            (rest.last().context("only one partition finished")?.0 - first.0).as_secs_f64();
        let kernels: Duration = rest.iter().map(|&(_, time)| time).sum();
        let per_proof = elapsed * partitions as f64 / rest.len() as f64;
        table.add(
            format!("concurrency {concurrency}: per proof"),
            per_proof,
            "s",
        );
        table.add(
            "  device busy with kernels",
            100.0 * kernels.as_secs_f64() / elapsed,
            "%",
        );
    }

    let mut proofs = Vec::new();
    for (circuit, requests) in urgent {
        let mut slowest = Duration::ZERO;
        for json in &requests {
            let start = Instant::now();
            proofs.push(prove(engine, json.clone()).await?);
            slowest = slowest.max(start.elapsed());
            // The next then meets another stage of the background work.
            sleep(Duration::from_millis(170)).await;
        }
        table.add(
            format!("{circuit}, slowest of {}", requests.len()),
            slowest.as_secs_f64(),
            "s",
        );
    }

    let start = Instant::now();
    clients.shutdown().await;
    engine.shutdown().await;
    table.add(
        "from cancelling all until none runs",
        start.elapsed().as_secs_f64(),
        "s",
    );
    add_peak_memory(engine, table)?;
    while let Ok(result) = received.try_recv() {
        proofs.push(result?);
    }
    verify_all(&proofs, table)
}

async fn client(
    engine: Engine,
    requests: impl Iterator<Item = Json>,
    results: mpsc::UnboundedSender<Result<(Json, FilecoinProof)>>,
) {
    for json in requests {
        let result = prove(&engine, json).await;
        if result.is_err() | results.send(result).is_err() {
            return;
        }
    }
}
