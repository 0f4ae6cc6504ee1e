//! The subcommands of `cuzk params`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use cuzk_core::filecoin::CircuitId;

use super::key_settings::KeySettings;
use super::{check, derive, fetch, generate};
use crate::cli::report::{block_on, Report};
use crate::config::circuits::{circuit, Circuits};
use crate::config::flags::Options;
use crate::failure::Failure;

#[derive(Subcommand)]
pub enum Command {
    /// Download official keys from Filecoin's gateways or $IPFS_GATEWAY; resumes if it was interrupted
    Fetch {
        /// A sector size like 32GiB, or circuits like wpost-32g [default: srs.preload and srs.derive]
        #[arg(value_name = "CIRCUIT", value_parser = Circuits::parse)]
        circuits: Vec<Circuits>,
        /// The reference string that non-interactive PoRep needs, which also comes with a PoRep key
        #[arg(long)]
        aggregation_srs: bool,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Say whether each circuit's keys are present, whole and official
    Check {
        /// The circuits, or sector size, that must be usable [default: list all, and fail only for
        /// bad files and for srs.preload and srs.derive]
        #[arg(value_name = "CIRCUIT", value_parser = Circuits::parse)]
        circuits: Vec<Circuits>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Derive faster keys from the stock ones; resumes if it was interrupted
    Derive {
        /// For example porep-32g snap-32g [default: srs.derive]
        #[arg(value_name = "CIRCUIT", value_parser = circuit)]
        circuits: Vec<CircuitId>,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Write throw-away keys for tests and benchmarks; needs --insecure-params and --params
    Generate {
        /// For example porep-32g
        #[arg(value_parser = circuit)]
        circuit: CircuitId,
    },
}

#[derive(Args)]
pub struct ConfigFile {
    /// Use the directories, devices and budgets of this configuration [default: /data/zk/cuzk.toml, if
    /// that exists]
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
            } => block_on(fetch::fetch(
                &settings(file)?,
                &Circuits::join(circuits),
                *aggregation_srs,
            )),
            Self::Check { circuits, file } => {
                Ok(check::check(&settings(file)?, &Circuits::join(circuits)))
            }
            Self::Derive { circuits, file } => block_on(derive::derive(&settings(file)?, circuits)),
            Self::Generate { circuit } => block_on(generate::generate(options, *circuit)),
        }
    }
}
