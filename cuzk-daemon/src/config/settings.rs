//! The daemon's settings and their defaults, and what flags and the environment change in them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use cuzk_client::Address;
use cuzk_core::filecoin::{CircuitId, ParamsDir};
use cuzk_core::{Config, Contention, DeviceChoice};
use etcetera::BaseStrategy;
use ipnet::IpNet;

use super::flags::{params_directory, DaemonFlags, Options};
use super::{log_filter, values};
use crate::engine::key_directory::default_derived_directory;
use crate::engine::limits::MemoryLimits;
use crate::failure::Failure;

/// The key directory of Curio's cuzk. It is the default if it exists.
const DEFAULT_PARAMS: &str = "/data/zk/params";
/// Otherwise the engine follows this variable of the stock crates.
const PARAMS_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";
/// The `StateDirectory` of `cuzk.service`.
const STATE_OF_UNIT: &str = "/var/lib/cuzk";

/// The most calls that may await one job. Each holds a stream.
pub const MAX_WAITERS: usize = 16;

const PRIVATE_RANGES: [&str; 6] = [
    "127.0.0.0/8",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "::1/128",
    "fc00::/7",
];
const IGNORED_VARIABLES: [&str; 3] = [
    "CUZK_DISABLE_PCE",
    "CUZK_DISABLE_SPLIT_PROVE",
    "CUZK_VALIDATE_PARTITIONS",
];

#[derive(Clone, Debug)]
pub struct Settings {
    /// At least one. The commands call the first.
    pub listen: Vec<Address>,
    pub status_listen: Option<Address>,
    /// The public names under which a browser may reach the status port.
    pub status_hosts: Vec<String>,
    /// If it is not set, the private ranges, whose hosts may then only prove and watch.
    pub allow_from: Option<Vec<IpNet>>,
    pub tls: Tls,
    pub limits: Limits,
    /// If it is not set, the PoSts whose keys are there.
    pub preload: Option<Vec<CircuitId>>,
    /// The directory of derived keys, if one is named.
    pub derived: Option<PathBuf>,
    /// The circuits whose keys the daemon derives by itself. If it is not set, those sealing circuits
    /// that a daemon with a GPU is asked for.
    pub derive: Option<Vec<CircuitId>>,
    pub memory: MemoryLimits,
    pub devices: Vec<DeviceChoice>,
    pub workers: usize,
    pub threads: usize,
    pub log_filter: String,
    pub json_logs: bool,
    /// Warnings about settings that were accepted but have no effect.
    pub warnings: Vec<String>,
    /// The file that was read, if any.
    pub(super) file: Option<PathBuf>,
    pub(super) state_directory: Option<PathBuf>,
    pub(super) params: Option<PathBuf>,
    pub(super) insecure_params: bool,
    pub(super) key_idle: Duration,
    pub(super) contention: Contention,
}

#[derive(Clone, Debug, Default)]
pub struct Tls {
    pub listen: Option<Address>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub queued_jobs: usize,
    pub queued_bytes: u64,
    pub connections: usize,
    pub stall: Duration,
    pub keep_results: Duration,
    pub kept_results: usize,
}

impl Limits {
    /// The most calls that can await the jobs of one class. A connection may upload as many.
    pub fn calls_per_class(&self) -> usize {
        MAX_WAITERS * self.queued_jobs
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: vec![Address::Unix("/run/curio/cuzk.sock".into())],
            status_listen: None,
            status_hosts: Vec::new(),
            allow_from: None,
            tls: Tls::default(),
            limits: Limits {
                queued_jobs: 64,
                queued_bytes: 4 << 30,
                connections: 512,
                stall: Duration::from_secs(10),
                keep_results: Duration::from_secs(600),
                kept_results: 1024,
            },
            preload: None,
            derived: None,
            derive: None,
            devices: Vec::new(),
            workers: 2,
            threads: 0,
            log_filter: log_filter::DEFAULT.into(),
            json_logs: false,
            warnings: Vec::new(),
            file: None,
            state_directory: None,
            params: None,
            insecure_params: false,
            memory: MemoryLimits::default(),
            key_idle: Duration::from_secs(300),
            contention: Contention::default(),
        }
    }
}

