//! A command's result.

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
