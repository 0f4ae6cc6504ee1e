//! `cargo xtask bundle`: an archive for a GPU host that has no Rust toolchain.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::tools::{self, cargo, messages, root, run, Nvcc, CUDA};

/// The test programs that have GPU tests.
const GPU_TESTS: [&str; 5] = [
    "runtime",
    "primitives",
    "cuzk_core",
    "any_circuit",
    "sealed_gpu",
];

pub fn pack(with_peers: bool) -> Result<()> {
    Nvcc::require()?;
    let (dist, release) = (
        root().join("dist"),
        tools::target_directory()?.join("release"),
    );
    let bundle = dist.join("cuzk");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }
    fs::create_dir_all(bundle.join("tests"))?;

    tools::build_release()?;
    let mut programs = vec!["cuzk", "cuzk-bench"];
    if with_peers {
        tools::build_peers()?;
        programs.extend(["cuzk-peer", "cuzk-peer-kernels"]);
    }
    for program in programs {
        fs::copy(release.join(program), bundle.join(program))?;
    }

    let built = messages(cargo("test").args([
        "--workspace",
        CUDA,
        "--no-run",
        "--message-format=json-render-diagnostics",
    ]))?;
    for message in built
        .iter()
        .filter(|message| message["profile"]["test"] == true)
    {
        let name = message["target"]["name"]
            .as_str()
            .filter(|name| GPU_TESTS.contains(name));
        if let Some((name, program)) = name.zip(message["executable"].as_str()) {
            run(Command::new("strip")
                .arg(program)
                .arg("-o")
                .arg(bundle.join("tests").join(name)))?;
        }
    }
    let others = "README.md LICENSE-APACHE LICENSE-MIT docs deploy cuzk-daemon/cuzk.example.toml xtask/gpu-tests";
    run(Command::new("cp")
        .current_dir(root())
        .arg("-R")
        .args(others.split(' '))
        .arg(&bundle))?;

    run(Command::new("tar")
        .current_dir(&dist)
        .args(["-czf", "cuzk.tar.gz", "cuzk"]))?;
    println!("wrote {:?}", dist.join("cuzk.tar.gz"));
    Ok(())
}
