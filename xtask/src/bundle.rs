//! `cargo xtask bundle`: an archive for a GPU host that has no Rust toolchain.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use cargo_metadata::Message;

use crate::tools::{self, cargo, messages, root, run, Nvcc, CUDA};

pub fn pack(with_peers: bool) -> Result<()> {
    if let Some(Nvcc(path)) = Nvcc::cuda_12()? {
        std::env::set_var("NVCC", path);
    }
    let cuda_version = Nvcc::require()?.major_version()?;
    eprintln!("The bundle {}", driver_note(cuda_version));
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
        tools::build_library_peers()?;
        programs.extend([
            "cuzk-bellperson",
            "cuzk-bellperson-cuda",
            "cuzk-bellperson-supraseal",
        ]);
    }
    for program in programs {
        fs::copy(release.join(program), bundle.join(program))?;
    }

    pack_gpu_tests(&bundle.join("tests"))?;
    let others = "README.md CHANGELOG.md LICENSE-APACHE LICENSE-MIT docs deploy cuzk-daemon/cuzk.example.toml xtask/gpu-tests";
    run(Command::new("cp")
        .current_dir(root())
        .arg("-R")
        .args(others.split(' '))
        .arg(&bundle))?;

    run(Command::new("tar")
        .current_dir(&dist)
        .args(["-czf", "cuzk.tar.gz", "cuzk"]))?;
    let archive = dist.join("cuzk.tar.gz");
    println!("wrote {archive:?}, which {}", driver_note(cuda_version));
    Ok(())
}

/// The CUDA runtime is linked in, and its major version sets the oldest driver.
fn driver_note(cuda_version: u32) -> &'static str {
    match cuda_version {
        ..=12 => "runs from driver 525",
        _ => {
            "needs driver 580 or later; for one that runs from 525, name CUDA 12's nvcc in NVCC_12"
        }
    }
}

/// Copies each test program that has ignored tests, which are those that need a GPU.
fn pack_gpu_tests(directory: &Path) -> Result<()> {
    for message in messages(cargo("test").args(["--workspace", CUDA, "--no-run"]))? {
        let Message::CompilerArtifact(artifact) = message else {
            continue;
        };
        let Some(program) = artifact.executable.filter(|_| artifact.profile.test) else {
            continue;
        };
        // The daemon's ignored tests need grpcurl, HAProxy and this checkout instead.
        if artifact.target.name == "daemon" {
            continue;
        }
        let listed = Command::new(&program)
            .args(["--ignored", "--list"])
            .output()?;
        if String::from_utf8_lossy(&listed.stdout).contains(": test\n") {
            let packed = directory.join(artifact.target.name);
            run(Command::new("strip").arg(program).arg("-o").arg(packed))?;
        }
    }
    Ok(())
}
