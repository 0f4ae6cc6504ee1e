//! `cuzk params fetch`: downloads the official keys that Filecoin's manifest lists.

mod download;
mod error;
mod gateway;
mod manifest;
mod partial;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::time::Instant;

use bytesize::ByteSize;
use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::Error;
use cuzk_filecoin::KeyFile;
use serde_json::{json, Value};

use self::download::{Downloader, Outcome};
use self::error::FetchError;
use self::gateway::{Gateway, Timeouts};
use self::manifest::ManifestEntry;
use super::key_settings::KeySettings;
use crate::cli::report::Report;
use crate::engine::key_advice::AGGREGATION_SRS;
use crate::failure::Failure;

/// The files of one circuit, or the aggregation SRS.
struct KeySet<'a> {
    name: String,
    files: Vec<ManifestEntry>,
    /// The engine's check of these files. It remembers their digests, so that neither a later fetch
    /// nor this user's daemon hashes them again.
    check: Box<dyn Fn() -> Result<(), Error> + 'a>,
}

pub async fn fetch(
    settings: &KeySettings,
    named: &[CircuitId],
    with_srs: bool,
) -> Result<Report, Failure> {
    let mut circuits = match named {
        [] => settings.configured.clone(),
        _ => named.to_vec(),
    };
    if circuits.is_empty() && !with_srs {
        let usage = "name a sector size like 32GiB, or circuits like winning-32g wpost-32g";
        return Err(Failure::BadInput(usage.into()));
    }
    // The kinds sort from PoRep to WinningPoSt, and the PoSt keys are the urgent ones.
    circuits.sort_by(|a, b| b.cmp(a));
    circuits.dedup();

    let config = &settings.official_only();
    let mut sets = Vec::new();
    for &circuit in &circuits {
        sets.push(KeySet {
            name: circuit.to_string(),
            // The small file comes first, so that a wrong gateway is soon found out.
            files: vec![
                ManifestEntry::of(&circuit.verifying_key())?,
                ManifestEntry::of(&circuit.proving_key())?,
            ],
            check: Box::new(move || config.check_params(circuit)),
        });
    }
    if with_srs || circuits.iter().any(|circuit| circuit.kind() == Kind::PoRep) {
        sets.push(KeySet {
            name: AGGREGATION_SRS.into(),
            files: vec![ManifestEntry::of(&KeyFile::aggregation_srs())?],
            check: Box::new(|| config.check_aggregation_srs()),
        });
    }

    let addresses = std::env::var_os(gateway::VARIABLE).unwrap_or_default();
    let gateways = Gateway::all(
        &addresses.to_string_lossy(),
        reqwest::Client::builder(),
        Timeouts::default(),
    )?;
    let downloader = Downloader::new(gateways, settings.directory.path());
    Ok(fetch_sets(&downloader, &sets).await)
}

/// A set that fails does not hold up the others, unless every gateway is out of reach.
async fn fetch_sets(downloader: &Downloader<'_>, sets: &[KeySet<'_>]) -> Report {
    let directory = downloader.directory;
    let mut lines = vec![format!("Keys in {directory:?}:")];
    let mut entries = Vec::new();
    let mut first_error = None;
    for set in sets {
        let start = Instant::now();
        let outcome = fetch_set(downloader, set).await;
        let seconds = start.elapsed().as_secs_f64();
        let state = match &outcome {
            Ok(Outcome::Present) => "present already, and official".into(),
            Ok(Outcome::Fetched { bytes }) => {
                format!("fetched {} in {seconds:.1} s", ByteSize(*bytes))
            }
            Err(error) => format!("not fetched: {error}"),
        };
        lines.push(format!("{:<15} {state}", set.name));
        entries.push(json_entry(set, directory, &outcome, seconds));
        let is_out_of_reach = outcome.as_ref().is_err_and(FetchError::is_out_of_reach);
        first_error = first_error.or(outcome.err());
        if is_out_of_reach {
            break;
        }
    }
    let json = json!({ "directory": directory.to_string_lossy(), "keys": entries });
    Report {
        failure: first_error.map(Failure::from),
        ..Report::new(lines.join("\n"), json)
    }
}

async fn fetch_set(downloader: &Downloader<'_>, set: &KeySet<'_>) -> Result<Outcome, FetchError> {
    let mut total = Outcome::Present;
    for entry in &set.files {
        // The files that remain may be there already, with their digests remembered.
        if (set.check)().is_ok() {
            return Ok(total);
        }
        let extension = entry.name.rsplit('.').next().unwrap_or_default();
        let label = format!("{}.{extension}", set.name);
        if let Outcome::Fetched { bytes } = downloader.download(entry, &label).await? {
            let bytes = total.bytes() + bytes;
            total = Outcome::Fetched { bytes };
        }
    }
    (set.check)().map_err(FetchError::Refused)?;
    Ok(total)
}

fn json_entry(
    set: &KeySet<'_>,
    directory: &Path,
    outcome: &Result<Outcome, FetchError>,
    seconds: f64,
) -> Value {
    let path = |entry: &ManifestEntry| json!(directory.join(&entry.name).to_string_lossy());
    json!({
        "name": set.name,
        "files": set.files.iter().map(path).collect::<Value>(),
        "already_present": matches!(outcome, Ok(Outcome::Present)),
        "fetched_bytes": outcome.as_ref().ok().map(|outcome| outcome.bytes()),
        "seconds": seconds,
        "problem": outcome.as_ref().err().map(FetchError::to_string),
    })
}
