//! `cuzk params generate` and `cuzk params check`.

use std::time::Instant;

use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::{Engine, Error, KeyProblem};
use serde_json::json;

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
    let engine = Engine::new(options.config())?;
    engine.generate_insecure_params(circuit).await?;
    let seconds = start.elapsed().as_secs_f64();
    let path = options.params_dir().proving_key(circuit);
    let bytes = path.metadata().map_or(0, |file| file.len());
    Ok(Report::new(
        format!(
            "wrote a throw-away {circuit} key of {} in {seconds:.1} s: {path:?}",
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
    let json = json!({ "directory": directory.path().to_string_lossy(), "keys": entries });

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
    Report {
        failure: fatal.map(|error| Failure::BadInput(error.to_string())),
        ..Report::new(lines.join("\n"), json)
    }
}
