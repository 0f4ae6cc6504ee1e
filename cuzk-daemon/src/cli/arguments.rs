//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser, Subcommand};
use cuzk_client::Address;
use cuzk_core::filecoin::CircuitId;

use super::{adapters, bench, params, remote};
use crate::config::circuits::{circuit, Circuits};
use crate::config::flags::{DaemonFlags, Options, DEFAULT_FILE};
use crate::files;

const AFTER_HELP: &str = "\
CIRCUIT is {porep,snap,wpost,winning}-{2k,8m,512m,32g,64g}.
Exit status: 0 done; 2 bad usage, request, configuration or key file; 1 anything else, a rejected
proof too.";

/// A Groth16 prover for Filecoin, on the GPU or the CPU.
#[derive(Parser)]
#[command(name = "cuzk", version = crate::version::DESCRIPTION.as_str(), after_help = AFTER_HELP)]
pub struct Arguments {
    #[command(flatten, next_help_heading = "Without a command, as for `cuzk serve`")]
    daemon: DaemonFlags,
    #[command(flatten)]
    options: Options,
    #[command(subcommand)]
    command: Option<Command>,
}

impl Arguments {
    /// Exits after bad usage.
    pub fn read(arguments: impl IntoIterator<Item = OsString>) -> (Options, Command) {
        let has_default_file = Path::new(DEFAULT_FILE).exists();
        let chosen = Self::parse_from(arguments).choose_command(has_default_file);
        chosen.unwrap_or_else(|error| error.exit())
    }

    /// As for Curio's cuzk, no command means `serve` if there is a configuration or a flag for it.
    fn choose_command(self, has_default_file: bool) -> Result<(Options, Command), clap::Error> {
        let has_flags = self.daemon != DaemonFlags::default();
        match self.command {
            None if has_flags || has_default_file => {
                Ok((self.options, Command::Serve(self.daemon)))
            }
            None => Err(clap::Error::raw(
                ErrorKind::MissingSubcommand,
                format!(
                    "a command is needed, since there is no {} to serve with\n\n{}",
                    DEFAULT_FILE,
                    Self::command().render_help()
                ),
            )),
            Some(_) if has_flags => Err(Self::command().error(
                ErrorKind::ArgumentConflict,
                "--config, --listen and --log-level go after the command",
            )),
            Some(command) => Ok((self.options, command)),
        }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a throw-away key and a 2 KiB PoRep request, prove it, and ask the stock verifier
    Demo,
    /// Write a valid request for sectors that were never sealed
    Request {
        /// For example porep-32g
        #[arg(value_parser = circuit)]
        circuit: CircuitId,
        /// The same seed gives the same request
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// The file to write, or - for standard output
        #[arg(long, short, value_name = "REQUEST")]
        output: PathBuf,
    },
    /// Fetch, make, derive or check key files
    #[command(subcommand)]
    Params(params::Command),
    /// Prove a request
    Prove {
        #[command(flatten)]
        request: RequestFile,
        /// The file for the raw proof, or - for standard output
        #[arg(long, short, value_name = "PROOF")]
        output: PathBuf,
        /// Have the daemon at unix:///path or host:port prove it
        #[arg(long, value_name = "ADDRESS")]
        remote: Option<Address>,
    },
    /// Ask the stock Filecoin verifier whether a proof holds for a request
    Verify {
        #[command(flatten)]
        request: RequestFile,
        /// The proof, as raw bytes, hexadecimal, base64 or lotus-bench's output, or - for standard input
        proof: PathBuf,
    },
    /// Run the daemon that Curio sends its proofs to
    Serve(DaemonFlags),
    #[command(flatten)]
    Remote(remote::Command),
    /// Check the GPU, its driver, memory and keys, and say how to mend what is wrong
    Doctor {
        #[command(flatten)]
        flags: DaemonFlags,
        /// The circuits, or sector size, that must work [default: those preloaded or present, or else
        /// all for 32 GiB]
        #[arg(value_name = "CIRCUIT", value_parser = Circuits::parse)]
        circuits: Vec<Circuits>,
    },
    /// Measure the seconds a proof and the sectors a day of this machine
    Bench(bench::Flags),
    #[command(flatten)]
    Adapter(adapters::Command),
    /// Print the script with which a shell completes cuzk's commands
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command, for the package
    #[command(hide = true)]
    ManPages { directory: PathBuf },
}

impl Command {
    /// Whether the command writes its proof or request to standard output.
    pub fn writes_to_stdout(&self) -> bool {
        matches!(self, Self::Request { output, .. } | Self::Prove { output, .. } if files::is_standard(output))
    }
}

#[derive(Args)]
pub struct RequestFile {
    /// A SubmitProofRequest as JSON, lotus-bench's c1.json, or - for standard input
    #[arg(value_name = "REQUEST")]
    pub path: PathBuf,
    /// The miner, as 1000 or f01000; a c1.json needs it
    #[arg(long, value_parser = remote::miner)]
    pub miner: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bare_program_serves_where_the_default_configuration_exists() {
        let bare = |has_file| Arguments::parse_from(["cuzk"]).choose_command(has_file);
        assert!(matches!(bare(true), Ok((_, Command::Serve(_)))));
        let error = bare(false).err().unwrap();
        assert_eq!(error.exit_code(), 2);
        assert!(error.to_string().contains("no /data/zk/cuzk.toml"));
    }
}
