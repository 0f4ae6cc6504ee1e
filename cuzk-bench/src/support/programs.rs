//! Runs the other programs in this executable's directory.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use cuzk_core::filecoin::CircuitId;

pub fn sibling(name: &str) -> Result<Command> {
    let path = std::env::current_exe()?.with_file_name(name);
    ensure!(
        path.exists(),
        "{path:?} is missing; `cargo xtask bench` builds it"
    );
    Ok(Command::new(path))
}

/// Runs another program with this one's arguments.
#[cfg(feature = "cuda")]
pub fn hand_over(name: &str) -> Result<()> {
    let status = sibling(name)?.args(std::env::args_os().skip(1)).status()?;
    ensure!(status.success(), "{name} ended with {status}");
    Ok(())
}

/// Runs a command to its successful end, and returns what it printed.
pub fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "{command:?} ended with {}",
        output.status
    );
    Ok(output.stdout)
}

/// Runs a command whose last line is a JSON object with the seconds that it measured.
pub fn seconds(command: &mut Command) -> Result<f64> {
    let printed = String::from_utf8(output(command)?)?;
    let report: serde_json::Value =
        serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    report["seconds"]
        .as_f64()
        .context("the report has no seconds")
}

/// `cuzk`, with throw-away keys in `params`.
pub fn cuzk(params: &Path, device: &str) -> Result<Command> {
    let mut command = sibling("cuzk")?;
    command.args(cuzk_options(params, device));
    Ok(command)
}

fn cuzk_options<'a>(params: &'a Path, device: &'a str) -> impl Iterator<Item = &'a OsStr> {
    let options = [
        "--json",
        "--insecure-params",
        "--device",
        device,
        "--params",
    ];
    options
        .map(OsStr::new)
        .into_iter()
        .chain([params.as_os_str()])
}

/// Generates a key in a process of its own, whose memory then does not count as the prover's.
pub fn generate_key(
    circuit: CircuitId,
    params: &Path,
    derived: Option<&Path>,
    device: &str,
) -> Result<f64> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["cuzk", "--"])
        .args(cuzk_options(params, device));
    if let Some(directory) = derived {
        command.arg("--derived").arg(directory);
    }
    seconds(command.args(["params", "generate", &circuit.to_string()]))
}
