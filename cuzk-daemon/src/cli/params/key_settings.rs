//! What `cuzk params` takes from its flags and the daemon's configuration.

use std::path::{Path, PathBuf};

use cuzk_core::filecoin::{CircuitId, ParamsDir};
use cuzk_core::Config;

use crate::config::flags::Options;
use crate::config::Settings;
use crate::engine::limits::MemoryLimits;
use crate::engine::progress;
use crate::failure::Failure;

pub struct KeySettings {
    pub config: Config,
    pub directory: ParamsDir,
    pub derived: PathBuf,
    /// Whether that directory was named, and is not the default one.
    pub names_derived: bool,
    pub memory: MemoryLimits,
    /// The circuits that the daemon preloads or derives.
    pub configured: Vec<CircuitId>,
    /// The circuits that it derives.
    pub to_derive: Vec<CircuitId>,
}

impl KeySettings {
    /// Flags beat the file, as they do for the daemon.
    pub fn load(options: &Options, file: Option<&Path>) -> Result<Self, Failure> {
        let settings = Settings::of_file(options, file)?;
        Ok(Self {
            config: settings.engine().progress(progress::observer()),
            directory: settings.params_dir(),
            derived: settings.derived_dir(),
            names_derived: settings.derived.is_some(),
            memory: settings.memory,
            configured: settings.configured_circuits(),
            to_derive: settings.derive.clone().unwrap_or_default(),
        })
    }

    /// The configuration that admits only official keys, whatever the settings say.
    pub fn official_only(&self) -> Config {
        let directory = self.directory.clone().insecure(false);
        self.config.clone().params(directory)
    }
}
