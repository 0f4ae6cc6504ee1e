//! `cargo xtask ci`: every check that needs no GPU.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::tools::{self, cargo, root, run, Nvcc, CUDA};

pub fn check() -> Result<()> {
    Nvcc::require()?;
    std::env::set_var("CUZK_DENY_WARNINGS", "1");
    run(cargo("fmt").args(["--all", "--check"]))?;
    let mut sources = Vec::new();
    for directory in ["cuda-src", "cuzk-bench/src"] {
        find_cuda_sources(&root().join(directory), &mut sources)?;
    }
    run(Command::new("clang-format")
        .args(["--dry-run", "--Werror"])
        .args(sources))?;
    let script = root().join("cuzk-daemon/src/serve/page.js");
    let (lint, types) = (
        "ci --error-on-warnings --indent-style=space --line-width=100",
        "--noEmit --allowJs --checkJs --strict --target es2022",
    );
    run(Command::new("biome").args(lint.split(' ')).arg(&script))?;
    run(Command::new("tsc").args(types.split(' ')).arg(&script))?;

    clippy(&["--workspace"])?;
    clippy(&["-p", "cuzk-core", "--no-default-features"])?;
    clippy(&["--workspace", CUDA, "--features=cuzk-bench/peers"])?;
    run(cargo("doc")
        .args(["--workspace", "--lib", "--no-deps"])
        .env("RUSTDOCFLAGS", "-Dwarnings"))?;

    // The README's command. It compiles the kernels for every release architecture and links them.
    std::env::remove_var("CUZK_CUDA_ARCH");
    run(cargo("xtask").arg("test"))?;
    run(cargo("xtask").args("test --test daemon -- --ignored".split(' ')))?;

    let built = |name: &str| {
        anyhow::Ok(Command::new(
            tools::target_directory()?.join("debug").join(name),
        ))
    };
    run(built("examples/square_root")?.env("CUDA_VISIBLE_DEVICES", ""))?;
    let outputs = tools::target_directory()?.join("tmp/bench");
    std::fs::create_dir_all(&outputs)?;
    for command in [
        "conformance porep-2k snap-2k wpost-2k winning-2k",
        "proofs wpost-2k winning-2k --proofs 1",
        "peers wpost-2k --proofs 1",
        "load --background wpost-2k --concurrency 2,3 --seconds 1 --urgent winning-2k:1 --cancels 2",
        "soak wpost-2k --jobs 20",
        "sweep wpost-2k --concurrency 1,3 --workers 1,2 --seconds 1 --json first.json",
        "sweep wpost-2k --concurrency 5 --workers 2 --seconds 1 --merge first.json --chart sweep.svg",
        "waterfall wpost-2k --seconds 2 --chart waterfall.svg --trace trace.json",
        "ablate wpost-2k --seconds 1",
        "kernels --to 16",
    ] {
        let mut bench = built("cuzk-bench")?;
        bench.current_dir(&outputs).env("CUDA_VISIBLE_DEVICES", "");
        run(bench.args(command.split(' ')))?;
    }
    Ok(())
}

/// Linting runs the build scripts, for which one architecture is enough.
fn clippy(selection: &[&str]) -> Result<()> {
    let mut command = cargo("clippy");
    command
        .args(selection)
        .args(["--all-targets", "--locked", "--", "-Dwarnings"]);
    run(command.env("CUZK_CUDA_ARCH", "90"))
}

fn find_cuda_sources(directory: &Path, found: &mut Vec<PathBuf>) -> Result<()> {
    for entry in directory.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            find_cuda_sources(&path, found)?;
        } else if path
            .extension()
            .is_some_and(|e| ["cu", "cuh", "h", "hpp"].iter().any(|x| e == *x))
        {
            found.push(path);
        }
    }
    Ok(())
}
