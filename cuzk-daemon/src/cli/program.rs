//! Runs the command that the arguments name, and prints its report.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use cuzk_core::Config;
use serde_json::json;

use super::arguments::{Arguments, Command};
use super::report::{block_on, failure_to_print, Report};
use super::{bench, doctor, documentation, proofs};
use crate::config::circuits::Circuits;
use crate::config::flags::Options;
use crate::config::{with_daemons_keys, Settings, Source};
use crate::failure::Failure;
use crate::{serve, service};

fn run(
    options: &Options,
    command: &Command,
    adjust: &dyn Fn(Config) -> Config,
) -> Result<Report, Failure> {
    match command {
        Command::Demo => block_on(proofs::demo(options)),
        Command::Request {
            circuit,
            seed,
            output,
        } => proofs::request(*circuit, *seed, output),
        Command::Params(command) => command.run(options),
        Command::Prove {
            request,
            output,
            remote: None,
        } => block_on(proofs::prove(&with_daemons_keys(options)?, request, output)),
        Command::Prove {
            request,
            output,
            remote: Some(address),
        } => block_on(proofs::prove_remotely(address, request, output)),
        Command::Verify { request, proof } => {
            proofs::verify(&with_daemons_keys(options)?, request, proof)
        }
        Command::Serve(flags) => {
            let source = Source {
                options: options.clone(),
                flags: flags.clone(),
            };
            serve::run(source, adjust)?;
            Ok(Report::new(String::new(), json!({ "stopped": true })))
        }
        Command::Remote(command) => block_on(command.run(options)),
        Command::Doctor { flags, circuits } => Ok(doctor::diagnose(
            &Settings::load(options, flags)?,
            &Circuits::join(circuits),
        )),
        Command::Bench(flags) => block_on(bench::run(options, flags)),
        Command::Completions { shell } => Ok(documentation::completions(*shell)),
        Command::ManPages { directory } => documentation::man_pages(directory),
        Command::Adapter(command) => command.run(options),
    }
}

/// The `cuzk` program with this command line, whose first word is the program's name.
///
/// `adjust` changes the configuration of the daemon's engine. The soak injects its faults with it, so
/// that the program itself has no way to.
pub fn main(
    arguments: impl IntoIterator<Item = OsString>,
    adjust: &dyn Fn(Config) -> Config,
) -> ExitCode {
    let (options, command) = Arguments::read(arguments);
    crate::cli::stock_verifier::ignore_sealing_settings();
    // The daemon and the adapters have their logs, and the doctor reports the same matters as findings.
    if !matches!(
        command,
        Command::Serve(_) | Command::Adapter(_) | Command::Doctor { .. }
    ) {
        crate::engine::warnings::show_on_stderr();
    }
    let report = run(&options, &command, adjust).unwrap_or_else(Report::of_failure);
    let uses_stderr = command.writes_to_stdout();
    if !matches!(command, Command::Serve(_) | Command::Adapter(_)) {
        return print(report, options.json, uses_stderr);
    }

    // These must end even if nobody reads their logs, and then their last words cannot be written.
    let exit_code = (report.failure.as_ref()).map_or(ExitCode::SUCCESS, Failure::exit_code);
    service::log::flush(move || _ = print(report, options.json, uses_stderr));
    exit_code
}

fn print(mut report: Report, as_json: bool, uses_stderr: bool) -> ExitCode {
    let text = report.shown(as_json);
    let written = match text.is_empty() {
        true => Ok(()),
        false if uses_stderr => writeln!(std::io::stderr(), "{text}"),
        false => writeln!(std::io::stdout(), "{text}"),
    };
    report.failure = report.failure.or(written.err().and_then(failure_to_print));
    report.failure.map_or(ExitCode::SUCCESS, |failure| {
        let _ = writeln!(std::io::stderr(), "error: {failure}");
        failure.exit_code()
    })
}
