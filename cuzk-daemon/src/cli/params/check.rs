//! `cuzk params check`.

use std::path::Path;

use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::{Config, Error};
use serde_json::{json, Value};

use super::key_settings::KeySettings;
use crate::cli::report::Report;
use crate::engine::key_advice::{fetch_command, Condition, Diagnosis, AGGREGATION_SRS};
use crate::failure::Failure;

/// What is known of a circuit's files, or of the aggregation SRS.
struct StockFinding {
    name: String,
    problem: Option<Diagnosis>,
    /// The name of the file that the problem is with.
    file: String,
    /// Whether the problem makes the command fail.
    is_fatal: bool,
}

impl StockFinding {
    fn new(
        settings: &KeySettings,
        name: String,
        is_required: bool,
        check: impl Fn(&Config) -> Result<(), Error>,
    ) -> Self {
        let error = check(&settings.official_only()).err();
        let file = match &error {
            Some(Error::Key { path, .. }) => path.file_name().unwrap_or_default().to_string_lossy(),
            _ => Default::default(),
        };
        let problem = (error.as_ref())
            .map(|error| Diagnosis::of_stock_key(error, &name, settings.directory.path()));
        let is_fatal = match problem.as_ref().map(|problem| problem.condition) {
            None => false,
            // Few providers use all sizes, or the SRS.
            Some(Condition::Missing) => is_required,
            Some(Condition::Unofficial) => check(&settings.config).is_err(),
            Some(_) => true,
        };
        Self {
            name,
            problem,
            file: file.into(),
            is_fatal,
        }
    }

    fn condition(&self) -> Option<Condition> {
        self.problem.as_ref().map(|problem| problem.condition)
    }

    fn is_whole(&self) -> bool {
        matches!(self.condition(), None | Some(Condition::Unofficial))
    }

    fn line(&self) -> String {
        let state = match &self.problem {
            None => "present, whole, official".into(),
            Some(problem) => match problem.condition {
                Condition::Unofficial => "present, whole, not official".into(),
                Condition::Missing => format!("missing: {}", self.file),
                Condition::DanglingLink => format!("dangling link: {}", problem.cause),
                Condition::Unreadable => format!("not readable: {}", problem.cause),
                Condition::Downloading => format!("not whole yet: {}", problem.cause),
                Condition::NotWhole => format!("not whole: {}", problem.cause),
            },
        };
        format!("{:<15} {state}", self.name)
    }

    fn json(&self) -> Value {
        json!({
            "name": self.name,
            "present": is_present(self.problem.as_ref()),
            "whole": self.is_whole(),
            "official": self.problem.is_none(),
            "problem": self.problem.as_ref().map(|problem| &problem.cause),
            "fix": self.problem.as_ref().and_then(|problem| problem.fix.as_ref()),
        })
    }
}

/// What is known of the derived key of a circuit whose stock key is whole.
struct DerivedFinding {
    circuit: CircuitId,
    diagnosis: Option<Diagnosis>,
}

impl DerivedFinding {
    fn new(config: &Config, circuit: CircuitId) -> Self {
        let error = config.check_derived_key(circuit).err();
        let diagnosis = error.as_ref().map(Diagnosis::of_derived_key);
        Self { circuit, diagnosis }
    }

    /// A missing file is no problem, because the stock key serves.
    fn problem(&self) -> Option<&Diagnosis> {
        (self.diagnosis.as_ref()).filter(|diagnosis| diagnosis.condition != Condition::Missing)
    }

    fn line(&self) -> String {
        let state = match (self.problem(), &self.diagnosis) {
            (Some(problem), _) => format!("not usable: {problem}"),
            (None, Some(_)) => "none; the stock key serves".into(),
            (None, None) => "present, whole, derived from the stock key".into(),
        };
        format!("{:<15} {state}", self.circuit)
    }

