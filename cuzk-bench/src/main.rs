//! Benchmarks and conformance checks. `docs/performance.md` describes the method.

mod daemon;
mod engine;
mod report;
mod support;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure, Result};
use bytesize::ByteSize;
use clap::{Parser, Subcommand};
use cuzk_bench::kernels;
use cuzk_bench::table::{print, Output, Table};
use cuzk_core::{Config, DeviceChoice, Engine};

use crate::engine::{
    ablate, choice, conformance, headline, library, load, neighbour, non_interactive, peers,
    proofs, sweep, waterfall,
};
use crate::report::saved_runs;
use crate::support::card::CardOptions;
use crate::support::memory_holder::{only_gpu, MemoryHolder};
use crate::support::{memory_holder, programs};

/// Benchmarks count only verified results, and run their peer in the same run.
#[derive(Parser)]
#[command(name = "cuzk-bench")]
struct Arguments {
    #[command(flatten)]
    output: Output,
    /// Leave out the peer, where there is one
    #[arg(long, global = true)]
    no_peer: bool,
    #[command(flatten)]
    card: CardOptions,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Give the README's figures: a 32 GiB PoRep with each key on a GPU, and otherwise `host`
    Headline(headline::Arguments),
    /// Time warm proofs of different requests; PoRep on a GPU runs beside supraseal-c2
    Proofs(proofs::Arguments),
    /// The same, and then stock bellperson where it fits
    Peers(proofs::Arguments),
    /// Time whole processes that prove a 2 KiB PoRep on the CPU: ours and stock bellperson's
    Host,
    /// Time as many partitions as a non-interactive PoRep has, and their aggregation
    NonInteractive(non_interactive::Arguments),
    /// Raise the concurrency for each number of workers, in this process or against a daemon
    Sweep(sweep::Arguments),
    /// Draw a run or a daemon's log, and explain the devices' idle gaps
    Waterfall(waterfall::Arguments),
    /// Turn each host contention control on and off
    Ablate(ablate::Arguments),
    /// Saturate the engine, and time urgent proofs and cancellation
    Load(load::Arguments),
    /// Have another process take nearly all GPU memory for a while, during WinningPoSts and a job
    Neighbour(neighbour::Arguments),
    /// Time the competing kernels beside one that takes the memory's bandwidth, and show what is chosen
    Choice(choice::Arguments),
    /// Run many small jobs through a daemon, with faults, reloads and restarts, and watch its memory
    DaemonSoak(daemon::soak::Arguments),
    /// Time a provider's daemon, with three keys and no setting, under sealing with PoSts amid it
    Provider(daemon::provider::Arguments),
    /// Time the admission of PoSt while many PoRep uploads finish together
    Admission(daemon::admission::Arguments),
    /// Time a request's passage through the adapters for damocles and Lotus, and watch their memory
    Adapters(daemon::adapters::Arguments),
    /// Time cuzk-core on chains of SHA-256 and Poseidon, beside bellperson and supraseal-c2
    Library(library::Arguments),
    /// Write a Markdown page's tables from saved runs
    Tables(saved_runs::TablesArguments),
    /// Show two saved runs side by side
    Compare(saved_runs::CompareArguments),
    /// Time witnesses, rows, NTTs and MSMs beside their floors, sppark and ec-gpu-gen
    Kernels(kernels::Arguments),
    /// Time a Pallas MSM from host memory; on a GPU, beside sppark's
    Msm {
        /// The logarithm of the number of terms
        #[arg(long, default_value_t = 24)]
        log_size: u32,
    },
    /// Compare circuits, witnesses and key sizes with the stock crates'
    Conformance(conformance::Arguments),
    /// The stock prover of `peers` and `host`
    #[command(hide = true)]
    StockProve { request: PathBuf, proof: PathBuf },
    /// The other process of `--card-memory` and `neighbour`
    #[command(hide = true)]
    HoldMemory { ordinal: u32, leave_bytes: u64 },
    /// `cuzk` itself, which generates keys and, with faults, is the daemon of `daemon-soak`
    #[command(hide = true)]
    Cuzk {
        #[arg(long)]
        fault_rate: Option<f64>,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

fn msm(log_size: u32, peer: bool) -> Result<Table> {
    let engine = Engine::new(Config::default())?;
    let mut table = Table::new(format!(
        "Pallas MSM of 2^{log_size} terms on {}",
        engine.device()
    ));
    let ours =
        cuzk_bench::msm::seconds(log_size, |bases, scalars| Ok(engine.msm(bases, scalars)?))?;
    table.add("cuzk", 1e3 * ours, "ms");
    if peer && engine.device_memory_in_use().is_some() {
        let theirs = programs::seconds(
            programs::sibling("cuzk-peer")?
                .arg("sppark")
                .arg(log_size.to_string()),
        )?;
        table.add("sppark", 1e3 * theirs, "ms");
        table.add("speed-up", theirs / ours, "×");
    }
    Ok(table)
}

fn main() -> Result<ExitCode> {
    let Arguments {
        output,
        no_peer,
        card,
        command,
    } = Arguments::parse();
    if let Command::Cuzk {
        fault_rate,
        arguments,
    } = command
    {
        let arguments = ["cuzk".into()].into_iter().chain(arguments);
        return Ok(match fault_rate {
            Some(rate) => daemon::faulty::serve(rate, arguments),
            None => cuzk_daemon::main(arguments, &|config| config),
        });
    }
    cuzk_daemon::engine::warnings::show_on_stderr();
    output.run(|| run(command, no_peer, &card))?;
    Ok(ExitCode::SUCCESS)
}

fn run(command: Command, no_peer: bool, card: &CardOptions) -> Result<Vec<Table>> {
    let no_tables = |()| Vec::new();
    ensure!(
        card.imitation().is_none()
            || matches!(
                command,
                Command::Proofs(_) | Command::NonInteractive(_) | Command::Load(_)
            ),
        "--card and --shared-memory apply only to proofs, non-interactive and load"
    );
    // The other commands start the imitation themselves, after they have generated their keys.
    let _holder = match (&command, card.free_bytes()) {
        (Command::Msm { .. } | Command::Library(_), Some(bytes)) => {
            let ordinal = only_gpu(DeviceChoice::Auto, "--card-memory")?;
            let holder = MemoryHolder::start(ordinal, bytes)?;
            print(format_args!(
                "imitated card: {} free",
                ByteSize(holder.left.free_bytes)
            ));
            Some(holder)
        }
        (
            Command::Host
            | Command::Kernels(_)
            | Command::Choice(_)
            | Command::Headline(_)
            | Command::Conformance(_)
            | Command::Admission(_)
            | Command::Adapters(_),
            Some(_),
        ) => {
            bail!("--card-memory does not apply to this command")
        }
        _ => None,
    };
    Ok(match command {
        Command::Proofs(arguments) if !no_peer => proofs::run(&arguments, &peers::supraseal)?,
        Command::Peers(arguments) if !no_peer => proofs::run(&arguments, &peers::all)?,
        Command::Proofs(arguments) | Command::Peers(arguments) => {
            proofs::run(&arguments, &|_, _, _, _| Ok(()))?
        }
        Command::Headline(arguments) => headline::run(&arguments, !no_peer)?,
        Command::Host => vec![peers::host(&std::env::temp_dir(), !no_peer)?],
        Command::NonInteractive(arguments) => vec![non_interactive::run(&arguments)?],
        Command::Sweep(arguments) => sweep::run(&arguments)?,
        Command::Waterfall(arguments) => vec![waterfall::run(&arguments)?],
        Command::Ablate(arguments) => ablate::run(&arguments)?,
        Command::Load(arguments) => vec![load::run(&arguments)?],
        Command::Choice(arguments) => vec![choice::run(&arguments)?],
        Command::Neighbour(arguments) => vec![neighbour::run(&arguments)?],
        #[cfg(feature = "cuda")]
        Command::Kernels(arguments) if cuzk_ffi::device_count().is_ok_and(|count| count > 0) => {
            if !no_peer {
                return programs::hand_over("cuzk-peer-kernels").map(no_tables);
            }
            vec![kernels::run(
                &arguments,
                &kernels::gpu::Gpu::new(Vec::new())?,
            )?]
        }
        Command::Kernels(arguments) => vec![kernels::on_host(&arguments, !no_peer)?],
        Command::Msm { log_size } => vec![msm(log_size, !no_peer)?],
        Command::Conformance(arguments) => conformance::run(&arguments)?,
        Command::DaemonSoak(arguments) => vec![daemon::soak::run(&arguments)?],
        Command::Provider(arguments) => vec![daemon::provider::run(&arguments)?],
        Command::Admission(arguments) => vec![daemon::admission::run(&arguments)?],
        Command::Adapters(arguments) => vec![daemon::adapters::run(&arguments)?],
        Command::Library(arguments) => vec![library::run(&arguments, !no_peer)?],
        Command::Tables(arguments) => saved_runs::write_tables(&arguments).map(no_tables)?,
        Command::Compare(arguments) => saved_runs::compare(&arguments).map(no_tables)?,
        Command::StockProve { request, proof } => {
            peers::stock_prove(&request, &proof).map(no_tables)?
        }
        Command::HoldMemory {
            ordinal,
            leave_bytes,
        } => memory_holder::hold(ordinal, leave_bytes).map(no_tables)?,
        Command::Cuzk { .. } => unreachable!("main runs it before any output is set up"),
    })
}