impl Settings {
    pub(super) fn apply_flags(&mut self, options: &Options, flags: &DaemonFlags) {
        if !flags.listen.is_empty() {
            self.listen.clone_from(&flags.listen);
        }
        if let Some(filter) = &flags.log_level {
            self.log_filter = filter.clone();
        }
        if options.device != DeviceChoice::Auto {
            self.devices = vec![options.device];
        }
        let default = || Some(PathBuf::from(DEFAULT_PARAMS)).filter(|path| path.is_dir());
        self.params = options
            .params
            .clone()
            .or(self.params.take())
            .or_else(default);
        self.derived = options.derived.clone().or(self.derived.take());
        self.insecure_params |= options.insecure_params;
        self.json_logs |= options.json;
        self.memory = MemoryLimits {
            device_memory: options.memory.device_memory.or(self.memory.device_memory),
            device_reserve: options.memory.device_reserve.or(self.memory.device_reserve),
            host_memory: options.memory.host_memory.or(self.memory.host_memory),
        };
    }

    pub(super) fn apply_environment(
        &mut self,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<(), Failure> {
        let bad = |name: &str, text: &str, problem: &str| {
            Failure::BadInput(format!("{name}={text:?}: {problem}"))
        };
        let (filter, warning) = log_filter::with_variable(&self.log_filter, variable("RUST_LOG"));
        self.log_filter = filter;
        self.warnings.extend(warning);
        if let Some(text) = variable(PARAMS_VARIABLE).filter(|_| self.params.is_none()) {
            let named = |problem| Failure::BadInput(format!("{PARAMS_VARIABLE}: {problem}"));
            values::expanded_path(&text).map_err(named)?;
        }
        if let Some(text) = variable("CUZK_GPU_THREADS") {
            let count = text
                .trim()
                .parse()
                .ok()
                .filter(|&count| count <= values::MOST_THREADS);
            self.contention.g2_threads = count
                .ok_or_else(|| bad("CUZK_GPU_THREADS", &text, "expected a number of threads"))?;
        }
        let ignored = IGNORED_VARIABLES
            .into_iter()
            .filter(|name| variable(name).is_some());
        self.warnings
            .extend(ignored.map(|name| format!("{name} has no meaning here, and is ignored")));
        Ok(())
    }

    pub fn allows(&self, ip: IpAddr) -> bool {
        let private = || {
            PRIVATE_RANGES
                .iter()
                .flat_map(|range| range.parse())
                .collect()
        };
        let networks: Vec<IpNet> = self.allow_from.clone().unwrap_or_else(private);
        networks.iter().any(|network| network.contains(&ip))
    }

    /// Where the commands find the daemon.
    pub fn address(&self) -> &Address {
        &self.listen[0]
    }

    /// Where a daemon that runs as this process does keeps its history.
    pub fn state_directory(&self) -> Option<PathBuf> {
        let of_systemd = || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).next();
        let of_user = || {
            Some(
                etcetera::choose_base_strategy()
                    .ok()?
                    .state_dir()?
                    .join("cuzk"),
            )
        };
        let directory = self.state_directory.clone();
        directory.or_else(of_systemd).or_else(of_user)
    }

    /// Where a command looks for histories. It cannot know whether systemd starts the daemon.
    pub fn possible_state_directories(&self) -> Vec<PathBuf> {
        let of_unit = self.state_directory.is_none().then(|| STATE_OF_UNIT.into());
        self.state_directory().into_iter().chain(of_unit).collect()
    }

    pub fn params_dir(&self) -> ParamsDir {
        params_directory(self.params.as_deref(), self.insecure_params)
    }

    pub fn derived_dir(&self) -> PathBuf {
        let by_default = || default_derived_directory(&self.params_dir());
        self.derived.clone().unwrap_or_else(by_default)
    }

    /// The circuits that `srs.preload` and `srs.derive` name.
    pub fn configured_circuits(&self) -> Vec<CircuitId> {
        let named = self.preload.iter().chain(&self.derive).flatten();
        named.copied().collect()
    }

    pub fn engine(&self) -> Config {
        let config = Config::default()
            .params(self.params_dir())
            .derived_keys(self.derived_dir())
            .workers_per_device(self.workers)
            .evict_keys_after(self.key_idle)
            .contention(self.contention);
        let with_devices = self
            .devices
            .iter()
            .fold(config, |config, &device| config.device(device));
        self.memory.apply(with_devices)
    }
}
