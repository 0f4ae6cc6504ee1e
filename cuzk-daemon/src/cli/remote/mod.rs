//! The commands that talk to a running daemon.

mod cancel;
mod filter;
mod jobs;
mod keys;
mod overview;
mod status;
pub mod text;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use cuzk_client::{Address, Client};
use cuzk_core::filecoin::CircuitId;

pub use self::filter::miner;
use self::filter::Filter;
use super::report::Report;
use crate::config::circuits::circuit;
use crate::config::flags::Options;
use crate::config::Settings;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Show a daemon's queues, speed, devices and keys, or a line for each of several daemons
    Status {
        /// Show it anew each second, until interrupted; with --json, one object a line
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        daemons: SeveralDaemons,
    },
    /// List running and recent jobs and refused requests, also of a daemon here that is down
    Jobs {
        #[command(flatten)]
        filter: Filter,
        /// How many to list; 0 lists all [default: 30, and as many earlier PoSts that went wrong]
        #[arg(long, value_name = "COUNT")]
        last: Option<usize>,
        #[command(flatten)]
        daemons: SeveralDaemons,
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
        #[arg(value_name = "CIRCUIT", required = true, value_parser = circuit)]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        daemon: DaemonChoice,
    },
    /// Have a daemon unload keys wherever they are not in use
    Evict {
        /// For example porep-32g
        #[arg(value_name = "CIRCUIT", required = true, value_parser = circuit)]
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
        Ok(Settings::of_file(options, self.config.as_deref())?
            .address()
            .clone())
    }
}

#[derive(Args)]
pub struct SeveralDaemons {
    /// A daemon, as unix:///path or host:port; may be repeated [default: where the configuration has
    /// it listen]
    #[arg(long, value_name = "ADDRESS")]
    remote: Vec<Address>,
    /// The configuration [default: /data/zk/cuzk.toml, if that exists]
    #[arg(long, short, value_name = "FILE", conflicts_with = "remote")]
    config: Option<PathBuf>,
}

impl SeveralDaemons {
    /// The settings of this machine's daemon, unless others are named.
    fn local(&self, options: &Options) -> Result<Option<Settings>, Failure> {
        let load = || Settings::of_file(options, self.config.as_deref());
        self.remote.is_empty().then(load).transpose()
    }
}

impl Command {
    pub async fn run(&self, options: &Options) -> Result<Report, Failure> {
        let connect = async |daemon: &DaemonChoice| {
            Ok::<_, Failure>(Client::connect(&daemon.address(options)?).await?)
        };
        match self {
            Self::Status { watch, daemons } => {
                let local = daemons
                    .local(options)?
                    .map(|settings| settings.address().clone());
                let show = async || match (&local, &daemons.remote[..]) {
                    (Some(address), _) | (None, [address]) => status::show(address).await,
                    (None, several) => Ok(overview::show(several).await),
                };
                match watch {
                    true => status::watch(show, options.json).await,
                    false => show().await,
                }
            }
            Self::Jobs {
                filter,
                last,
                daemons,
            } => {
                let found = match daemons.local(options)? {
                    Some(settings) => jobs::of_this_machine(&settings).await?,
                    None => jobs::of_daemons(&daemons.remote).await?,
                };
                Ok(found.list(filter, *last))
            }
            Self::Cancel { job, daemon } => cancel::cancel(&connect(daemon).await?, job).await,
            Self::Preload { circuits, daemon } => {
                Ok(keys::preload(&connect(daemon).await?, circuits).await)
            }
            Self::Evict { circuits, daemon } => {
                Ok(keys::evict(&connect(daemon).await?, circuits).await)
            }
        }
    }
}
