//! `cuzk jobs` and `cuzk cancel`.

use cuzk_client::client::{Client, ClientError};
use cuzk_client::history::{Outcome, Record};
use cuzk_client::wire::CancelProofRequest;
use serde_json::json;

use super::text::printable;
use crate::cli::report::Report;
use crate::failure::Failure;

/// How much of a job's id is listed. `cuzk cancel` takes any beginning of one.
const SHORT_ID_CHARS: usize = 8;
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

pub async fn list(client: &Client, only_failed: bool, last: usize) -> Result<Report, Failure> {
    let mut records = client.history().await?;
    records.retain(|record| !only_failed || record.went_wrong());
    let earlier = match last {
        0 => 0,
        last => records.len().saturating_sub(last),
    };
    let records = &records[earlier..];
    let mut lines = table(records);
    if earlier > 0 {
        lines.push(format!("--last 0 also lists the {earlier} before these"));
    }
    Ok(Report::new(printable(&lines), json!({ "jobs": records })))
}

/// A line for each record, and one more for its cause.
fn table(records: &[Record]) -> Vec<String> {
    if records.is_empty() {
        return vec!["no such jobs".into()];
    }
    let heads = HEADS.map(String::from);
    let rows: Vec<_> = records.iter().map(cells).collect();
    let width = |column: usize| {
        let cells = rows.iter().chain([&heads]).map(|row| &row[column]);
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..HEADS.len()).map(width).collect();
    let line = |row: &[String]| {
        let cells = row.iter().zip(&widths);
        let padded = cells.map(|(cell, &width)| format!("{cell:width$}"));
        padded.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    let mut lines = vec![line(&heads)];
    for (row, record) in rows.iter().zip(records) {
        lines.push(line(row));
        lines.extend(record.cause.iter().map(|cause| format!("    {cause}")));
    }
    lines
}

fn cells(record: &Record) -> [String; 10] {
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let devices: Vec<_> = record.devices.iter().map(usize::to_string).collect();
    let has_ended = record.outcome != Outcome::Running;
    let to_the_second = record.received.split('.').next().unwrap_or_default();
    [
        format!("{to_the_second}Z"),
        or_dash(record.job.as_deref().map(short_id)),
        or_dash(record.circuit.clone()),
        or_dash(record.miner.map(|miner| format!("f0{miner}"))),
        or_dash(record.sector.map(|sector| sector.to_string())),
        record.caller.clone(),
        or_dash(Some(devices.join(","))),
        or_dash(has_ended.then(|| format!("{:.1} s", record.total_ms as f64 / 1e3))),
        format!(
            "{}{}",
            record.outcome,
            if record.late { ", late" } else { "" }
        ),
        format!("{:?}", record.request_id),
    ]
}

fn short_id(id: &str) -> String {
    id.chars().take(SHORT_ID_CHARS).collect()
}

pub async fn cancel(client: &Client, name: &str) -> Result<Report, Failure> {
    let is_named = |record: &Record| {
        let id = record.job.as_deref().unwrap_or_default();
        !name.is_empty() && (id.starts_with(name) || record.request_id == name)
    };
    let named = client.history().await?.into_iter().filter(is_named);
    let (running, ended): (Vec<_>, Vec<_>) =
        named.partition(|record| record.outcome == Outcome::Running);
    let (job, was_running) = match (&running[..], ended.last()) {
        ([record], _) => {
            let job_id = record.job.clone().unwrap_or_default();
            let call = CancelProofRequest { job_id };
            let reply = client.engine().cancel_proof(call).await;
            let reply = reply.map_err(ClientError::from)?;
            (&record.job, reply.get_ref().was_running)
        }
        ([], Some(record)) => (&record.job, false),
        ([], None) => {
            return Err(Failure::BadInput(format!(
                "no job has the id or the request id {name:?}; `cuzk jobs` lists them"
            )))
        }
        (several, _) => {
            let ids = several.iter().filter_map(|record| record.job.as_deref());
            return Err(Failure::BadInput(printable(&[format!(
                "{name:?} names {} jobs, so none was cancelled; name one of {}",
                several.len(),
                ids.map(short_id).collect::<Vec<_>>().join(", ")
            )])));
        }
    };
    let text = match was_running {
        true => format!("cancelled {}", job.as_deref().unwrap_or_default()),
        false => "the job has already ended".into(),
    };
    let json = json!({ "job": job, "was_running": was_running });
    Ok(Report::new(printable(&[text]), json))
}
