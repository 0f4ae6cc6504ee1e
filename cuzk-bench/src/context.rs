//! What a report says about how its figures came about.

use std::fs;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// The build and the machine of a run, and what its proofs were made with. A table's title names the
/// devices.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Context {
    /// `unknown` unless `cargo xtask` made the build.
    pub commit: String,
    /// The arguments of `cuzk-bench`.
    pub command: String,
    /// The processor, the cores that could be used, and the memory.
    pub host: String,
    /// NVIDIA's driver, or `none`.
    pub driver: String,
    /// `stock`, `derived` or both, if the run made proofs.
    pub key: Option<String>,
    /// What the sectors held, if the run proved PoReps.
    pub sector: Option<String>,
}

impl Context {
    /// That of this process.
    pub fn own() -> Self {
        let field = |file: &str, name: &str| {
            let text = fs::read_to_string(file).ok()?;
            let line = text.lines().find(|line| line.starts_with(name))?;
            Some(line.split_once(':')?.1.trim().to_owned())
        };
        let processor = field("/proc/cpuinfo", "model name").unwrap_or("unknown".into());
        let cores = std::thread::available_parallelism().map_or(0, usize::from);
        let memory = field("/proc/meminfo", "MemTotal");
        let memory = memory.and_then(|text| text.strip_suffix(" kB")?.parse().ok());
        let driver = fs::read_to_string("/sys/module/nvidia/version");
        let commit = option_env!("CUZK_COMMIT").filter(|commit| !commit.is_empty());
        let arguments = std::env::args_os().skip(1);
        let arguments: Vec<_> = arguments
            .map(|word| word.to_string_lossy().into_owned())
            .collect();
        Self {
            commit: commit.unwrap_or("unknown").into(),
            command: arguments.join(" "),
            host: format!(
                "{processor}, {cores} cores, {}",
                ByteSize::kib(memory.unwrap_or(0))
            ),
            driver: driver.map_or("none".into(), |version| version.trim().into()),
            key: None,
            sector: None,
        }
    }
}

impl std::fmt::Display for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "commit {}; {}; NVIDIA driver: {}",
            self.commit, self.host, self.driver
        )?;
        if let Some(key) = &self.key {
            write!(f, "; {key} key")?;
        }
        self.sector
            .iter()
            .try_for_each(|sector| write!(f, "; {sector}"))
    }
}
