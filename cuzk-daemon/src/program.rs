//! Runs the command that the arguments name, and prints its report.

use std::future::Future;
use std::io::Write;
use std::process::ExitCode;

use serde_json::json;

use crate::arguments::{Arguments, Command, DaemonFlags, Options};
use crate::failure::Failure;
use crate::report::Report;
use crate::settings::Settings;
use crate::{doctor, proofs, serve, status};

pub fn block_on(work: impl Future<Output = Result<Report, Failure>>) -> Result<Report, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime =
        runtime.map_err(|error| Failure::Other(format!("cannot start the runtime: {error}")))?;
    runtime.block_on(work)
}

fn run(options: &Options, command: &Command) -> Result<Report, Failure> {
    match command {
        Command::Demo => block_on(proofs::demo(options)),
        Command::Request {
            circuit,
            seed,
            output,
        } => proofs::request(*circuit, *seed, output),
        Command::Params(command) => command.run(options),
        Command::Adapter(command) => command.run(options),
        Command::Prove {
            request,
            output,
            remote: None,
        } => block_on(proofs::prove(options, request, output)),
        Command::Prove {
            request,
            output,
            remote: Some(address),
        } => block_on(proofs::prove_remotely(address, request, output)),
        Command::Verify { request, proof } => proofs::verify(options, request, proof),
        Command::Serve(flags) => {
            serve::run(Settings::load(options, flags)?)?;
            Ok(Report::new(String::new(), json!({ "stopped": true })))
        }
        Command::Status {
            remote: Some(address),
            ..
        } => block_on(status::show(address)),
        Command::Status { config, .. } => {
            let flags = DaemonFlags {
                config: config.clone(),
                ..DaemonFlags::default()
            };
            block_on(status::show(&Settings::load(options, &flags)?.listen))
        }
        Command::Doctor { flags, circuits } => {
            Ok(doctor::diagnose(&Settings::load(options, flags)?, circuits))
        }
    }
}

/// The `cuzk` program.
pub fn main() -> ExitCode {
    let (options, command) = Arguments::read();
    // The daemon has its log, and the doctor reports the same matters as findings.
    if !matches!(command, Command::Serve(_) | Command::Doctor { .. }) {
        crate::warnings::show_on_stderr();
    }
    let outcome = run(&options, &command);
    let report = outcome.unwrap_or_else(|failure| Report {
        text: String::new(),
        json: json!({ "error": failure.to_string() }),
        failure: Some(failure),
    });

    let text = if options.json {
        report.json.to_string()
    } else {
        report.text
    };
    // A reader that has gone away, as `head` does, is no reason to fail.
    let _ = match text.is_empty() {
        true => Ok(()),
        false if command.writes_to_stdout() => writeln!(std::io::stderr(), "{text}"),
        false => writeln!(std::io::stdout(), "{text}"),
    };
    report.failure.map_or(ExitCode::SUCCESS, |failure| {
        let _ = writeln!(std::io::stderr(), "error: {failure}");
        failure.exit_code()
    })
}
