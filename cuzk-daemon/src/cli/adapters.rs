//! The commands that Lotus and damocles run.

use std::io;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};
use cuzk_adapters::damocles::{self, Stage};
use cuzk_adapters::lotus::{self, ApiInfo, WorkerError, WorkerSettings};
use cuzk_adapters::PostLimits;
use cuzk_client::Address;
use listenfd::ListenFd;
use serde_json::json;
use tokio::net::TcpListener;

use super::report::{block_on_runtime, Report};
use crate::config::flags::Options;
use crate::config::{expanded_path, log_filter};
use crate::failure::Failure;
use crate::service::descriptors;
use crate::service::log::{flush, non_blocking, start_log};
use crate::service::signals::StopSignals;

/// While one of them encodes a large request, the others go on with a PoSt.
const NETWORK_THREADS: usize = 4;
/// The `EnvironmentFile` of `cuzk-lotus-worker.service`.
const ENVIRONMENT_FILE: &str = "/etc/cuzk/miner.env";

#[derive(Subcommand)]
pub enum Command {
    /// Be an external processor of damocles (Venus), which has a daemon prove
    Processor {
        /// c2, snap_prove, window_post or winning_post
        stage: Stage,
        #[command(flatten)]
        daemon: Daemon,
        #[command(flatten)]
        timeouts: Timeouts,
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
pub struct Timeouts {
    /// How long one read of a sector may take; for WinningPoSt at most 10s
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = positive_time)]
    sector_timeout: Duration,
    /// How long a PoSt may take, half of it for reading; for WinningPoSt at most 30s
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = positive_time)]
    post_timeout: Duration,
}

impl Timeouts {
    fn limits(&self) -> PostLimits {
        PostLimits {
            sector: self.sector_timeout,
            whole: self.post_timeout,
        }
    }
}

fn positive_time(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("every sector would count as hung; write a time like 2m".into()),
        time => time.map_err(|error| format!("{error}; write a time like 2m")),
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum WorkerTask {
    /// Commit2 and ProveReplicaUpdate2
    Seal,
    WindowPost,
    WinningPost,
}

#[derive(Args)]
pub struct WorkerFlags {
    /// Where the miner calls the worker, for example 0.0.0.0:3457; a socket that systemd passes is used instead
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    listen: String,
    /// The directory in which calls are kept until the miner has their results
    #[arg(long, value_name = "DIR", value_parser = expanded_path)]
    state: PathBuf,
    #[command(flatten)]
    daemon: Daemon,
    /// What to take from the miner, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "seal")]
    tasks: Vec<WorkerTask>,
    #[command(flatten)]
    timeouts: Timeouts,
    /// The sealing tasks of each kind to take at once [default: 4 for each of the daemon's GPUs, at most 32]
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
        let variable = std::env::var("RUST_LOG").ok();
        let (filter, warning) = log_filter::with_variable(log_filter::DEFAULT, variable);
        start_log(&filter, options.json, log);
        warning.inspect(|warning| tracing::warn!("{warning}"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let outcome = block_on_runtime(runtime.worker_threads(NETWORK_THREADS), async {
            match self {
                Self::Processor {
                    stage,
                    daemon,
                    timeouts,
                } => damocles::run(
                    *stage,
                    daemon.remote.clone(),
                    timeouts.limits(),
                    descriptors::for_connections(),
                )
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

fn why_miner_is_unset() -> String {
    let file = std::fs::read(ENVIRONMENT_FILE).unwrap_or_default();
    match ApiInfo::why_systemd_skips(&file) {
        Some(cause) => {
            format!("systemd reads no MINER_API_INFO from {ENVIRONMENT_FILE}, because {cause}")
        }
        None => "MINER_API_INFO is not set".into(),
    }
}

async fn run_worker(flags: &WorkerFlags, inherited: ListenFd) -> Result<(), Failure> {
    let miner = match ApiInfo::from_environment() {
        Some(info) => info.map_err(|error| error.to_string()),
        None => Err(why_miner_is_unset()),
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
        seals: flags.tasks.contains(&WorkerTask::Seal),
        proves_window_post: flags.tasks.contains(&WorkerTask::WindowPost),
        proves_winning_post: flags.tasks.contains(&WorkerTask::WinningPost),
        post_limits: flags.timeouts.limits(),
    };
    let outcome = lotus::run(settings, async || signals.next().await).await;
    outcome.map_err(|error| match error {
        WorkerError::Unreported(_) => Failure::Other(error.to_string()),
        _ => Failure::BadInput(error.to_string()),
    })
}
