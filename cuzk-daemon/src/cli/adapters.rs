//! The commands that Lotus and damocles run.

use std::io;
use std::num::NonZeroU16;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use cuzk_adapters::damocles::{self, Stage};
use cuzk_adapters::lotus::{self, ApiInfo, WorkerError, WorkerSettings};
use cuzk_client::address::Address;
use listenfd::ListenFd;
use serde_json::json;
use tokio::net::TcpListener;

use super::report::{block_on, Report};
use crate::config::flags::Options;
use crate::failure::Failure;
use crate::service::descriptors;
use crate::service::log::{flush, non_blocking, start_log};
use crate::service::signals::StopSignals;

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
    /// Where the miner calls the worker, for example 0.0.0.0:3457; a socket that systemd passes is used instead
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
        // This changes the environment, which is safe because no other thread exists yet.
        let inherited = ListenFd::from_env();
        // A processor's standard output is its protocol.
        let (log, log_guard) = non_blocking(io::stderr());
        start_log(
            &std::env::var("RUST_LOG").unwrap_or_default(),
            options.json,
            log,
        );
        let outcome = block_on(async {
            match self {
                Self::Processor { stage, daemon } => damocles::run(*stage, daemon.remote.clone())
                    .await
                    .map_err(|error| Failure::Other(error.to_string()))?,
                Self::LotusWorker(flags) => run_worker(flags, inherited).await?,
            }
            Ok(Report::new(String::new(), json!({ "stopped": true })))
        });
        flush(|| drop(log_guard));
        outcome
    }
}

async fn open_listener(address: &str, mut inherited: ListenFd) -> io::Result<TcpListener> {
    let Some(listener) = inherited.take_tcp_listener(0)? else {
        return TcpListener::bind(address).await;
    };
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn run_worker(flags: &WorkerFlags, inherited: ListenFd) -> Result<(), Failure> {
    let miner = match ApiInfo::from_environment() {
        Some(info) => info.map_err(|error| error.to_string()),
        None => Err("MINER_API_INFO is not set".into()),
    };
    let miner = miner.map_err(|fault| Failure::BadInput(format!("{fault}; {}", ApiInfo::FIX)))?;
    let mut signals = StopSignals::new()
        .map_err(|error| Failure::Other(format!("cannot handle signals: {error}")))?;
    let listener = open_listener(&flags.listen, inherited)
        .await
        .map_err(|error| {
            Failure::BadInput(format!("cannot listen on {:?}: {error}", flags.listen))
        })?;
    let settings = WorkerSettings {
        listener,
        descriptors: descriptors::for_connections(),
        state: flags.state.clone(),
        daemon: flags.daemon.remote.clone(),
        miner,
        concurrent: flags.concurrent,
    };
    let outcome = lotus::run(settings, async || signals.next().await).await;
    outcome.map_err(|error| match error {
        WorkerError::Unreported(_) => Failure::Other(error.to_string()),
        _ => Failure::BadInput(error.to_string()),
    })
}
