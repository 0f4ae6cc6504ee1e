//! `cargo xtask clients`: the tests in `clients/go`, with grpc-go and go-jsonrpc.

use std::path::{absolute, PathBuf};
use std::process::Command;

use anyhow::{ensure, Context, Result};

use crate::tools::{self, root, run};

pub fn go(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(root().join("clients/go"))
        .env("CGO_ENABLED", "0");
    command
}

/// Checks the sources. It compiles their dependencies, which takes longer than the tests.
pub fn lint() -> Result<()> {
    let unformatted = go("gofmt")
        .args(["-l", "."])
        .output()
        .context("this needs Go")?;
    ensure!(
        unformatted.status.success() && unformatted.stdout.is_empty(),
        "gofmt would change these: {unformatted:?}"
    );
    run(go("go").arg("vet"))
}

/// With `soak_jobs`, only the soak runs, and with that many jobs.
pub fn test(programs: PathBuf, soak_jobs: Option<usize>) -> Result<()> {
    let choice = match soak_jobs {
        Some(jobs) => format!("-timeout=0 -run=TestSoak -soak={jobs}"),
        // Most of them only wait.
        None => "-timeout=30m -parallel=6".into(),
    };
    run(go("go")
        .args(["test", "-v", "-count=1"])
        .args(choice.split(' '))
        .env("CUZK", absolute(programs.join("cuzk"))?)
        .env(
            "CUZK_TEST_KEYS",
            tools::target_directory()?.join("tmp/test-keys"),
        ))
}
