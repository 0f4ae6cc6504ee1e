//! The subcommands of `cuzk params`.

use clap::Subcommand;
use cuzk_core::filecoin::CircuitId;

use crate::arguments::Options;
use crate::failure::Failure;
use crate::program::block_on;
use crate::report::Report;

#[derive(Subcommand)]
pub enum Command {
    /// Write throw-away keys for tests and benchmarks; needs --insecure-params and --params
    Generate {
        /// For example porep-32g
        circuit: CircuitId,
    },
    /// Derive faster keys from the stock ones; needs --derived, and resumes if it was interrupted
    Derive {
        /// For example porep-32g snap-32g
        #[arg(value_name = "CIRCUIT", required = true)]
        circuits: Vec<CircuitId>,
    },
    /// Say whether each circuit's keys are present, whole and official
    Check {
        /// The circuits that must be usable [default: list all, and fail only for bad files]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
    },
}

impl Command {
    pub fn run(&self, options: &Options) -> Result<Report, Failure> {
        match self {
            Self::Generate { circuit } => block_on(super::generate(options, *circuit)),
            Self::Derive { circuits } => block_on(super::derive(options, circuits)),
            Self::Check { circuits } => Ok(super::check(options, circuits)),
        }
    }
}
