//! A command's result.

use std::future::Future;
use std::io::ErrorKind;

use serde_json::Value;

use crate::failure::Failure;

/// What a command has to say, for people and for programs.
pub struct Report {
    pub text: String,
    pub json: Value,
    /// Why the command fails although it has a report.
    pub failure: Option<Failure>,
}

impl Report {
    pub fn new(text: String, json: Value) -> Self {
        Self {
            text,
            json,
            failure: None,
        }
    }

    /// The report of a command that has nothing to say but why it failed.
    pub fn of_failure(failure: Failure) -> Self {
        Self {
            text: String::new(),
            json: serde_json::json!({ "error": failure.to_string() }),
            failure: Some(failure),
        }
    }

    pub fn shown(&self, as_json: bool) -> String {
        match as_json {
            true => self.json.to_string(),
            false => self.text.clone(),
        }
    }
}

/// Runs a command on a runtime of one thread.
pub fn block_on(work: impl Future<Output = Result<Report, Failure>>) -> Result<Report, Failure> {
    block_on_runtime(&mut tokio::runtime::Builder::new_current_thread(), work)
}

pub fn block_on_runtime(
    runtime: &mut tokio::runtime::Builder,
    work: impl Future<Output = Result<Report, Failure>>,
) -> Result<Report, Failure> {
    let runtime = runtime.enable_all().build();
    let runtime =
        runtime.map_err(|error| Failure::Other(format!("cannot start the runtime: {error}")))?;
    runtime.block_on(work)
}

/// A reader that has gone away, as `head` does, is no reason to fail. A full disk is.
pub fn failure_to_print(error: std::io::Error) -> Option<Failure> {
    (error.kind() != ErrorKind::BrokenPipe)
        .then(|| Failure::Other(format!("cannot write the report: {error}")))
}
