//! `cargo xtask ci`: every check that needs no GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{ensure, Context, Result};

use crate::clean_root::PackageTest;
use crate::old_glibc::OldGlibc;
use crate::sandbox::Sandbox;
use crate::tools::{self, cargo, messages, root, run, Nvcc, CUDA};
use crate::{clients, kernels, manual, old_processors};

pub fn check() -> Result<()> {
    ensure!(
        Nvcc::require()?.major_version()? >= 13,
        "this needs CUDA 13 in NVCC, and CUDA 12 in NVCC_12"
    );
    let cuda_12 = Nvcc::cuda_12()?.context("this needs CUDA 12's nvcc too: name it in NVCC_12")?;
    std::env::set_var("CUZK_DENY_WARNINGS", "1");
    // No kernel runs here, and optimising all architectures would take longer than the tests' build.
    std::env::set_var("CUZK_CUDA_UNOPTIMIZED", "1");
    std::env::remove_var("CUZK_CUDA_ARCH");
    std::env::remove_var("CUZK_CUDA_PTX");

    // The program that all tests run is linked as the package's is.
    let glibc = OldGlibc::install()?;
    std::env::set_var("CUZK_LINK_ARGS", glibc.link_arguments()?);

    let mut steps = Steps::default();
    let outcome = run_steps(&mut steps, &cuda_12, &glibc);
    steps.print();
    outcome
}

fn run_steps(steps: &mut Steps, cuda_12: &Nvcc, glibc: &OldGlibc) -> Result<()> {
    steps.run("formatting and the page's script", check_sources)?;
    steps.run("clippy with CUDA and the peers", clippy_with_peers)?;
    steps.run("clippy without CUDA, and with the fuzz targets", || {
        let with_fuzz_targets = ["--workspace", "--features=cuzk-fuzz/targets"];
        run(cargo("clippy")
            // Clippy links nothing, so libFuzzer's own sources need not be compiled.
            .env("CUSTOM_LIBFUZZER_PATH", "/dev/null")
            .args(with_fuzz_targets)
            .arg(DEPENDENCIES_OF_CUDA)
            .args([
                "--all-targets",
                "--locked",
                "--",
                "-Dwarnings",
                "--cfg=fuzzing",
            ]))
    })?;
    steps.run("clippy without Filecoin", || {
        clippy(cargo("clippy").args(["-p", "cuzk-core", "--no-default-features"]))
    })?;
    steps.run("rustdoc", || {
        // With the examples, dependencies have the features with which clippy has checked them.
        run(cargo("doc")
            .args([
                "--workspace",
                "--lib",
                "--examples",
                "--no-deps",
                DEPENDENCIES_OF_CUDA,
            ])
            .env("RUSTDOCFLAGS", "-Dwarnings"))
    })?;
    let includes = steps.run("building the tests and the kernels", || {
        let built = messages(cargo("test").args(["--workspace", CUDA, "--no-run"]))?;
        kernels::include_directories(built)
    })?;

    // Many tests use one core, so this compilation takes the time that they leave.
    std::thread::scope(|scope| {
        let compiling = scope.spawn(|| kernels::compile_in_idle_time(cuda_12, &includes));
        run_programs(steps, glibc)?;
        steps.run("waiting for the kernels with CUDA 12", || {
            compiling.join().expect("compiling does not panic")
        })
    })
}

fn run_programs(steps: &mut Steps, glibc: &OldGlibc) -> Result<()> {
    let programs = tools::target_directory()?.join("debug");
    // These checks often wait or use one core. They run beside the first test, which seals sectors and
    // proves them for longer than they take, and which has no time limit that they could upset.
    let check_programs = |steps: &mut Steps| {
        steps.run("old processors, beside the tests", || {
            old_processors::check(programs.clone())
        })?;
        steps.run("the benchmarks, beside the tests", || {
            let sandbox = Sandbox::new("bench", programs.clone())?;
            let page = root().join("docs/performance.md");
            run(sandbox.command("cuzk-bench tables --check").arg(page))?;
            let mut commands = SMALL_RUNS.iter().map(|line| sandbox.command(line));
            commands.try_for_each(|mut command| run(&mut command))
        })?;
        steps.run(
            "the manual's commands and examples, beside the tests",
            || manual::check(programs.clone()),
        )?;
        steps.run("gofmt and go vet, beside the tests", clients::lint)?;
        steps.run(
            "packing, glibc 2.28 and a fresh Debian, beside the tests",
            || PackageTest::prepare(&programs, glibc),
        )
    };
    let package_test = std::thread::scope(|scope| {
        let checking = scope.spawn(|| check_programs(&mut Steps::default()));
        // The README's command.
        steps.run("tests", || run(cargo("xtask").arg("test")))?;
        steps.run("waiting for the checks of the programs", || {
            checking.join().expect("the checks do not panic")
        })
    })?;
    steps.run(
        "tests with grpcurl, HAProxy, Chromium, promtool and systemd",
        || run(cargo("xtask").args("test --test daemon -- --ignored".split(' '))),
    )?;
    steps.run("tests with the Go clients", || {
        clients::test(programs, None)
    })?;
    steps.run("the package under systemd", || package_test.run())
}

