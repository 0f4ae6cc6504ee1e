//! The command line.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Parser, Subcommand};
use cuzk_core::filecoin::{CircuitId, ParamsDir};
use cuzk_core::{Config, DeviceChoice};

use crate::{bars, files};

const AFTER_HELP: &str = "\
CIRCUIT is {porep,snap,wpost,winning}-{2k,8m,512m,32g,64g}.
Exit status: 0 done; 2 bad usage, request or key file; 1 anything else, a rejected proof too.";

/// A Groth16 prover for Filecoin, on the GPU or the CPU.
#[derive(Parser)]
#[command(name = "cuzk", version, after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(flatten)]
    pub options: Options,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The key directory [default: $FIL_PROOFS_PARAMETER_CACHE, or
    /// /var/tmp/filecoin-proof-parameters]
    #[arg(long, global = true, value_name = "DIR")]
    pub params: Option<PathBuf>,
    /// Admit keys whose digests are not in Filecoin's manifest
    #[arg(long, global = true)]
    pub insecure_params: bool,
    /// cpu, cuda or cuda:N; auto takes every GPU or, if there is none, the CPU
    #[arg(long, global = true, default_value = "auto")]
    pub device: DeviceChoice,
    /// The most memory to use on each GPU, like 15GiB [default: what is free]
    #[arg(long, global = true, value_name = "SIZE")]
    pub device_memory: Option<ByteSize>,
    /// The budget for requests, witnesses and keys, like 56GiB [default: most of what is available]
    #[arg(long, global = true, value_name = "SIZE")]
    pub host_memory: Option<ByteSize>,
    /// Report as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub fn params_dir(&self) -> ParamsDir {
        let directory = self
            .params
            .as_ref()
            .map_or_else(ParamsDir::default, ParamsDir::new);
        directory.insecure(self.insecure_params)
    }

    pub fn config(&self) -> Config {
        let mut config = Config::default()
            .device(self.device)
            .params(self.params_dir());
        if let Some(ByteSize(bytes)) = self.device_memory {
            config = config.device_memory(bytes);
        }
        if let Some(ByteSize(bytes)) = self.host_memory {
            config = config.host_memory(bytes);
        }
        config.progress(bars::observer())
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a throw-away key and a 2 KiB PoRep request, prove it, and ask the stock verifier
    Demo,
    /// Write a valid request for sectors that were never sealed
    Request {
        /// For example porep-32g
        circuit: CircuitId,
        /// The same seed gives the same request
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// The file to write, or - for standard output
        #[arg(long, short, value_name = "REQUEST")]
        output: PathBuf,
    },
    /// Make or check key files
    #[command(subcommand)]
    Params(ParamsCommand),
    /// Prove a request
    Prove {
        #[command(flatten)]
        request: RequestFile,
        /// The file for the raw proof, or - for standard output
        #[arg(long, short, value_name = "PROOF")]
        output: PathBuf,
    },
    /// Ask the stock Filecoin verifier whether a proof holds for a request
    Verify {
        #[command(flatten)]
        request: RequestFile,
        /// The raw proof, or - for standard input
        proof: PathBuf,
    },
}

impl Command {
    /// Whether standard output is taken by the command's product.
    pub fn writes_to_stdout(&self) -> bool {
        matches!(self, Self::Request { output, .. } | Self::Prove { output, .. } if files::is_standard(output))
    }
}

#[derive(Subcommand)]
pub enum ParamsCommand {
    /// Write throw-away keys for tests and benchmarks; needs --insecure-params and --params
    Generate {
        /// For example porep-32g
        circuit: CircuitId,
    },
    /// Say whether each circuit's keys are present, whole and official
    Check {
        /// The circuits that must be usable [default: list all, and fail only for bad files]
        #[arg(value_name = "CIRCUIT")]
        circuits: Vec<CircuitId>,
    },
}

#[derive(Args)]
pub struct RequestFile {
    /// A SubmitProofRequest as JSON, lotus-bench's c1.json, or - for standard input
    #[arg(value_name = "REQUEST")]
    pub path: PathBuf,
    /// The miner, as 1000 or f01000; a c1.json needs it
    #[arg(long, value_parser = miner)]
    pub miner: Option<u64>,
}

fn miner(text: &str) -> Result<u64, &'static str> {
    let number = ["f0", "t0"]
        .iter()
        .find_map(|prefix| text.strip_prefix(prefix));
    number
        .unwrap_or(text)
        .parse()
        .map_err(|_| "write a number, or an address like f01000")
}
