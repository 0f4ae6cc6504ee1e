//! Throughput and latency as concurrency rises, for each number of workers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use cuzk_bench::table::Table;
use cuzk_client::snapshot::{Phase, Snapshot};
use cuzk_client::{Address, Client};
use cuzk_core::filecoin::CircuitId;
use serde::{Deserialize, Serialize};

use crate::report::charts;
use crate::report::series::{Lines, Series};
use crate::support::clients::{ascending, Clients, SteadyState};
use crate::support::harness::{self, verify_all, Harness};
use crate::support::target::{LocalEngine, RequestJson, Target};

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: porep-32g on a GPU, else porep-2k]
    circuit: Option<CircuitId>,
    /// The numbers of requests in flight
    #[arg(long, value_delimiter = ',', default_value = "1,5,10,15,20", value_parser = harness::positive)]
    concurrency: Vec<usize>,
    /// The numbers of workers for each device
    #[arg(long, value_delimiter = ',', default_value = "1,2,3", value_parser = harness::positive)]
    workers: Vec<usize>,
    /// How long each point is held, at least
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Load the daemon at this address, with the workers that it has. --params must name its keys
    #[arg(long, value_name = "ADDRESS", requires_all = ["params", "circuit"], conflicts_with = "workers")]
    remote: Option<Address>,
    /// Take over the points of an earlier run's JSON; may be repeated, and later ones win
    #[arg(long, value_name = "FILE")]
    merge: Vec<PathBuf>,
    /// Measure nothing new
    #[arg(long, requires = "merge")]
    only_merge: bool,
    /// Draw the points in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    options: harness::Options,
}

#[derive(Serialize, Deserialize)]
struct Point {
    series: Series,
    concurrency: usize,
    #[serde(flatten)]
    steady: SteadyState,
}

fn read(path: &Path) -> Result<Vec<Point>> {
    let mut tables: Vec<serde_json::Value> = serde_json::from_slice(&std::fs::read(path)?)?;
    let points = tables.last_mut().and_then(|table| table.get_mut("points"));
    Ok(serde_json::from_value(
        points.context("it is not a sweep's")?.take(),
    )?)
}

pub fn run(arguments: &Arguments) -> Result<Vec<Table>> {
    let mut points = Vec::new();
    let mut tables = Vec::new();
    for path in &arguments.merge {
        points.extend(read(path).with_context(|| format!("cannot merge {path:?}"))?);
    }
    if !arguments.only_merge {
        measure(arguments, &mut points, &mut tables)?;
    }
    let mut lines = Lines::new();
    for Point {
        series,
        concurrency,
        steady,
    } in points
    {
        lines.entry(series).or_default().insert(concurrency, steady);
    }

    let Series {
        circuit, devices, ..
    } = lines.keys().next().context("there is no point")?;
    let mut all = Table::new(format!("sweep of {circuit} on {devices}"));
    let mut points = Vec::new();
    for (series, line) in &lines {
        for (&concurrency, steady) in line {
            all.add(
                format!("{}, concurrency {concurrency}", series.name()),
                3600.0 / steady.seconds_per_proof,
                "proofs/h",
            );
            points.push(Point {
                series: series.clone(),
                concurrency,
                steady: steady.clone(),
            });
        }
        let is_alike = (&series.circuit, &series.devices) == (circuit, devices);
        ensure!(
            is_alike,
            "points of {} on {} do not merge with these",
            series.circuit,
            series.devices
        );
    }
    all.points = Some(serde_json::to_value(points)?);
    if let Some(path) = &arguments.chart {
        let model = devices.split(" (").next().unwrap_or_default();
        charts::sweep(path, &format!("{circuit} on {model}"), &lines)?;
    }
    tables.push(all);
    Ok(tables)
}

fn measure(arguments: &Arguments, points: &mut Vec<Point>, tables: &mut Vec<Table>) -> Result<()> {
    let harness = Harness::new(&arguments.options)?;
    let circuit = harness.circuit(arguments.circuit)?;
    let concurrencies = ascending(&arguments.concurrency);
    let requests = harness
        .start_samples(circuit, concurrencies.last().unwrap_or(&0) + 1)
        .wait()?;
    let mut line = |target: Target, series: Series, mut table: Table| {
        let time = Duration::from_secs(arguments.seconds);
        let found = harness.runtime.block_on(measure_line(
            target,
            &requests,
            &concurrencies,
            time,
            &mut table,
        ))?;
        let point = |(&concurrency, steady)| Point {
            series: series.clone(),
            concurrency,
            steady,
        };
        points.extend(concurrencies.iter().zip(found).map(point));
        tables.push(table);
        anyhow::Ok(())
    };
    let start = |devices: String, through_grpc, workers| {
        let series = Series {
            circuit: circuit.to_string(),
            devices,
            through_grpc,
            workers,
        };
        let table = Table::new(format!(
            "{circuit} with {} on {}",
            series.name(),
            series.devices
        ));
        (series, table)
    };

    if let Some(address) = &arguments.remote {
        let client = harness.runtime.block_on(Client::connect(address))?;
        let now = harness.runtime.block_on(wait_for_warm_up(&client))?;
        let devices: Vec<_> = now
            .devices
            .into_iter()
            .map(|device| device.description)
            .collect();
        let (series, mut table) = start(devices.join(" and "), true, now.workers_per_device);
        harness.add_sector_kind(circuit, &mut table);
        return line(Target::Remote(client), series, table);
    }
    for &workers in &arguments.workers {
        let preparation = harness.prepare(&[circuit])?;
        let local = LocalEngine::new(harness.config.clone().workers_per_device(workers))?;
        let (series, mut table) = start(local.engine.device(), false, workers);
        preparation.add_to(&mut table);
        harness.load(&local.engine, circuit, &mut table)?;
        line(local.target(), series, table)?;
        harness.runtime.block_on(local.engine.shutdown());
    }
    Ok(())
}

/// A daemon takes requests while it still warms up, and those proofs would slow the first point.
async fn wait_for_warm_up(client: &Client) -> Result<Snapshot> {
    loop {
        let snapshot = client.snapshot().await?;
        if snapshot.phase != Phase::Starting {
            return Ok(snapshot);
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn measure_line(
    target: Target,
    requests: &[RequestJson],
    concurrencies: &[usize],
    time: Duration,
    table: &mut Table,
) -> Result<Vec<SteadyState>> {
    let mut clients = Clients::new(target, requests);
    let line = clients.ramp_up(concurrencies, time, table).await?;
    verify_all(&clients.stop().await?, table)?;
    Ok(line)
}
