//! The project's chores: `cargo xtask --help`. CUDA is built in wherever `nvcc` is found.

#![forbid(unsafe_code)]

#[path = "../../cuzk-ffi/architectures.rs"]
mod architectures;
mod bundle;
mod ci;
mod clean_root;
mod clients;
mod fuzz;
#[path = "../../cuzk-ffi/kernel_sources.rs"]
mod kernel_sources;
mod kernels;
mod launch_shapes;
mod manual;
mod old_glibc;
mod old_processors;
mod package;
mod sandbox;
mod tools;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::clean_root::PackageTest;
use crate::old_glibc::OldGlibc;
use crate::tools::{cargo, release_program, run, Nvcc};

/// Set CUZK_CUDA_ARCH, for example to 90, to compile kernels for one architecture only.
#[derive(Parser)]
#[command(name = "cargo xtask")]
enum Task {
    /// Build cuzk, then make a key and a request, prove it, and ask the stock verifier
    Demo(Passed),
    /// Run the tests; `cargo xtask test -- -- --ignored` runs those that need a GPU or other programs
    Test(Passed),
    /// Run benchmarks; see `cargo xtask bench help`
    Bench(Passed),
    /// Compare circuits and witnesses with the stock crates', row by row
    Conformance(Passed),
    /// Compile the kernels, and print their registers and spills
    Kernels,
    /// Write a .deb and a tarball for providers into dist; needs micromamba and dpkg-deb
    Package,
    /// Install, upgrade and remove a package of the tests' build under systemd in a fresh Debian; needs
    /// root, Go, mmdebstrap and systemd-nspawn
    TestPackage,
    /// Pack the program, its manual, the benchmarks and the GPU tests for a host without Rust
    Bundle {
        /// Leave out supraseal-c2 and sppark
        #[arg(long)]
        no_peers: bool,
    },
    /// Prove and verify under qemu-user, as a Haswell and as the first x86-64
    OldProcessors(Programs),
    /// Prove through grpc-go, as Curio does, and through go-jsonrpc, as Lotus does; needs Go
    Clients {
        #[command(flatten)]
        programs: Programs,
        /// Run only the soak with Curio's and Lotus's retries, with this many jobs
        #[arg(long, value_name = "JOBS")]
        soak: Option<usize>,
    },
    /// Run the manual's commands and example programs, and compare the output with what it shows
    Manual(Programs),
    /// Fuzz the parsers; needs cargo-fuzz
    Fuzz(fuzz::Arguments),
    /// Run every check that CI runs; .ci/run installs the tools for it
    Ci,
}

#[derive(clap::Args)]
struct Passed {
    /// Passed on
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

#[derive(clap::Args)]
struct Programs {
    /// The directory of cuzk and cuzk-bench [default: those of the tests, which are built]
    #[arg(long, value_name = "DIR")]
    programs: Option<PathBuf>,
}

impl Programs {
    fn directory(self) -> Result<PathBuf> {
        if let Some(directory) = self.programs {
            return Ok(directory);
        }
        run(cargo("test")
            .args(["--workspace", "--no-run"])
            .args(tools::features()))?;
        Ok(tools::target_directory()?.join("debug"))
    }
}

fn bench(mut arguments: Vec<OsString>) -> Result<()> {
    if arguments
        .first()
        .is_none_or(|first| first.to_string_lossy().starts_with('-'))
    {
        arguments.insert(0, "headline".into());
    }
    tools::build_release()?;
    match arguments[0].to_str() {
        _ if arguments.contains(&"--no-peer".into()) => {}
        Some("library") => tools::build_library_peers()?,
        Some("headline" | "proofs" | "peers" | "kernels" | "msm") if Nvcc::find().is_some() => {
            tools::build_peers()?
        }
        _ => {}
    }
    run(release_program("cuzk-bench")?.args(arguments))
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Demo(passed) => {
            tools::build_program()?;
            run(release_program("cuzk")?.arg("demo").args(passed.arguments))
        }
        Task::Test(passed) => run(cargo("test")
            .args(["--workspace", "--no-fail-fast"])
            .args(tools::features())
            .args(passed.arguments)),
        Task::Bench(passed) => bench(passed.arguments),
        Task::Conformance(passed) => {
            tools::build_release()?;
            run(release_program("cuzk-bench")?
                .arg("conformance")
                .args(passed.arguments))
        }
        Task::Kernels => kernels::report(),
        Task::Package => package::release(),
        Task::TestPackage => {
            let glibc = OldGlibc::install()?;
            std::env::set_var("CUZK_LINK_ARGS", glibc.link_arguments()?);
            PackageTest::prepare(&Programs { programs: None }.directory()?, &glibc)?.run()
        }
        Task::Bundle { no_peers } => bundle::pack(!no_peers),
        Task::OldProcessors(programs) => old_processors::check(programs.directory()?),
        Task::Clients { programs, soak } => {
            clients::lint().and_then(|()| clients::test(programs.directory()?, soak))
        }
        Task::Manual(programs) => manual::check(programs.directory()?),
        Task::Fuzz(arguments) => fuzz::fuzz(arguments),
        Task::Ci => ci::check(),
    }
}
