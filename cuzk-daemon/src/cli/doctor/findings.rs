//! What the doctor has found, and its report.

use serde::Serialize;
use serde_json::{json, Map, Value};

use crate::cli::report::Report;
use crate::failure::Failure;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Note,
    Problem,
}

#[derive(Serialize)]
pub struct Finding {
    level: Level,
    subject: String,
    found: String,
    fix: Option<String>,
    /// The figures of `found`, for programs.
    #[serde(flatten)]
    pub figures: Map<String, Value>,
}

impl Finding {
    fn line(&self) -> String {
        let level = ["ok", "note", "PROBLEM"][self.level as usize];
        let fix = self.fix.as_ref().map(|fix| format!("\n{:8}fix: {fix}", ""));
        let fix = fix.unwrap_or_default();
        format!("{level:<7} {}: {}{fix}", self.subject, self.found)
    }
}

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// The fix is shown unless it is empty or the level is [`Level::Ok`].
    pub fn add(
        &mut self,
        level: Level,
        subject: impl ToString,
        found: impl ToString,
        fix: &str,
    ) -> &mut Finding {
        let position = self.0.len();
        self.0.push(Finding {
            level,
            subject: subject.to_string(),
            found: found.to_string(),
            fix: (level != Level::Ok && !fix.is_empty()).then(|| fix.into()),
            figures: Map::new(),
        });
        &mut self.0[position]
    }

    pub fn ok(&mut self, subject: impl ToString, found: impl ToString) {
        self.add(Level::Ok, subject, found, "");
    }

    pub fn report(self) -> Report {
        let lines: Vec<_> = self.0.iter().map(Finding::line).collect();
        let is_problem = |finding: &&Finding| finding.level == Level::Problem;
        let problems = self.0.iter().filter(is_problem).count();
        Report {
            failure: (problems > 0).then(|| Failure::Other(format!("problems found: {problems}"))),
            ..Report::new(lines.join("\n"), json!({ "findings": self.0 }))
        }
    }
}
