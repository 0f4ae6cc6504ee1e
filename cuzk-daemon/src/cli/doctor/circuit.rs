//! The doctor's checks of one circuit's keys.

use cuzk_core::filecoin::{CircuitId, Kind};
use cuzk_core::{Config, Error};
use rustix::fs::Access;

use super::findings::{Findings, Level};
use crate::config::Settings;
use crate::engine::key_advice::{shell_word, Condition, Diagnosis, AGGREGATION_SRS};
use crate::engine::key_directory::{check_disk_space, derived_key, is_post};

pub struct CircuitCheck<'a> {
    pub settings: &'a Settings,
    pub config: &'a Config,
    pub has_gpu: bool,
    pub circuit: CircuitId,
    /// Why the plan could not lend the memory for deriving this key, if it could not.
    pub derivation_shortage: Option<&'a Error>,
}

impl CircuitCheck<'_> {
    pub fn run(&self, findings: &mut Findings) {
        if self.check_stock_key(findings) {
            if self.circuit.kind() == Kind::PoRep {
                self.check_aggregation_srs(findings);
            }
            self.check_derived_key(findings);
        }
    }

    fn check_aggregation_srs(&self, findings: &mut Findings) {
        if let Err(error) = self.config.check_aggregation_srs() {
            let directory = self.settings.params_dir();
            let problem = Diagnosis::of_stock_key(&error, AGGREGATION_SRS, directory.path());
            let found = format!("non-interactive PoRep would fail: {}", problem.cause);
            let subject = format!("{} SRS", self.circuit);
            findings.add(
                Level::Note,
                subject,
                found,
                &problem.fix.unwrap_or_default(),
            );
        }
    }

    /// Returns whether the key is usable.
    fn check_stock_key(&self, findings: &mut Findings) -> bool {
        let subject = format!("{} key", self.circuit);
        let Err(error) = self.config.check_params(self.circuit) else {
            findings.ok(subject, "present, whole and admitted");
            return true;
        };
        let directory = self.settings.params_dir();
        let problem = Diagnosis::of_stock_key(&error, &self.circuit.to_string(), directory.path());
        let mut fix = problem.fix.unwrap_or_default();
        if problem.condition == Condition::Missing {
            fix += ", or set srs.param_cache to where `curio fetch-params` has put the keys";
        }
        findings.add(Level::Problem, subject, problem.cause, &fix);
        false
    }

    fn check_derived_key(&self, findings: &mut Findings) {
        let Self {
            settings, circuit, ..
        } = *self;
        let subject = format!("{circuit} derived key");
        let Err(error) = self.config.check_derived_key(circuit) else {
            return findings.ok(subject, "present, whole and derived from the stock key");
        };
        let pays = self.has_gpu && !is_post(circuit);
        let is_named = settings
            .derive
            .as_ref()
            .map(|named| named.contains(&circuit));
        let problem = Diagnosis::of_derived_key(&error);
        let derivation = is_named
            .unwrap_or(pays)
            .then(|| self.check_derivation(is_named.is_some()));
        if let Some(Err(fix)) = &derivation {
            // A derivation that was asked for must work. One that was not is only a gain.
            let level = is_named.map_or(Level::Note, |_| Level::Problem);
            findings.add(level, subject, "none, and the daemon cannot derive it", fix);
        } else if problem.condition != Condition::Missing {
            let found = format!("the stock key serves, because {}", problem.cause);
            findings.add(
                Level::Note,
                subject,
                found,
                &problem.fix.unwrap_or_default(),
            );
        } else if derivation.is_some() {
            findings.ok(subject, "none yet; the daemon derives it while it serves");
        } else if pays {
            let fix = format!(
                "add \"{circuit}\" to srs.derive, or run `cuzk params derive {circuit} --params {} --derived {}`",
                shell_word(settings.params_dir().path()),
                shell_word(&settings.derived_dir()),
            );
            findings.add(
                Level::Note,
                subject,
                "none; it would make proofs faster",
                &fix,
            );
        }
    }

    /// An error says what is in the way, and what to do.
    fn check_derivation(&self, is_named: bool) -> Result<(), String> {
        if let Some(shortage) = self.derivation_shortage {
            return Err(self.settings.memory.explain(shortage));
        }
        let directory = self.settings.derived_dir();
        let absolute = std::path::absolute(&directory).map_err(|error| error.to_string())?;
        let nearest = absolute.ancestors().find(|path| path.exists());
        let is_writable = |path: &std::path::Path| {
            path.is_dir() && rustix::fs::access(path, Access::WRITE_OK).is_ok()
        };
        if !nearest.is_some_and(is_writable) {
            return Err(format!("this user cannot write to {directory:?}; set srs.derived_cache to a directory that the daemon can"));
        }
        let peak_bytes = self.config.derivation_disk_bytes(self.circuit);
        let peak_bytes = peak_bytes.map_err(|error| error.to_string())?;
        check_disk_space(
            &derived_key(&directory, self.circuit),
            peak_bytes,
            !is_named,
        )
    }
}