    fn json(&self) -> Value {
        json!({
            "name": self.circuit.to_string(),
            "present": is_present(self.diagnosis.as_ref()),
            "usable": self.diagnosis.is_none(),
            "problem": self.problem().map(Diagnosis::to_string),
        })
    }
}

fn is_present(problem: Option<&Diagnosis>) -> bool {
    problem.is_none_or(|problem| {
        !matches!(
            problem.condition,
            Condition::Missing | Condition::DanglingLink
        )
    })
}

pub fn check(settings: &KeySettings, named: &[CircuitId]) -> Report {
    let (circuits, required) = match named {
        [] => (CircuitId::all().collect(), &settings.configured[..]),
        _ => (named.to_vec(), named),
    };
    let of_circuit = |&circuit: &CircuitId| {
        let is_required = required.contains(&circuit);
        StockFinding::new(settings, circuit.to_string(), is_required, |config| {
            config.check_params(circuit)
        })
    };
    let mut findings: Vec<_> = circuits.iter().map(of_circuit).collect();
    if circuits.iter().any(|circuit| circuit.kind() == Kind::PoRep) {
        let name = AGGREGATION_SRS.into();
        let check = Config::check_aggregation_srs;
        findings.push(StockFinding::new(settings, name, false, check));
    }

    let directory = settings.directory.path();
    let mut lines = vec![format!("Keys in {directory:?}:")];
    lines.extend(findings.iter().map(StockFinding::line));
    let entries: Vec<_> = findings.iter().map(StockFinding::json).collect();
    let mut json = json!({ "directory": directory.to_string_lossy(), "keys": entries });

    let mut derived_findings = Vec::new();
    let derived = &settings.derived;
    if settings.names_derived || derived.exists() {
        for (&circuit, stock) in circuits.iter().zip(&findings) {
            if stock.is_whole() {
                derived_findings.push(DerivedFinding::new(&settings.config, circuit));
            }
        }
        lines.push(format!("\nDerived keys in {derived:?}:"));
        lines.extend(derived_findings.iter().map(DerivedFinding::line));
        json["derived_keys"] = derived_findings.iter().map(DerivedFinding::json).collect();
    }

    let fixes = fixes(&findings, directory);
    if !fixes.is_empty() {
        lines.push(format!("\n{}", fixes.join("\n")));
    }
    let fatal = findings.iter().filter(|finding| finding.is_fatal);
    let fatal = fatal
        .filter_map(|finding| finding.problem.as_ref())
        .chain(derived_findings.iter().filter_map(DerivedFinding::problem))
        .next();
    Report {
        failure: fatal.map(|problem| Failure::BadInput(problem.to_string())),
        ..Report::new(lines.join("\n"), json)
    }
}

/// The fix for each fatal problem, and how to get what is missing.
fn fixes(findings: &[StockFinding], directory: &Path) -> Vec<String> {
    let mut fixes: Vec<_> = findings
        .iter()
        .filter(|finding| finding.is_fatal)
        .filter_map(|finding| finding.problem.as_ref()?.fix.as_ref())
        .map(|fix| format!("fix: {fix}"))
        .collect();
    // A directory that cannot be entered gives all its files the same fix.
    fixes.dedup();
    let is_optional_and_missing = |finding: &StockFinding| {
        !finding.is_fatal && finding.condition() == Some(Condition::Missing)
    };
    let names: Vec<_> = findings
        .iter()
        .filter(|finding| is_optional_and_missing(finding))
        .map(|finding| &*finding.name)
        .collect();
    match names[..] {
        [] => {}
        [AGGREGATION_SRS] => fixes.push(format!(
            "Only non-interactive PoRep needs the SRS. `{}` downloads it.",
            fetch_command(&names, directory)
        )),
        _ => fixes.push(format!(
            "`{}` downloads official keys.\nFor tests, `cuzk params generate CIRCUIT \
             --insecure-params --params DIR` makes throw-away ones.",
            fetch_command(&["CIRCUIT"], directory)
        )),
    }
    fixes
}
