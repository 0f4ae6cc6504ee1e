//! `cuzk jobs`: the records of one machine or of several, in the order of their arrival.

use std::collections::BTreeSet;

use cuzk_client::history::Record;
use cuzk_client::{Address, Client, ClientError};
use futures_util::future::join_all;
use serde_json::{json, Value};

use super::filter::Filter;
use super::text::{outcome, printable, short_id, table, to_the_second};
use crate::cli::report::Report;
use crate::config::Settings;
use crate::failure::Failure;
use crate::serve::read_saved_histories;

const USUAL_COUNT: usize = 30;
const HEADS: [&str; 10] = [
    "received",
    "job",
    "circuit",
    "miner",
    "sector",
    "caller",
    "device",
    "took",
    "outcome",
    "request id",
];

#[derive(Default)]
pub struct Found {
    entries: Vec<Entry>,
    /// Why the list may lack records.
    gaps: Vec<String>,
    failure: Option<Failure>,
}

struct Entry {
    /// Whose record it is, if several daemons were asked.
    daemon: Option<String>,
    record: Record,
}

async fn ask(address: &Address) -> Result<Vec<Record>, ClientError> {
    Client::connect(address).await?.history().await
}

/// What the daemon says, if it answers, and what its state directory holds. That has a history for each
/// address that a daemon has listened on.
pub async fn of_this_machine(settings: &Settings) -> Result<Found, Failure> {
    let answer = ask(settings.address()).await;
    let directories = settings.possible_state_directories();
    let saved = Vec::from_iter(
        directories
            .iter()
            .flat_map(|path| read_saved_histories(path)),
    );
    let mut found = Found::default();
    let mut records = match answer {
        Ok(records) => records,
        Err(error) if saved.iter().any(Result::is_ok) => {
            found
                .gaps
                .push(format!("this is the saved history: {error}"));
            Vec::new()
        }
        Err(error) => {
            let unreadable = saved.iter().flat_map(|history| history.as_ref().err());
            let causes = unreadable.map(|cause| format!("; nor can this user read {cause}"));
            return Err(Failure::Other(format!(
                "{error}{}",
                String::from_iter(causes)
            )));
        }
    };
    for history in saved {
        match history {
            Ok(more) => records.extend(more),
            Err(error) => found
                .gaps
                .push(format!("a saved history cannot be read: {error}")),
        }
    }
    // Of a record that both the daemon and its file have, the daemon's is the newer.
    let mut seen = BTreeSet::new();
    records.retain(|record| seen.insert((record.number, record.received.clone())));
    found
        .entries
        .extend(records.into_iter().map(|record| Entry {
            daemon: None,
            record,
        }));
    Ok(found)
}

/// A daemon that does not answer makes the command fail, but the others' records are listed.
pub async fn of_daemons(addresses: &[Address]) -> Result<Found, Failure> {
    let mut found = Found::default();
    for (address, answer) in addresses
        .iter()
        .zip(join_all(addresses.iter().map(ask)).await)
    {
        let daemon = (addresses.len() > 1).then(|| address.to_string());
        match answer {
            Ok(records) => {
                let entry = |record| Entry {
                    daemon: daemon.clone(),
                    record,
                };
                found.entries.extend(records.into_iter().map(entry));
            }
            Err(error) if daemon.is_none() => {
                return Err(Failure::Other(format!(
                    "{error}; on its machine, `cuzk jobs` without --remote reads its saved history"
                )))
            }
            Err(error) => found.gaps.push(format!("{address}: {error}")),
        }
    }
    let silent = found.gaps.len();
    found.failure =
        (silent > 0).then(|| Failure::Other(format!("daemons that did not answer: {silent}")));
    Ok(found)
}

impl Found {
    pub fn list(mut self, filter: &Filter, last: Option<usize>) -> Report {
        let entries = &mut self.entries;
        entries.retain(|entry| filter.admits(&entry.record));
        entries.sort_by(|one, other| one.record.received.cmp(&other.record.received));
        let count = match last {
            Some(0) => entries.len(),
            last => last.unwrap_or(USUAL_COUNT),
        };
        let (earlier, newest) = entries.split_at(entries.len().saturating_sub(count));
        // Unless a number is asked for, no flood of other records hides a PoSt that went wrong.
        let trouble = earlier
            .iter()
            .rev()
            .filter(|entry| entry.record.is_post_trouble());
        let mut listed = Vec::from_iter(trouble.take(last.map_or(USUAL_COUNT, |_| 0)));
        let left_out = earlier.len() - listed.len();
        listed.reverse();
        listed.extend(newest);

        let mut lines = lines(&listed);
        if left_out > 0 {
            lines.push(format!("--last 0 also lists the {left_out} before these"));
        }
        lines.extend(self.gaps.iter().cloned());
        let jobs: Value = listed.iter().map(|entry| entry.json()).collect();
        Report {
            text: printable(&lines),
            json: json!({ "jobs": jobs, "left_out": left_out, "gaps": self.gaps }),
            failure: self.failure,
        }
    }
}

/// A line for each record, and one more for its cause.
fn lines(entries: &[&Entry]) -> Vec<String> {
    let Some(first) = entries.first() else {
        return vec!["no such jobs".into()];
    };
    let heads = Vec::from_iter(first.daemon.iter().map(|_| "daemon").chain(HEADS));
    let rows = Vec::from_iter(entries.iter().map(|entry| entry.cells()));
    let mut table = table(&heads, &rows).into_iter();
    let mut lines = Vec::from_iter(table.next());
    for (line, entry) in table.zip(entries) {
        lines.push(line);
        lines.extend(
            entry
                .record
                .cause
                .iter()
                .map(|cause| format!("    {cause}")),
        );
    }
    lines
}

impl Entry {
    fn json(&self) -> Value {
        let mut json = json!(self.record);
        if let Some(daemon) = &self.daemon {
            json["daemon"] = json!(daemon);
        }
        json
    }

    fn cells(&self) -> Vec<String> {
        let record = &self.record;
        let or_dash =
            |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
        let devices: Vec<_> = record.devices.iter().map(usize::to_string).collect();
        let cells = [
            to_the_second(&record.received),
            or_dash(record.job.as_deref().map(short_id)),
            or_dash(record.circuit.clone()),
            or_dash(record.miner.map(|miner| format!("f0{miner}"))),
            or_dash(record.sector.map(|sector| sector.to_string())),
            record.caller.clone(),
            or_dash(Some(devices.join(","))),
            or_dash(
                record
                    .took()
                    .map(|time| format!("{:.1} s", time.as_secs_f64())),
            ),
            outcome(record),
            format!("{:?}", record.request_id),
        ];
        self.daemon.clone().into_iter().chain(cells).collect()
    }
}
