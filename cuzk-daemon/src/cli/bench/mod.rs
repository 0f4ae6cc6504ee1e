//! `cuzk bench`: the seconds a proof and the sectors a day of this machine.
//!
//! Its report is meant to be shared, so it names no host, address, path or miner.

mod measure;
mod prover;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;
use cuzk_client::Address;
use cuzk_core::filecoin::ParamsDir;
use cuzk_core::DeviceChoice;
use serde::Serialize;
use serde_json::json;

use self::measure::{measure, Figures, Measurement};
use self::prover::{Machine, Prover};
use super::presence::{presence, Presence};
use super::remote::text::{printable, table};
use super::report::Report;
use super::stock_verifier;
use crate::config::circuits::Circuits;
use crate::config::flags::Options;
use crate::config::Settings;
use crate::engine::progress::ProgressDisplay;
use crate::failure::Failure;

#[derive(Args)]
pub struct Flags {
    /// The circuits, or a sector size [default: all that have keys]
    #[arg(value_name = "CIRCUIT", value_parser = Circuits::parse)]
    circuits: Vec<Circuits>,
    /// How many proofs of each to time [default: 12 for each device, and 3 of a PoSt]
    #[arg(long, value_name = "COUNT")]
    proofs: Option<NonZeroUsize>,
    /// The daemon to measure [default: this machine's if it runs, unless --params or --device is given]
    #[arg(long, value_name = "ADDRESS")]
    remote: Option<Address>,
    /// The daemon's configuration [default: /data/zk/cuzk.toml, if that exists]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
}

#[derive(Serialize)]
struct Verified {
    #[serde(flatten)]
    figures: Figures,
    /// Who has had the last word on each proof.
    verified_by: &'static str,
}

pub async fn run(options: &Options, flags: &Flags) -> Result<Report, Failure> {
    let settings = Settings::of_file(options, flags.config.as_deref())?;
    let chooses_engine = options.params.is_some() || options.device != DeviceChoice::Auto;
    let prover = match &flags.remote {
        Some(address) => Prover::connect(address).await?,
        None if chooses_engine || presence(settings.address()).await == Presence::Absent => {
            Prover::open(&settings)?
        }
        None => Prover::connect(settings.address()).await?,
    };
    let mut machine = prover.machine().await?;
    machine.processor = flags.remote.is_none().then(processor).flatten();
    let mut circuits = Circuits::join(&flags.circuits);
    if circuits.is_empty() {
        circuits = prover.circuits_with_keys().await?;
    }
    if circuits.is_empty() {
        let advice = "there are no keys to measure with; `cuzk params fetch 32GiB` gets them";
        return Err(Failure::BadInput(advice.into()));
    }

    let display = ProgressDisplay::new();
    let mut measurements = Vec::new();
    let mut failure = None;
    for circuit in circuits {
        match measure(
            &prover,
            &display,
            circuit,
            machine.devices.len(),
            flags.proofs,
        )
        .await
        {
            Ok(measurement) => measurements.push(measurement),
            Err(error) => {
                display.say(&format!("{circuit} is left out: {error}"));
                failure = failure.or(Some(error));
            }
        }
    }
    drop(prover);
    display.announce("verifying the proofs");
    let results = verify(&settings, measurements)?;
    let mut json = json!(machine);
    json["circuits"] = json!(results);
    Ok(Report {
        text: printable(&lines(&machine, &results)),
        json,
        failure,
    })
}

/// The engine has verified each proof. The stock verifier is asked too wherever this machine has the
/// verifying key.
fn verify(settings: &Settings, measurements: Vec<Measurement>) -> Result<Vec<Verified>, Failure> {
    // The stock verifier changes the working directory.
    let config = settings.engine();
    let has_key = |one: &Measurement| config.check_verifying_key(one.circuit).is_ok();
    let has_keys = Vec::from_iter(measurements.iter().map(has_key));
    let keys = std::path::absolute(settings.params_dir().path());
    let keys = ParamsDir::new(keys.map_err(|error| Failure::Other(error.to_string()))?);

    let mut results = Vec::new();
    for (measurement, has_key) in measurements.into_iter().zip(has_keys) {
        let rejected = |why| {
            Failure::Other(format!(
                "the stock Filecoin verifier rejects a {} proof: {why}",
                measurement.circuit
            ))
        };
        for (request, proofs) in measurement.proofs.iter().filter(|_| has_key) {
            let claim = request
                .check()
                .map_err(|error| rejected(error.to_string()))?;
            for proof in proofs {
                stock_verifier::rejection(&claim, proof, &keys)?
                    .map(rejected)
                    .map_or(Ok(()), Err)?;
            }
        }
        results.push(Verified {
            figures: measurement.figures,
            verified_by: if has_key {
                "the stock verifier"
            } else {
                "the daemon"
            },
        });
    }
    Ok(results)
}

fn processor() -> Option<String> {
    let facts = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let (_, model) = facts
        .lines()
        .find(|line| line.starts_with("model name"))?
        .split_once(':')?;
    let threads = std::thread::available_parallelism().ok()?;
    Some(format!("{}, {threads} threads", model.trim()))
}

fn lines(machine: &Machine, results: &[Verified]) -> Vec<String> {
    let how = if machine.through_daemon {
        "through the daemon"
    } else {
        "without a daemon"
    };
    let mut lines = vec![format!("cuzk {}, {how}", machine.build)];
    lines.extend(
        machine
            .devices
            .iter()
            .map(|device| format!("device: {device}")),
    );
    lines.extend(
        machine
            .processor
            .iter()
            .map(|model| format!("processor: {model}")),
    );
    lines.push(format!(
        "host budget: {}",
        ByteSize(machine.host_memory_budget)
    ));
    lines.push(String::new());

    let heads = [
        "circuit",
        "key",
        "seconds a proof",
        "sectors a day",
        "proofs",
        "verified by",
    ];
    let row = |Verified {
                   figures,
                   verified_by,
               }: &Verified| {
        vec![
            figures.circuit.clone(),
            figures.key.clone(),
            format!("{:.2}", figures.seconds_per_proof),
            figures
                .sectors_per_day
                .map_or("-".into(), |count| format!("{count:.0}")),
            figures.proofs.to_string(),
            verified_by.to_string(),
        ]
    };
    lines.extend(table(&heads, &Vec::from_iter(results.iter().map(row))));
    for Verified { figures, .. } in results {
        let circuit = &figures.circuit;
        let slowed = figures.slowed_by.iter();
        lines.extend(
            slowed.map(|cause| {
                format!("{circuit} was slowed by {cause}; measure it again afterwards")
            }),
        );
    }
    lines
}
