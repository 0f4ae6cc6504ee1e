//! Compiling the kernels without cargo: for `cargo xtask kernels`, and with CI's second toolkit.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{ensure, Context, Result};
use cargo_metadata::Message;
use cuzk_ffi::geometry::STACK_BYTES;

use crate::launch_shapes::Shape;
use crate::tools::{cargo, messages, root, run, Nvcc};

#[derive(Debug, PartialEq)]
struct Kernel {
    architecture: u32,
    name: String,
    registers: usize,
    shared_bytes: usize,
    stack_bytes: usize,
    spill_bytes: usize,
}

/// Prints what ptxas makes of each kernel, and checks that against what the engine counts on.
pub fn report() -> Result<()> {
    let nvcc = Nvcc::require()?;
    let flags = nvcc.architectures()?.flags();
    // Under clippy, the build script names its headers without compiling the kernels.
    let built = messages(cargo("clippy").args(["-p", "cuzk-ffi", "--features=cuda"]))?;
    let includes = include_directories(built)?;
    let kept = tempfile::tempdir()?;
    let mut kernels = Vec::new();
    for source in sources()? {
        let output = Command::new(&nvcc.0)
            .args(common_flags(&includes))
            .args([
                "--fatbin",
                "--resource-usage",
                "--threads=0",
                "--keep",
                "--keep-dir",
            ])
            .arg(kept.path())
            .args(&flags)
            .arg(source)
            .output()?;
        let log = demangle(&[output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "nvcc failed:\n{log}");
        kernels.extend(parse(&log));
    }
    // The radix sort's kernels are NVIDIA's.
    kernels.retain(|kernel| !kernel.name.starts_with("cub::"));
    kernels.sort_by_key(|kernel| (kernel.architecture, kernel.name.clone()));
    ensure!(!kernels.is_empty(), "ptxas named no kernel");
    let code_sizes = code_sizes(kept.path())?;

    let mut problems = Vec::new();
    println!("        registers  stack spilled    code  blocks    kernel");
    for kernel in &kernels {
        let Kernel {
            architecture,
            name,
            registers,
            shared_bytes,
            stack_bytes,
            spill_bytes,
        } = kernel;
        let code_bytes = code_sizes.get(&(*architecture, name.clone()));
        let code_bytes =
            *code_bytes.with_context(|| format!("sm_{architecture} has no code for {name}"))?;
        let mut check = |what: &str, value: usize, most: usize| {
            if value > most {
                problems.push(format!(
                    "sm_{architecture}, {name}: {value} {what}, where {most} are allowed"
                ));
            }
        };
        check("bytes of stack (kStackBytes)", *stack_bytes, STACK_BYTES);
        let mut blocks = String::new();
        if let Some(shape) = Shape::of(name, *architecture) {
            let fitting = shape.blocks_that_fit(*registers, *shared_bytes);
            check("blocks on a multiprocessor", shape.blocks, fitting);
            check("bytes spilled", *spill_bytes, shape.most_spill_bytes);
            check("bytes of code", code_bytes, shape.most_code_bytes);
            blocks = format!("{fitting} × {}", shape.threads);
        }
        println!("sm_{architecture:<4} {registers:>9} {stack_bytes:>6} {spill_bytes:>7} {code_bytes:>7}  {blocks:<9} {name}");
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

/// The bytes of each kernel with the functions that it calls, by architecture and name. nvcc ends the
/// name of each cubin that it keeps with its architecture.
fn code_sizes(directory: &Path) -> Result<HashMap<(u32, String), usize>> {
    let mut sizes = HashMap::new();
    for entry in directory.read_dir()? {
        let path = entry?.path();
        let Some(stem) = path.to_str().and_then(|path| path.strip_suffix(".cubin")) else {
            continue;
        };
        let architecture: u32 = stem.rsplit('_').next().unwrap_or(stem).parse()?;
        let symbols = Command::new("readelf")
            .args(["--symbols", "--wide"])
            .arg(&path)
            .output()?;
        for line in demangle(&symbols.stdout)?
            .lines()
            .filter(|line| line.contains(" FUNC "))
        {
            // A line has a number, a value, a size, further columns, a section's number, and the name.
            let (columns, name) = line.split_once(" cuzk::").unwrap_or_default();
            let Some(size) = columns.split_whitespace().nth(2) else {
                continue;
            };
            let size = match size.strip_prefix("0x") {
                Some(digits) => usize::from_str_radix(digits, 16)?,
                None => size.parse()?,
            };
            sizes.insert((architecture, name.replace("cuzk::", "")), size);
        }
    }
    Ok(sizes)
}

/// Compiles each source with optimisation, at the lowest priority: its host code, both virtual
/// architectures, and native code for Turing, which has the tightest limits.
pub fn compile_in_idle_time(nvcc: &Nvcc, includes: &[PathBuf]) -> Result<()> {
    for source in sources()? {
        run(Command::new("nice")
            .args(["-n", "19"])
            .arg(&nvcc.0)
            .args(common_flags(includes))
            .args(["--compile", "--Werror=all-warnings", "-Xcompiler=-Werror"])
            .args(["--generate-code=arch=compute_75,code=sm_75", "-Xptxas=-O1"])
            .arg("--generate-code=arch=compute_80,code=compute_80")
            .arg(source))?;
    }
    Ok(())
}

fn sources() -> Result<Vec<PathBuf>> {
    Ok(crate::kernel_sources::find(&root().join("cuda-src"))?)
}

fn common_flags(includes: &[PathBuf]) -> Vec<&OsStr> {
    let mut flags = ["-std=c++17", "-o", "/dev/null"].map(OsStr::new).to_vec();
    for directory in includes {
        // Warnings count only in our own headers.
        let is_ours = directory.iter().any(|part| part == "cuda-src");
        flags.push(if is_ours { "-I" } else { "-isystem" }.as_ref());
        flags.push(directory.as_ref());
    }
    flags
}

/// Finds the directories of our headers, the bridge's, sppark's and blst's, in the messages of a
/// build with the `cuda` feature.
pub fn include_directories(built: Vec<Message>) -> Result<Vec<PathBuf>> {
    let (_, list) = built
        .into_iter()
        .flat_map(|message| match message {
            Message::BuildScriptExecuted(script) => script.env,
            _ => Vec::new(),
        })
        .find(|(name, _)| name == "CUZK_INCLUDES")
        .context("cuzk-ffi's build script names no headers")?;
    Ok(std::env::split_paths(&list).collect())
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

/// The stack and the spills are those of the kernel and of the functions that it calls.
fn parse(log: &str) -> Vec<Kernel> {
    let kernel = |entry: &str| {
        let numbers_before = |label: &str| -> Vec<usize> {
            let before = entry.match_indices(label).map(|(at, _)| &entry[..at]);
            before
                .filter_map(|text| text.split_whitespace().last()?.parse().ok())
                .collect()
        };
        // An entry begins: NAME' for 'sm_90'
        let (name, rest) = entry.split_once("' for 'sm_")?;
        Some(Kernel {
            architecture: rest.split_once('\'')?.0.parse().ok()?,
            name: name.replace("cuzk::", ""),
            registers: *numbers_before(" registers").first()?,
            shared_bytes: numbers_before(" bytes smem").first().copied().unwrap_or(0),
            stack_bytes: (numbers_before(" bytes cumulative stack size").into_iter())
                .chain(numbers_before(" bytes stack frame"))
                .max()?,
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
            ptxas info    : Used 168 registers, used 0 barriers, 64 bytes cumulative stack size, 16384 bytes smem
            ptxas info    : Function properties for cuzk::twice
                0 bytes stack frame, 8 bytes spill stores, 8 bytes spill loads";
        let expected = Kernel {
            architecture: 90,
            name: "sum<Fp2>".into(),
            registers: 168,
            shared_bytes: 16384,
            stack_bytes: 64,
            spill_bytes: 24,
        };
        assert_eq!(parse(log), [expected]);
    }
}
