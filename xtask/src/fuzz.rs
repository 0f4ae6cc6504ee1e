//! `cargo xtask fuzz`: runs the targets in `fuzz` with cargo-fuzz.

use anyhow::{Context, Result};

use crate::tools::{self, cargo, root, run};

#[derive(clap::Args)]
pub struct Arguments {
    /// The names of files in fuzz/targets [default: all]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, default_value_t = 600)]
    seconds: u32,
}

pub fn fuzz(
    Arguments {
        mut targets,
        seconds,
    }: Arguments,
) -> Result<()> {
    if targets.is_empty() {
        for entry in root().join("fuzz/targets").read_dir()? {
            let name = entry?.path().file_stem().unwrap_or_default().to_owned();
            targets.push(name.to_string_lossy().into());
        }
    }
    for target in targets {
        // The parsers are safe Rust, and without a sanitizer the pinned toolchain can build them.
        run(cargo("fuzz")
            .args([
                "run",
                "--dev",
                "--sanitizer=none",
                "--features=targets",
                "--target-dir",
            ])
            .arg(tools::target_directory()?.join("fuzz"))
            .args([&target, "--", "-rss_limit_mb=2048", "-timeout=30"])
            .arg(format!("-max_total_time={seconds}")))
        .with_context(|| format!("{target} failed, or `cargo install cargo-fuzz` is needed"))?;
    }
    Ok(())
}
