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
}
