//! The commands that Lotus and damocles run.

use std::io;
use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use cuzk_adapters::damocles::{self, Stage};
use cuzk_adapters::lotus::{self, ApiInfo, WorkerSettings};
use cuzk_client::address::Address;
use serde_json::json;
use tokio::signal::unix::{signal, SignalKind};
use tokio::sync::Notify;
use tracing_appender::non_blocking::NonBlocking;
use tracing_subscriber::filter::{EnvFilter, LevelFilter};

use crate::arguments::Options;
use crate::failure::Failure;
use crate::log_queue::{flush, non_blocking};
use crate::program::block_on;
use crate::report::Report;

#[derive(Subcommand)]
pub enum Command {
    /// Be an external processor of damocles (Venus), which has a daemon prove
    Processor {
        /// c2 or snap_prove
        stage: Stage,
        #[command(flatten)]
        daemon: Daemon,
    },
    /// Be a worker of the lotus-miner in MINER_API_INFO, which has a daemon prove
    LotusWorker(WorkerFlags),
}

#[derive(Args)]
pub struct Daemon {
    /// The daemon, as unix:///path or host:port
    #[arg(
        long,
        value_name = "ADDRESS",
        default_value = "unix:///run/curio/cuzk.sock"
    )]
    remote: Address,
}

#[derive(Args)]
pub struct WorkerFlags {
    /// Where the miner calls the worker, for example 0.0.0.0:3457
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    listen: String,
    /// The directory in which calls are kept until the miner has their results
    #[arg(long, value_name = "DIR")]
    state: PathBuf,
    #[command(flatten)]
    daemon: Daemon,
    /// The tasks of each kind to take at once [default: 4 for each of the daemon's GPUs, at most 32]
    #[arg(long, value_name = "COUNT")]
    concurrent: Option<NonZeroU16>,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.parse() {
        Ok(Address::Tcp(address)) => Ok(address),
        _ => Err("write host:port"),
    }
}

impl Command {
    pub fn run(&self, options: &Options) -> Result<Report, Failure> {
        let (log, log_guard) = non_blocking(io::stderr());
        start_log(options.json, log);
        let outcome = block_on(async {
            match self {
                Self::Processor { stage, daemon } => damocles::run(*stage, daemon.remote.clone())
                    .await
                    .map_err(|error| Failure::Other(error.to_string()))?,
                Self::LotusWorker(flags) => run_worker(flags).await?,
            }
            Ok(Report::new(String::new(), json!({ "stopped": true })))
        });
        flush(|| drop(log_guard));
        outcome
    }
}

/// The log goes to standard error, because a processor's standard output is its protocol.
fn start_log(as_json: bool, writer: NonBlocking) {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy();
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(writer);
    let _ = match as_json {
        true => log.json().flatten_event(true).try_init(),
        false => log.try_init(),
    };
}

/// The first SIGTERM or SIGINT drains the worker, and the second ends it.
async fn run_worker(flags: &WorkerFlags) -> Result<(), Failure> {
    let miner = match ApiInfo::from_environment() {
        Some(info) => info.map_err(|error| error.to_string()),
        None => Err("MINER_API_INFO is not set".into()),
    };
    let settings = WorkerSettings {
        listen: flags.listen.clone(),
        state: flags.state.clone(),
        daemon: flags.daemon.remote.clone(),
        miner: miner.map_err(|fault| Failure::BadInput(format!("{fault}; {}", ApiInfo::FIX)))?,
        concurrent: flags.concurrent,
    };

    let listen_for = |kind| {
        signal(kind).map_err(|error| Failure::Other(format!("cannot handle signals: {error}")))
    };
    let mut terminate = listen_for(SignalKind::terminate())?;
    let mut interrupt = listen_for(SignalKind::interrupt())?;
    let drain = Notify::new();
    let two_signals = async {
        for _ in 0..2 {
            tokio::select! {
                _ = terminate.recv() => drain.notify_one(),
                _ = interrupt.recv() => drain.notify_one(),
            }
        }
    };
    tokio::select! {
        outcome = lotus::run(settings, drain.notified()) => {
            outcome.map_err(|error| Failure::BadInput(error.to_string()))
        }
        () = two_signals => {
            tracing::warn!("stopped at once; the next start finishes the calls that are stored");
            Ok(())
        }
    }
}
