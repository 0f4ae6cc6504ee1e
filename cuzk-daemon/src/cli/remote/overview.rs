//! `cuzk status` for several daemons: a line for each, and then whatever needs an operator.

use cuzk_client::snapshot::{Queue, Snapshot};
use cuzk_client::{Address, Client};
use futures_util::future::join_all;
use serde_json::json;

use super::status::{phase, problems, uptime};
use super::text::{printable, table};
use crate::cli::report::Report;
use crate::failure::Failure;

const HEADS: [&str; 12] = [
    "daemon",
    "host",
    "version",
    "commit",
    "state",
    "up",
    "devices",
    "waiting",
    "running",
    "completed",
    "lost",
    "late",
];

/// A daemon that does not answer makes the command fail, but the others are shown.
pub async fn show(addresses: &[Address]) -> Report {
    let ask = async |address| Client::connect(address).await?.snapshot().await;
    let answers = join_all(addresses.iter().map(ask)).await;
    let (mut rows, mut notes, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    for (address, answer) in addresses.iter().map(Address::to_string).zip(&answers) {
        match answer {
            Ok(now) => {
                notes.extend(
                    problems(now)
                        .iter()
                        .map(|problem| format!("{address}: {problem}")),
                );
                entries.push(json!({ "address": address, "status": now }));
                rows.push(row(address, now));
            }
            Err(error) => {
                notes.push(format!("{address}: {error}"));
                entries.push(json!({ "address": address, "error": error.to_string() }));
                rows.push(
                    [&address, "-", "-", "-", "unreachable"]
                        .map(String::from)
                        .into(),
                );
            }
        }
    }
    let mut lines = table(&HEADS, &rows);
    lines.extend(
        (!notes.is_empty())
            .then(String::new)
            .into_iter()
            .chain(notes),
    );
    let silent = answers.iter().filter(|answer| answer.is_err()).count();
    Report {
        text: printable(&lines),
        json: json!({ "daemons": entries }),
        failure: (silent > 0)
            .then(|| Failure::Other(format!("daemons that did not answer: {silent}"))),
    }
}

fn row(address: String, now: &Snapshot) -> Vec<String> {
    let sum = |of: fn(&Queue) -> u64| now.queues.iter().map(of).sum::<u64>().to_string();
    let working = now.devices.iter().filter(|device| device.fault.is_none());
    let all = now.devices.len() + now.skipped_devices.len();
    vec![
        address,
        now.host.clone(),
        now.build.version.clone(),
        now.build.commit.clone().unwrap_or("-".into()),
        phase(now),
        uptime(now),
        format!("{} of {all}", working.count()),
        sum(|queue| queue.pending.into()),
        sum(|queue| queue.in_progress.into()),
        sum(|queue| queue.completed),
        sum(|queue| queue.failed + queue.refused + queue.cancelled),
        sum(|queue| queue.late),
    ]
}
