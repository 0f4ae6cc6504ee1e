//! `cargo xtask interface`: the programs must keep all that their release offered.
//!
//! It runs them as a user does, and writes what it observes as one-line facts: a flag, a
//! configuration key, a route, a metric, a JSON field with its type. Each fact in
//! `xtask/released/interface.txt` must still be observed, and new ones are welcome. The library's
//! counterpart is the test `cuzk-core/tests/released_api.rs`.

mod daemon;
mod facts;
mod flags;
mod reports;
mod settings;

use std::fs;
use std::path::PathBuf;

use anyhow::{ensure, Result};

use self::facts::Facts;
use crate::sandbox::Sandbox;
use crate::tools::root;

const LISTING: &str = "xtask/released/interface.txt";

fn observe(programs: PathBuf) -> Result<Facts> {
    let sandbox = Sandbox::new("interface", programs)?;
    let mut facts = Facts::default();
    flags::observe(&sandbox, "cuzk", &mut facts)?;
    flags::observe(&sandbox, "cuzk-bench", &mut facts)?;
    // This leaves the key and the request that the others use.
    reports::observe(&sandbox, &mut facts)?;
    settings::observe(&sandbox, &mut facts)?;
    daemon::observe(&sandbox, &mut facts)?;
    Ok(facts)
}

pub fn check(programs: PathBuf) -> Result<()> {
    let released = fs::read_to_string(root().join(LISTING))?;
    let missing = observe(programs)?.missing(&released);
    ensure!(
        missing.is_empty(),
        "the programs no longer offer these lines of {LISTING}:\n{}",
        missing.join("\n")
    );
    println!(
        "the programs offer all {} lines of {LISTING}",
        released.lines().count()
    );
    Ok(())
}

/// Writes the listing anew, for a release.
pub fn record(programs: PathBuf) -> Result<()> {
    Ok(fs::write(
        root().join(LISTING),
        observe(programs)?.listing(),
    )?)
}
