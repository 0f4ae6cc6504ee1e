//! Where the time goes: a picture, a trace, the devices' idle gaps, and what load does to each stage.

mod analysis;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::CircuitId;
use serde_json::{json, Value};

use crate::report::charts;
use crate::report::spans::{self, Span};
use crate::support::clients::Clients;
use crate::support::harness::{self, verify_all, Harness};
use crate::support::target::LocalEngine;

#[derive(clap::Args)]
pub struct Arguments {
    /// Run one request alone, then several [default: porep-32g on a GPU, else porep-2k]
    circuit: Option<CircuitId>,
    /// Read a daemon's standard error, with its TIMELINE lines, instead
    #[arg(long, value_name = "FILE", conflicts_with = "circuit")]
    log: Option<PathBuf>,
    /// The requests in flight during a run
    #[arg(long, default_value_t = 5, value_parser = harness::positive)]
    concurrency: usize,
    /// How long those are held, at least
    #[arg(long, default_value_t = 15)]
    seconds: u64,
    /// Draw the waterfall in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// The seconds of the log that the picture shows [default: all]
    #[arg(long, num_args = 2, value_names = ["FROM", "TO"])]
    window: Vec<f64>,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let mut table = Table::new("waterfall".into());
    let log = match &arguments.log {
        Some(path) => {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
            String::from_utf8_lossy(&bytes).into_owned()
        }
        None => record(arguments, &mut table)?,
    };
    let spans = spans::parse(&log);
    ensure!(
        spans.iter().any(|span| span.stage == "GPU"),
        "the log has no finished work of a device"
    );

    let window = <[f64; 2]>::try_from(&arguments.window[..]).ok();
    ensure!(
        window.is_none_or(|[from, to]| from < to && (to - from).is_finite()),
        "the window is empty"
    );
    for (name, seconds) in analysis::device_time(&spans) {
        table.add(name, seconds, "s");
    }
    for (name, [alone, loaded]) in analysis::slowdowns(&spans) {
        table.add(format!("{name}, alone"), alone, "s");
        table.add("  beside other jobs", loaded / alone, "×");
    }
    if let Some(path) = &arguments.chart {
        charts::waterfall(path, &spans, window)?;
    }
    if let Some(path) = &arguments.trace {
        std::fs::write(path, trace(&spans).to_string())
            .with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(table)
}

fn record(arguments: &Arguments, table: &mut Table) -> Result<String> {
    let harness = Harness::new(&arguments.options)?;
    let circuit = harness.circuit(arguments.circuit)?;
    let requests = harness.start_samples(circuit, arguments.concurrency + 2);
    harness.prepare(&[circuit])?.add_to(table);
    let local = LocalEngine::new(harness.config.clone())?;
    harness.load(&local.engine, circuit, table)?;
    let requests = requests.wait()?;
    local.take_timeline();
    harness.runtime.block_on(async {
        let mut proofs = vec![local.target().prove(requests[0].clone()).await?];
        let mut clients = Clients::new(local.target(), &requests[1..]);
        clients
            .measure(
                arguments.concurrency,
                Duration::from_secs(arguments.seconds),
                1,
            )
            .await?;
        proofs.extend(clients.stop().await?);
        local.engine.shutdown().await;
        verify_all(&proofs, table)
    })?;
    Ok(local.take_timeline())
}

/// Chrome's trace events. Jobs and their checks overlap, so each of those has a track of its own.
fn trace(spans: &[Span]) -> Value {
    let mut lanes = std::collections::BTreeMap::new();
    let mut events = Vec::new();
    for span in spans {
        let lane = span.lane().unwrap_or_else(|| format!("job {}", span.job));
        let next = lanes.len() + 1;
        events.push(json!({
            "name": span.stage_name(), "ph": "X", "pid": 1, "tid": lanes.entry(lane).or_insert(next),
            "ts": 1e6 * span.start, "dur": 1e6 * span.seconds(),
            "args": { "job": span.job, "partition": span.partition, "kernel_seconds": span.kernel_seconds },
        }));
    }
    let name = |(lane, tid)| json!({ "name": "thread_name", "ph": "M", "pid": 1, "tid": tid, "args": { "name": lane } });
    events.extend(lanes.into_iter().map(name));
    json!({ "traceEvents": events })
}
