//! The subcommands of `cuzk params`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use cuzk_core::filecoin::CircuitId;

use super::key_settings::KeySettings;
use super::{check, derive, fetch, generate};
use crate::cli::report::{block_on, Report};
use crate::config::flags::Options;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Download official keys from $IPFS_GATEWAY or Filecoin's gateway; resumes if it was interrupted
    Fetch {
        /// For example winning-32g wpost-32g [default with --config: srs.preload and srs.derive]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
        /// Also the reference string that non-interactive PoRep needs
        #[arg(long)]
        aggregation_srs: bool,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Say whether each circuit's keys are present, whole and official
    Check {
        /// The circuits that must be usable [default: list all, and fail only for bad files and,
        /// with --config, for srs.preload and srs.derive]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Derive faster keys from the stock ones; resumes if it was interrupted
    Derive {
        /// For example porep-32g snap-32g [default with --config: srs.derive]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Write throw-away keys for tests and benchmarks; needs --insecure-params and --params
    Generate {
        /// For example porep-32g
        circuit: CircuitId,
    },
}

#[derive(Args)]
pub struct ConfigFile {
    /// Use the directories, devices and budgets of this configuration of the daemon
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Command {
    pub fn run(&self, options: &Options) -> Result<Report, Failure> {
        let settings = |file: &ConfigFile| KeySettings::load(options, file.config.as_deref());
        match self {
            Self::Fetch {
                circuits,
                aggregation_srs,
                file,
            } => block_on(fetch::fetch(&settings(file)?, circuits, *aggregation_srs)),
            Self::Check { circuits, file } => Ok(check::check(&settings(file)?, circuits)),
            Self::Derive { circuits, file } => block_on(derive::derive(&settings(file)?, circuits)),
            Self::Generate { circuit } => block_on(generate::generate(options, *circuit)),
        }
    }
}
