//! The commands that talk to a running daemon.

mod jobs;
mod keys;
mod status;
mod text;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use cuzk_client::address::Address;
use cuzk_client::client::Client;
use cuzk_core::filecoin::CircuitId;

use super::report::Report;
use crate::config::flags::{DaemonFlags, Options};
use crate::config::Settings;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Show a daemon's queues, devices, keys and recent partitions
    Status {
        /// Show it anew each second, until interrupted; with --json, one object a line
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        daemon: DaemonChoice,
    },
    /// List a daemon's running and recent jobs, and the requests that it refused
    Jobs {
        /// Only those that failed, were refused or cancelled, or came late
        #[arg(long)]
        failed: bool,
        /// How many to list; 0 lists all that the daemon remembers
        #[arg(long, value_name = "COUNT", default_value_t = 30)]
        last: usize,
        #[command(flatten)]
        daemon: DaemonChoice,
    },
    /// Cancel one of a daemon's jobs
    Cancel {
        /// The job's id or its beginning, or the request id
        job: String,
        #[command(flatten)]
        daemon: DaemonChoice,
    },
    /// Have a daemon load keys now; it keeps those of PoSt until they are evicted
    Preload {
        /// For example winning-32g wpost-32g
        #[arg(value_name = "CIRCUIT", required = true)]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        daemon: DaemonChoice,
    },
    /// Have a daemon unload keys wherever they are not in use
    Evict {
        /// For example porep-32g
        #[arg(value_name = "CIRCUIT", required = true)]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        daemon: DaemonChoice,
    },
}

#[derive(Args)]
pub struct DaemonChoice {
    /// The daemon, as unix:///path or host:port [default: where its configuration has it listen]
    #[arg(long, value_name = "ADDRESS")]
    remote: Option<Address>,
    /// Its configuration [default: /data/zk/cuzk.toml, if that exists]
    #[arg(long, short, value_name = "FILE", conflicts_with = "remote")]
    config: Option<PathBuf>,
}

impl DaemonChoice {
    fn address(&self, options: &Options) -> Result<Address, Failure> {
        if let Some(address) = &self.remote {
            return Ok(address.clone());
        }
        let flags = DaemonFlags {
            config: self.config.clone(),
            ..DaemonFlags::default()
        };
        Ok(Settings::load(options, &flags)?.listen)
    }
}

impl Command {
    pub async fn run(&self, options: &Options) -> Result<Report, Failure> {
        let connect = async |daemon: &DaemonChoice| {
            Ok::<_, Failure>(Client::connect(&daemon.address(options)?).await?)
        };
        match self {
            Self::Status {
                watch: true,
                daemon,
            } => status::watch(&daemon.address(options)?, options.json).await,
            Self::Status { daemon, .. } => status::show(&daemon.address(options)?).await,
            Self::Jobs {
                failed,
                last,
                daemon,
            } => jobs::list(&connect(daemon).await?, *failed, *last).await,
            Self::Cancel { job, daemon } => jobs::cancel(&connect(daemon).await?, job).await,
            Self::Preload { circuits, daemon } => {
                Ok(keys::preload(&connect(daemon).await?, circuits).await)
            }
            Self::Evict { circuits, daemon } => {
                Ok(keys::evict(&connect(daemon).await?, circuits).await)
            }
        }
    }
}
