//! The keys of the configuration file.

use std::fs;

use anyhow::{ensure, Result};

use super::facts::Facts;
use super::reports::report;
use crate::sandbox::{Sandbox, KEYS};

/// A valid value for each released key, one on a line.
const RELEASED: &str = include_str!("../../released/settings.toml");
const DOCTOR: &str = "doctor wpost-2k --config settings.toml";
const BAD_INPUT: Option<i32> = Some(2);

pub fn observe(sandbox: &Sandbox, facts: &mut Facts) -> Result<()> {
    let file = sandbox.path("settings.toml");
    fs::write(&file, RELEASED)?;
    let findings = report(sandbox, DOCTOR)?;
    ensure!(
        findings["error"].is_null(),
        "the released configuration is refused: {}",
        findings["error"]
    );
    facts.add_json("cuzk doctor", &findings);

    // A key that is only tolerated takes any value. One that has an effect takes no date.
    let doctor = || sandbox.command(&format!("cuzk {DOCTOR} {KEYS}"));
    for (key, _) in RELEASED.lines().filter_map(|line| line.split_once(" = ")) {
        fs::write(&file, format!("{key} = 2000-01-01"))?;
        if doctor().output()?.status.code() == BAD_INPUT {
            facts.add(format!("setting {key}"));
        }
    }
    fs::write(&file, "")?;
    let output = doctor().env("CUZK_GPU_THREADS", "many").output()?;
    if output.status.code() == BAD_INPUT {
        facts.add("variable CUZK_GPU_THREADS".into());
    }
    Ok(())
}
