//! `cuzk params generate`, `derive` and `check`.

mod command;

use std::time::Instant;

use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::{Config, Error, KeyProblem};
use serde_json::{json, Value};

pub use self::command::Command;
use crate::arguments::Options;
use crate::failure::Failure;
use crate::report::Report;

pub const HOW_TO_GET: &str = "\
To get official keys, run `curio fetch-params SIZE` or `lotus fetch-params SIZE` with
FIL_PROOFS_PARAMETER_CACHE set to that directory; delete a bad file first. For tests,
`cuzk params generate CIRCUIT --insecure-params --params DIR` makes throw-away keys.";

pub async fn generate(options: &Options, circuit: CircuitId) -> Result<Report, Failure> {
    if !options.insecure_params || options.params.is_none() {
        let usage = "generated keys are for tests only: give --insecure-params, \
                     and with --params a directory that holds no production keys";
        return Err(Failure::BadInput(usage.into()));
    }
    let start = Instant::now();
    let engine = options.open_engine()?;
    let generated = engine.generate_insecure_params(circuit).await;
    generated.map_err(|error| options.failure(error))?;
    let seconds = start.elapsed().as_secs_f64();
    let path = options.params_dir().proving_key(circuit);
    let bytes = path.metadata().map_or(0, |file| file.len());
    let derived = options.derived.as_ref();
    let also = derived.map_or(String::new(), |to| {
        format!(", and its derived key in {to:?}")
    });
    Ok(Report::new(
        format!(
            "wrote a throw-away {circuit} key of {} in {seconds:.1} s: {path:?}{also}",
            indicatif::HumanBytes(bytes)
        ),
        json!({
            "circuit": circuit.to_string(),
            "file": path.to_string_lossy(),
            "bytes": bytes,
            "seconds": seconds,
            "device": engine.device(),
        }),
    ))
}

pub async fn derive(options: &Options, circuits: &[CircuitId]) -> Result<Report, Failure> {
    let Some(directory) = &options.derived else {
        let usage = "give --derived DIR, the directory for the derived keys";
        return Err(Failure::BadInput(usage.into()));
    };
    let config = options.config();
    let failure = |error| options.failure(error);
    // A missing key is found now, and not after the minutes that the ones before it take.
    for &circuit in circuits {
        config.check_params(circuit).map_err(failure)?;
    }

    let mut lines = Vec::new();
    let mut entries = Vec::new();
    for &circuit in circuits {
        let start = Instant::now();
        let device = match config.check_derived_key(circuit) {
            Ok(()) => None,
            Err(error) if is_missing(&error) => {
                // Each circuit has a new engine, so that it finds all memory free.
                let engine = options.open_engine()?;
                engine.derive_params(circuit).await.map_err(failure)?;
                Some(engine.device())
            }
            Err(error) => return Err(Failure::BadInput(unusable_derived_key(&error))),
        };
        let seconds = start.elapsed().as_secs_f64();
        lines.push(match &device {
            Some(device) => format!(
                "derived the {circuit} key into {directory:?} and proved with it, \
                 in {seconds:.1} s on {device}"
            ),
            None => format!("{directory:?} has the derived {circuit} key already"),
        });
        entries.push(json!({
            "circuit": circuit.to_string(),
            "already_derived": device.is_none(),
            "seconds": seconds,
            "device": device,
        }));
    }
    let json = json!({ "directory": directory.to_string_lossy(), "keys": entries });
    Ok(Report::new(lines.join("\n"), json))
}

pub fn is_missing(error: &Error) -> bool {
    matches!(
        error,
        Error::Key {
            problem: KeyProblem::Missing,
            ..
        }
    )
}

/// The error of a derived key's file, with what to do about it unless it says that itself.
fn unusable_derived_key(error: &Error) -> String {
    match error {
        Error::Key {
            problem:
                KeyProblem::Empty
                | KeyProblem::Short { .. }
                | KeyProblem::Damaged(_)
                | KeyProblem::NotDerived,
            ..
        } => format!("{error}; delete it and derive it again"),
        _ => error.to_string(),
    }
}

