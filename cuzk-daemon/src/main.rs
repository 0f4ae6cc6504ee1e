//! The `cuzk` program.

#![forbid(unsafe_code)]

mod arguments;
mod bars;
mod failure;
mod files;
mod params;
mod proofs;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use serde_json::{json, Value};

use crate::arguments::{Arguments, Command, ParamsCommand};
use crate::failure::Failure;

/// What a command has to say, for people and for programs.
struct Report {
    text: String,
    json: Value,
    /// Why the command fails although it has a report.
    failure: Option<Failure>,
}

impl Report {
    fn new(text: String, json: Value) -> Self {
        let failure = None;
        Self {
            text,
            json,
            failure,
        }
    }
}

async fn run(Arguments { options, command }: &Arguments) -> Result<Report, Failure> {
    match command {
        Command::Demo => proofs::demo(options).await,
        Command::Request {
            circuit,
            seed,
            output,
        } => proofs::request(*circuit, *seed, output),
        Command::Params(ParamsCommand::Generate { circuit }) => {
            params::generate(options, *circuit).await
        }
        Command::Params(ParamsCommand::Check { circuits }) => Ok(params::check(options, circuits)),
        Command::Prove { request, output } => proofs::prove(options, request, output).await,
        Command::Verify { request, proof } => proofs::verify(options, request, proof),
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    let outcome = runtime
        .map_err(|error| Failure::Other(format!("cannot start the runtime: {error}")))
        .and_then(|runtime| runtime.block_on(run(&arguments)));
    let report = outcome.unwrap_or_else(|failure| Report {
        text: String::new(),
        json: json!({ "error": failure.to_string() }),
        failure: Some(failure),
    });

    let text = if arguments.options.json {
        report.json.to_string()
    } else {
        report.text
    };
    // A reader that has gone away, as `head` does, is no reason to fail.
    let _ = match text.is_empty() {
        true => Ok(()),
        false if arguments.command.writes_to_stdout() => writeln!(std::io::stderr(), "{text}"),
        false => writeln!(std::io::stdout(), "{text}"),
    };
    report.failure.map_or(ExitCode::SUCCESS, |failure| {
        let _ = writeln!(std::io::stderr(), "error: {failure}");
        failure.exit_code()
    })
}
