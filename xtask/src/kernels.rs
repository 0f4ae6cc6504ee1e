//! `cargo xtask kernels`: what ptxas makes of each kernel.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use serde_json::Value;

use crate::tools::{self, cargo, messages, root, Nvcc};

/// The files that instantiate our kernels.
const SOURCES: [&str; 4] = ["rows", "ntt", "msm", "key"];

#[derive(Debug, PartialEq)]
struct Kernel {
    name: String,
    registers: u32,
    stack_bytes: u32,
    spill_bytes: u32,
}

pub fn report() -> Result<()> {
    let Nvcc(nvcc) = Nvcc::require()?;
    let includes = include_directories()?;
    println!(
        "{:<7} {:>9} {:>7} {:>7}  kernel",
        "", "registers", "stack", "spilled"
    );
    for architecture in tools::architectures() {
        for source in SOURCES {
            let output = Command::new(&nvcc)
                .args([
                    "-std=c++17",
                    "--cubin",
                    "--resource-usage",
                    "-o",
                    "/dev/null",
                ])
                .arg(format!("-arch=sm_{architecture}"))
                .args(
                    includes
                        .iter()
                        .flat_map(|path| ["-isystem".as_ref(), path.as_os_str()]),
                )
                .arg(root().join(format!("cuda-src/launch/{source}.cu")))
                .output()?;
            let log = demangle(&[output.stdout, output.stderr].concat())?;
            ensure!(output.status.success(), "nvcc failed:\n{log}");
            for k in parse(&log) {
                println!(
                    "sm_{architecture:<4} {:>9} {:>7} {:>7}  {}",
                    k.registers, k.stack_bytes, k.spill_bytes, k.name
                );
            }
        }
    }
    Ok(())
}

/// Builds the bridge, and finds its generated header and those of sppark and blst.
fn include_directories() -> Result<Vec<PathBuf>> {
    let built = messages(cargo("build").args([
        "-p",
        "cuzk-ffi",
        "--features=cuda",
        "--message-format=json-render-diagnostics",
    ]))?;
    let ours =
        |m: &&Value| m["out_dir"].is_string() && m["package_id"].to_string().contains("cuzk-ffi");
    let script = built
        .iter()
        .find(ours)
        .context("cuzk-ffi's build script did not run")?;
    let variables = script["env"].as_array().into_iter().flatten();
    let list = variables
        .filter(|pair| pair[0] == "CUZK_INCLUDES")
        .find_map(|pair| pair[1].as_str());
    Ok(std::env::split_paths(list.context("cuzk-ffi names no headers")?).collect())
}

fn demangle(log: &[u8]) -> Result<String> {
    let mut filter = Command::new("c++filt")
        .arg("--no-params")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut input = filter.stdin.take().context("c++filt has no input")?;
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(log));
        filter.wait_with_output()
    })?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Spills are those of the kernel and of the functions that it calls.
fn parse(log: &str) -> Vec<Kernel> {
    let kernel = |entry: &str| {
        let numbers_before = |label: &str| -> Vec<u32> {
            let before = entry.match_indices(label).map(|(at, _)| &entry[..at]);
            before
                .filter_map(|text| text.split_whitespace().last()?.parse().ok())
                .collect()
        };
        Some(Kernel {
            name: entry.split('\'').next()?.replace("cuzk::", ""),
            registers: *numbers_before(" registers").first()?,
            stack_bytes: *numbers_before(" bytes stack frame").first()?,
            spill_bytes: numbers_before(" bytes spill stores").iter().sum(),
        })
    };
    log.split("Compiling entry function '")
        .skip(1)
        .filter_map(kernel)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn registers_and_spills_are_read_from_the_log() {
        let log = "ptxas info    : 0 bytes gmem
            ptxas info    : Compiling entry function 'cuzk::sum<cuzk::Fp2>' for 'sm_90'
            ptxas info    : Function properties for cuzk::sum<cuzk::Fp2>
                48 bytes stack frame, 16 bytes spill stores, 20 bytes spill loads
            ptxas info    : Used 168 registers, used 0 barriers
            ptxas info    : Function properties for cuzk::twice
                0 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads";
        let expected = Kernel {
            name: "sum<Fp2>".into(),
            registers: 168,
            stack_bytes: 48,
            spill_bytes: 24,
        };
        assert_eq!(parse(log), [expected]);
    }
}