/// Checks the derived keys of circuits whose stock keys are whole. Returns a line and a JSON entry for
/// each, and the first problem. A missing file is none, because the stock key serves.
fn check_derived(
    config: &Config,
    circuits: &[CircuitId],
) -> (Vec<String>, Vec<Value>, Option<String>) {
    let mut lines = Vec::new();
    let mut entries = Vec::new();
    let mut first_problem = None;
    for &circuit in circuits {
        let outcome = config.check_derived_key(circuit);
        let present = !outcome.as_ref().is_err_and(is_missing);
        let problem = outcome.as_ref().err().filter(|_| present);
        let problem = problem.map(unusable_derived_key);
        let state = match &problem {
            Some(problem) => format!("not usable: {problem}"),
            None if present => "present, whole, derived from the stock key".into(),
            None => "none; the stock key serves".into(),
        };
        lines.push(format!("{:<15} {state}", circuit.to_string()));
        entries.push(json!({
            "name": circuit.to_string(),
            "present": present,
            "usable": outcome.is_ok(),
            "problem": problem,
        }));
        first_problem = first_problem.or(problem);
    }
    (lines, entries, first_problem)
}

/// What is known of a circuit's files, or of the aggregation SRS.
struct Finding {
    name: String,
    present: bool,
    whole: bool,
    problem: Option<Error>,
}

impl Finding {
    fn new(name: String, outcome: Result<(), Error>) -> Self {
        let (present, whole) = match &outcome {
            Ok(()) => (true, true),
            Err(Error::Key { problem, .. }) => (
                !matches!(problem, KeyProblem::Missing | KeyProblem::MissingSrs),
                matches!(problem, KeyProblem::Unofficial { .. }),
            ),
            Err(_) => (true, false),
        };
        let problem = outcome.err();
        Self {
            name,
            present,
            whole,
            problem,
        }
    }

    fn line(&self) -> String {
        let state = match (&self.problem, self.present, self.whole) {
            (None, ..) => "present, whole, official".into(),
            (Some(Error::Key { path, .. }), false, _) => format!(
                "missing: {}",
                path.file_name().unwrap_or_default().display()
            ),
            (Some(_), _, true) => "present, whole, not official".into(),
            (Some(problem), ..) => format!("not whole: {problem}"),
        };
        format!("{:<15} {state}", self.name)
    }
}

pub fn check(options: &Options, named: &[CircuitId]) -> Report {
    let directory = options.params_dir().insecure(false);
    let config = options.config().params(directory.clone());
    let circuits = if named.is_empty() {
        CircuitId::all().collect()
    } else {
        named.to_vec()
    };
    let of_circuit =
        |&circuit: &CircuitId| Finding::new(circuit.to_string(), config.check_params(circuit));
    let mut findings: Vec<Finding> = circuits.iter().map(of_circuit).collect();
    if circuits.iter().any(|circuit| circuit.kind() == Kind::PoRep) {
        findings.push(Finding::new(
            "aggregation-srs".into(),
            config.check_aggregation_srs(),
        ));
    }

    let mut lines = vec![format!("Keys in {:?}:", directory.path())];
    lines.extend(findings.iter().map(Finding::line));
    let mut derived_entries = None;
    let mut derived_problem = None;
    if let Some(derived) = &options.derived {
        let whole = circuits
            .iter()
            .zip(&findings)
            .filter(|(_, found)| found.whole);
        let whole: Vec<_> = whole.map(|(&circuit, _)| circuit).collect();
        let (derived_lines, entries, problem) = check_derived(&config, &whole);
        lines.push(format!("\nDerived keys in {derived:?}:"));
        lines.extend(derived_lines);
        derived_entries = Some(entries);
        derived_problem = problem;
    }
    if findings.iter().any(|finding| finding.problem.is_some()) {
        lines.push(format!("\n{HOW_TO_GET}"));
    }
    let entry = |finding: &Finding| {
        json!({
            "name": finding.name,
            "present": finding.present,
            "whole": finding.whole,
            "official": finding.problem.is_none(),
            "problem": finding.problem.as_ref().map(Error::to_string),
        })
    };
    let entries: Vec<_> = findings.iter().map(entry).collect();
    let mut json = json!({ "directory": directory.path().to_string_lossy(), "keys": entries });
    if let Some(entries) = derived_entries {
        json["derived_keys"] = entries.into();
    }

    // Only named circuits must be present: few providers use all sizes, or the SRS.
    let fatal = findings
        .into_iter()
        .enumerate()
        .find_map(|(position, finding)| {
            let excused = match finding.present {
                true => finding.whole && options.insecure_params,
                false => position >= named.len(),
            };
            finding.problem.filter(|_| !excused)
        });
    let fatal = fatal.map(|error| error.to_string()).or(derived_problem);
    Report {
        failure: fatal.map(Failure::BadInput),
        ..Report::new(lines.join("\n"), json)
    }
}
