//! `cuzk cancel`.

use cuzk_client::history::{Outcome, Record};
use cuzk_client::wire::CancelProofRequest;
use cuzk_client::Client;
use serde_json::json;

use super::text::{printable, short_id};
use crate::cli::report::Report;
use crate::failure::Failure;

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
            let reply = reply.map_err(|status| client.error(status))?;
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
