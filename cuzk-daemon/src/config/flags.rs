//! The flags that many commands share. They beat the configuration file.

use std::path::{Path, PathBuf};

use clap::Args;
use cuzk_client::Address;
use cuzk_core::filecoin::ParamsDir;
use cuzk_core::{Config, DeviceChoice, Engine, Error};

use super::log_filter;
use super::values::{expanded_path, listening_address};
use crate::engine::key_directory::default_derived_directory;
use crate::engine::limits::MemoryLimits;
use crate::engine::progress;
use crate::failure::Failure;

/// The configuration of Curio's cuzk. It is read by default if it exists.
pub const DEFAULT_FILE: &str = "/data/zk/cuzk.toml";

#[derive(Args, Clone, Default, PartialEq)]
pub struct DaemonFlags {
    /// The configuration [default: /data/zk/cuzk.toml, if that exists]
    #[arg(long, short, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// unix:///path or host:port; may be repeated [default: unix:///run/curio/cuzk.sock]
    #[arg(long, short, value_name = "ADDRESS", value_parser = listening_address)]
    pub listen: Vec<Address>,
    /// error, warn, info, debug or trace; RUST_LOG beats it
    #[arg(long, value_name = "LEVEL", value_parser = log_filter::parse)]
    pub log_level: Option<String>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Options {
    /// The key directory [default: srs.param_cache, /data/zk/params, $FIL_PROOFS_PARAMETER_CACHE, or
    /// /var/tmp/filecoin-proof-parameters]
    #[arg(long, global = true, value_name = "DIR", value_parser = expanded_path)]
    pub params: Option<PathBuf>,
    /// The directory of derived keys, which give the same proofs faster [default: cuzk-derived in
    /// the key directory]
    #[arg(long, global = true, value_name = "DIR", value_parser = expanded_path)]
    pub derived: Option<PathBuf>,
    /// Admit keys whose digests are not in Filecoin's manifest
    #[arg(long, global = true)]
    pub insecure_params: bool,
    /// cpu, cuda, cuda:N or a PCI address; auto takes every GPU or, if there is none, the CPU
    #[arg(long, global = true, default_value = "auto")]
    pub device: DeviceChoice,
    #[command(flatten)]
    pub memory: MemoryLimits,
    /// Report as one JSON object; the daemon logs as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Options {
    pub fn params_dir(&self) -> ParamsDir {
        params_directory(self.params.as_deref(), self.insecure_params)
    }

    pub fn derived_dir(&self) -> PathBuf {
        let by_default = || default_derived_directory(&self.params_dir());
        self.derived.clone().unwrap_or_else(by_default)
    }

    pub fn config(&self) -> Config {
        self.config_without_derived_keys()
            .derived_keys(self.derived_dir())
    }

    pub fn config_without_derived_keys(&self) -> Config {
        let config = Config::default()
            .device(self.device)
            .params(self.params_dir());
        self.memory.apply(config).progress(progress::observer())
    }

    pub fn open_engine(&self) -> Result<Engine, Failure> {
        Engine::new(self.config()).map_err(|error| self.failure(error))
    }

    /// Words an error of an engine that has these options.
    pub fn failure(&self, error: Error) -> Failure {
        Failure::within(self.memory, error)
    }
}

/// The named key directory, or else the stock Filecoin crates' default.
pub fn params_directory(path: Option<&Path>, insecure: bool) -> ParamsDir {
    path.map_or_else(ParamsDir::default, ParamsDir::new)
        .insecure(insecure)
}