const SMALL_RUNS: [&str; 14] = [
    "cuzk-bench conformance porep-2k snap-2k wpost-2k winning-2k",
    "cuzk-bench proofs wpost-2k winning-2k --alone 0 --proofs 1 --params keys --derived keys",
    "cuzk-bench peers wpost-2k --proofs 1",
    "cuzk-bench load --background wpost-2k --concurrency 2,3 --seconds 1 --urgent winning-2k:1 --cancels 2 --params keys --derived keys",
    "cuzk-bench sweep wpost-2k --concurrency 1,2 --workers 1,2 --seconds 1 --json first.json --params keys --derived keys",
    "cuzk-bench sweep wpost-2k --concurrency 3 --workers 2 --seconds 1 --merge first.json --chart sweep.svg --params keys --derived keys",
    "cuzk-bench waterfall wpost-2k --seconds 2 --chart waterfall.svg --trace trace.json --params keys --derived keys",
    "cuzk-bench ablate wpost-2k --seconds 1 --params keys --derived keys",
    "cuzk-bench kernels --from 13 --to 13",
    "cuzk-bench daemon-soak wpost-2k:1 --jobs 40 --restarts 2 --reloads 3 --fault-percent 10",
    "cuzk-bench admission --size 2k --uploads 8",
    "cuzk-bench adapters --size 2k",
    "cuzk-bench library --log-rows 12 --batch 2",
    "cuzk-bench compare first.json first.json",
];

/// The time that each step took.
#[derive(Default)]
struct Steps(Vec<(&'static str, Duration)>);

impl Steps {
    fn run<T>(&mut self, name: &'static str, step: impl FnOnce() -> Result<T>) -> Result<T> {
        println!("== {name}");
        let start = Instant::now();
        let outcome = step();
        self.0.push((name, start.elapsed()));
        println!("== {name} took {} s", start.elapsed().as_secs());
        outcome.with_context(|| format!("the step \"{name}\" failed"))
    }

    fn print(&self) {
        let total = ("in all", self.0.iter().map(|(_, time)| time).sum());
        for (name, time) in self.0.iter().chain([&total]) {
            println!("{:>5} s  {name}", time.as_secs());
        }
    }
}

/// Turns on the dependencies that the `cuda` feature brings, but not the feature. Cargo then gives
/// all other dependencies the features that they have with it, and need not check them again.
const DEPENDENCIES_OF_CUDA: &str = "--features=cc/parallel,cxx/std,cxx-build/parallel,sppark/cuda";

/// Clippy links nothing, so nvcc only checks the syntax of the peers' kernels. A profile of its own
/// keeps supraseal-c2's empty kernels from being taken for those of a real build.
fn clippy_with_peers() -> Result<()> {
    clippy(
        cargo("clippy")
            .args(["--workspace", "--features=cuzk-bench/peers"])
            .arg("--config=profile.dev.package.supraseal-c2.opt-level=0")
            .env("NVCC_APPEND_FLAGS", "--fdevice-syntax-only"),
    )
}

fn clippy(command: &mut Command) -> Result<()> {
    run(command.args(["--all-targets", "--locked", "--", "-Dwarnings"]))
}

fn check_sources() -> Result<()> {
    run(cargo("fmt").args(["--all", "--check"]))?;
    let mut sources = Vec::new();
    for directory in ["cuda-src", "cuzk-bench/src"] {
        find_cuda_sources(&root().join(directory), &mut sources)?;
    }
    run(Command::new("clang-format")
        .args(["--dry-run", "--Werror"])
        .args(sources))?;

    let script = root().join("cuzk-daemon/src/serve/net/page.js");
    let lint = "ci --error-on-warnings --indent-style=space --line-width=100";
    run(Command::new("biome").args(lint.split(' ')).arg(&script))?;
    let types = "--noEmit --allowJs --checkJs --strict --target es2022";
    run(Command::new("tsc").args(types.split(' ')).arg(&script))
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
