//! What the commands report with `--json`.

use std::fs;

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use super::facts::Facts;
use crate::sandbox::{Sandbox, KEYS};

/// Runs a command of `cuzk` with `--json`. It has a report even when it fails.
pub fn report(sandbox: &Sandbox, line: &str) -> Result<Value> {
    let mut command = sandbox.command(&format!("cuzk {line} {KEYS} --json"));
    let output = command.output()?;
    serde_json::from_slice(&output.stdout)
        .with_context(|| format!("`cuzk {line} --json` has no report: {output:?}"))
}

pub fn observe(sandbox: &Sandbox, facts: &mut Facts) -> Result<()> {
    for (command, arguments) in [
        ("params generate", "wpost-2k"),
        ("params check", "wpost-2k"),
        ("request", "wpost-2k --output request.json"),
        ("prove", "request.json --output proof"),
        ("verify", "request.json proof"),
        // A file that is absent shows the form of a failure.
        ("verify", "request.json absent"),
    ] {
        let value = report(sandbox, &format!("{command} {arguments}"))?;
        facts.add_json(&format!("cuzk {command}"), &value);
    }
    facts.add_json("request file", &read(sandbox, "request.json")?);

    let sweep =
        "cuzk-bench sweep wpost-2k --concurrency 1 --workers 1 --seconds 1 --json sweep.json";
    let output = sandbox.command(sweep).output()?;
    ensure!(output.status.success(), "`{sweep}` fails: {output:?}");
    facts.add_json("cuzk-bench", &read(sandbox, "sweep.json")?);
    Ok(())
}

fn read(sandbox: &Sandbox, name: &str) -> Result<Value> {
    let bytes = fs::read(sandbox.path(name)).with_context(|| format!("{name} was not written"))?;
    Ok(serde_json::from_slice(&bytes)?)
}
