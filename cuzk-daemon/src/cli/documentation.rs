//! Shell completions and man pages, which follow from the command line's definition.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use super::arguments::Arguments;
use super::report::Report;
use crate::failure::Failure;
use crate::files;

pub fn completions(shell: Shell) -> Report {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "cuzk", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    let json = json!({ "script": script });
    Report::new(script, json)
}

pub fn man_pages(directory: &Path) -> Result<Report, Failure> {
    let written = clap_mangen::generate_to(Arguments::command(), directory);
    written.map_err(|error| files::bad_file(directory, error))?;
    Ok(Report::new(
        String::new(),
        json!({ "directory": directory.to_string_lossy() }),
    ))
}
