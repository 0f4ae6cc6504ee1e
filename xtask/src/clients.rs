//! `cargo xtask clients`: the tests with each caller's own client.

use std::path::PathBuf;

use anyhow::{bail, Result};

pub fn check(_programs: PathBuf) -> Result<()> {
    bail!("no client is tested yet")
}
