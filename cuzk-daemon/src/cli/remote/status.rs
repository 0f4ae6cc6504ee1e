//! `cuzk status`: the live page, for a terminal.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use bytesize::ByteSize;
use cuzk_client::snapshot::{Derivation, DerivationState, Snapshot, Speed, Trouble};
use cuzk_client::{Address, Client};

use super::text::{outcome, printable, table, to_the_second};
use crate::cli::report::{failure_to_print, Report};
use crate::engine::placement::describe_placement;
use crate::failure::Failure;

const COLUMNS: usize = 60;
const LONGEST_WATERFALL: f64 = 60.0;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn show(address: &Address) -> Result<Report, Failure> {
    let now = Client::connect(address).await?.snapshot().await?;
    let parts = [
        summary(&now),
        problems(&now),
        queues(&now),
        speeds(&now),
        devices(&now),
        jobs(&now),
        waterfall(&now),
    ];
    let parts = parts.iter().filter(|lines| !lines.is_empty());
    let parts: Vec<_> = parts.map(|lines| printable(lines)).collect();
    Ok(Report::new(parts.join("\n\n"), serde_json::json!(now)))
}

/// Shows the status again and again, through restarts of the daemon, until nobody reads it any more.
pub async fn watch(
    show: impl AsyncFn() -> Result<Report, Failure>,
    as_json: bool,
) -> Result<Report, Failure> {
    let mut stdout = std::io::stdout();
    let (before, after) = match (as_json, stdout.is_terminal()) {
        (true, _) => ("", ""),
        (false, true) => (CLEAR_SCREEN, ""),
        (false, false) => ("", "\n"),
    };
    loop {
        let mut report = show().await.unwrap_or_else(|failure| Report {
            text: failure.to_string(),
            ..Report::of_failure(failure)
        });
        if let Err(error) = writeln!(stdout, "{before}{}{after}", report.shown(as_json)) {
            report.failure = None;
            return failure_to_print(error).map_or(Ok(report), Err);
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

pub fn phase(now: &Snapshot) -> String {
    format!("{:?}", now.phase).to_lowercase()
}

pub fn uptime(now: &Snapshot) -> String {
    let uptime = Duration::try_from_secs_f64(now.uptime.floor()).unwrap_or_default();
    humantime::format_duration(uptime).to_string()
}

fn summary(now: &Snapshot) -> Vec<String> {
    let [used, budget, queued] = [
        now.host_memory_used,
        now.host_memory_budget,
        now.queued_bytes,
    ]
    .map(ByteSize);
    let held = match now.held_calls {
        0 => String::new(),
        count => format!("; calls held: {count}"),
    };
    vec![
        format!("cuzk {}, {}, up {}", now.build, phase(now), uptime(now)),
        format!("host memory: {used} of {budget}; requests: {queued}{held}"),
    ]
}

/// Whatever needs an operator.
pub fn problems(now: &Snapshot) -> Vec<String> {
    let mut lines = now.post_problems.clone();
    lines.extend(now.post_trouble.iter().map(|Trouble { count, latest }| {
        format!(
            "{} {}: {count} in the last week, the latest at {}",
            latest.kind.as_deref().unwrap_or_default(),
            outcome(latest),
            to_the_second(&latest.received)
        )
    }));
    for (index, device) in now.devices.iter().enumerate() {
        lines.extend(
            device
                .fault
                .iter()
                .map(|fault| format!("device {index} is out of service: {fault}")),
        );
    }
    let skipped = now.skipped_devices.iter();
    lines.extend(skipped.map(|gpu| format!("cuda:{} is skipped: {}", gpu.ordinal, gpu.reason)));
    for files in &now.key_files {
        let circuit = &files.circuit;
        lines.extend(files.missing.then(|| format!("{circuit} has no key files")));
        lines.extend(
            files
                .problem
                .iter()
                .map(|problem| format!("{circuit} cannot be loaded: {problem}")),
        );
        lines.extend(
            files.stalled_seconds.map(|seconds| {
                format!("{circuit}: its file system has not answered for {seconds} s")
            }),
        );
    }
    for Derivation { circuit, cause, .. } in &now.derivations {
        lines.extend(
            cause
                .iter()
                .map(|cause| format!("{circuit}: cannot derive its key: {cause}")),
        );
    }
    lines.extend(
        now.history_problem
            .iter()
            .map(|cause| format!("the history cannot be saved: {cause}")),
    );
    lines
}

fn speeds(now: &Snapshot) -> Vec<String> {
    let heads = [
        "circuit",
        "a proof every",
        "a day, if never idle",
        "mean wait",
        "proofs timed",
    ];
    let row = |speed: &Speed| {
        vec![
            speed.circuit.clone(),
            format!("{:.2} s", speed.seconds_per_proof),
            format!("{:.0}", speed.proofs_per_day),
            format!("{:.1} s", speed.waiting_seconds),
            speed.proofs.to_string(),
        ]
    };
    match &now.speeds[..] {
        [] => Vec::new(),
        speeds => table(&heads, &Vec::from_iter(speeds.iter().map(row))),
    }
}

fn queues(now: &Snapshot) -> Vec<String> {
    let mut lines =
        vec!["kind          waiting  running  completed  failed  cancelled  refused  late".into()];
    lines.extend(now.queues.iter().map(|q| {
        format!(
            "{:<13} {:>7} {:>8} {:>10} {:>7} {:>10} {:>8} {:>5}",
            q.kind, q.pending, q.in_progress, q.completed, q.failed, q.cancelled, q.refused, q.late
        )
    }));
    lines
}

fn devices(now: &Snapshot) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, device) in now.devices.iter().enumerate() {
        lines.push(format!("device {index}: {}", device.description));
        if device.ordinal.is_some() {
            lines.push(format!(
                "  memory: {} of {}",
                ByteSize(device.memory_used),
                ByteSize(device.memory_budget)
            ));
        }
        lines.extend(
            now.keys
                .iter()
                .filter(|key| key.device == index)
                .map(|key| {
                    let place =
                        describe_placement([key.device_bytes, key.host_bytes, key.file_bytes]);
                    let [in_use, kept] = [(key.in_use, ", in use"), (key.kept, ", kept")]
                        .map(|(holds, text)| if holds { text } else { "" });
                    format!(
                        "  {:<13} {place}, {} key{in_use}{kept}",
                        key.circuit, key.form
                    )
                }),
        );
    }
    lines.extend(now.derivations.iter().filter_map(describe_derivation));
    lines
}

/// A key that is derived needs no line, since its own says so, and a failure is among the problems.
fn describe_derivation(derivation: &Derivation) -> Option<String> {
    let Derivation {
        circuit, progress, ..
    } = derivation;
    Some(match derivation.state {
        DerivationState::Waiting => format!("{circuit}: its key is derived next"),
        DerivationState::Deriving => {
            format!("{circuit}: deriving its key, {:.0}%", 100.0 * progress)
        }
        DerivationState::Done | DerivationState::Failed => return None,
    })
}

fn jobs(now: &Snapshot) -> Vec<String> {
    let line = |job: &cuzk_client::snapshot::Job| {
        let age = now.uptime - job.admitted;
        let done = job.partitions_done();
        let all = job.partitions.len();
        format!(
            "{} {:<12} {:<11} {done:>3}/{all:<3} {age:>6.0} s  {:?}",
            job.id, job.circuit, job.state, job.request_id
        )
    };
    now.jobs.iter().map(line).collect()
}

/// Draws a row for each worker, up to the last moment at which any of them worked.
fn waterfall(now: &Snapshot) -> Vec<String> {
    let ends = now.spans.iter().map(|span| span.end.unwrap_or(now.uptime));
    let (Some(first), Some(end)) = (now.spans.first(), ends.reduce(f64::max)) else {
        return Vec::new();
    };
    let start = first.start.max(end - LONGEST_WATERFALL);
    let column =
        |time: f64| (((time - start) / (end - start) * COLUMNS as f64) as usize).min(COLUMNS - 1);
    let mut rows = BTreeMap::new();
    for (stage, mark) in [("finish", '+'), ("witness", '-'), ("device", '#')] {
        for span in now
            .spans
            .iter()
            .filter(|span| span.stage == stage && span.end.is_none_or(|end| end >= start))
        {
            let row = rows
                .entry((span.device, span.worker))
                .or_insert([' '; COLUMNS]);
            (column(span.start)..=column(span.end.unwrap_or(end)))
                .for_each(|column| row[column] = mark);
        }
    }
    let mut lines = vec![format!(
        "{:.1} s until {:.0} s ago: - witness, # device, + finish",
        end - start,
        now.uptime - end
    )];
    lines.extend(rows.iter().map(|((device, worker), row)| {
        format!(
            "device {device} worker {worker} |{}|",
            String::from_iter(row)
        )
    }));
    lines
}
