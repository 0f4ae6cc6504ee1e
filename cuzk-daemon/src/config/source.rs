//! Where the daemon's settings come from, and what changes when they are read again.

use std::path::Path;

use super::flags::{DaemonFlags, Options, DEFAULT_FILE};
use super::keys::KEYS;
use super::{file, Settings};
use crate::failure::Failure;
use crate::files;

/// The keys, or beginnings of keys, that take effect without a restart.
const RELOADABLE: [&str; 8] = [
    "limits.",
    "logging.level",
    "daemon.allow_from",
    "daemon.status_hosts",
    "srs.preload",
    "tls.certificate",
    "tls.key",
    "tls.client_ca",
];

/// The command line, which names the file and overrides it.
pub struct Source {
    pub options: Options,
    pub flags: DaemonFlags,
}

impl Source {
    pub fn read(&self) -> Result<Settings, Failure> {
        Settings::load(&self.options, &self.flags)
    }

    /// Reads the settings of a running daemon anew. A file that is gone or empty does not mean the
    /// defaults.
    pub fn read_again(&self, running: &Settings) -> Result<Settings, Failure> {
        match &running.file {
            Some(file) if files::is_standard(file) || !file.is_file() => Err(files::bad_file(
                file,
                "it is gone, or can be read only once",
            )),
            Some(file) if file.metadata().is_ok_and(|file| file.len() == 0) => Err(files::bad_file(
                file,
                "it is empty, as a full disk leaves a file; for the defaults, write a comment into it",
            )),
            _ => self.read(),
        }
    }
}

/// The options of a command that has no `--config`. Unless they name keys, they get the daemon's.
pub fn with_daemons_keys(options: &Options) -> Result<Options, Failure> {
    if options.params.is_some() {
        return Ok(options.clone());
    }
    let settings = Settings::of_file(options, None)?;
    Ok(Options {
        params: settings.params,
        derived: settings.derived,
        insecure_params: settings.insecure_params,
        ..options.clone()
    })
}

pub struct Changes {
    /// The old settings, with the changes that can be applied.
    pub settings: Settings,
    pub applied: Vec<&'static str>,
    pub need_restart: Vec<&'static str>,
}

impl Settings {
    pub fn load(options: &Options, flags: &DaemonFlags) -> Result<Self, Failure> {
        let path = flags.config.as_deref().unwrap_or(DEFAULT_FILE.as_ref());
        let mut settings = match path == Path::new(DEFAULT_FILE) && !path.exists() {
            true => Self::default(),
            false => file::read(path)?,
        };
        settings.apply_flags(options, flags);
        settings
            .apply_environment(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))?;
        Ok(settings)
    }

    /// Reads the daemon's settings for a command that has `--config`, and none of its other flags.
    pub fn of_file(options: &Options, file: Option<&Path>) -> Result<Self, Failure> {
        let flags = DaemonFlags {
            config: file.map(Into::into),
            ..DaemonFlags::default()
        };
        Self::load(options, &flags)
    }

    pub fn changes_to(&self, new: &Self) -> Changes {
        let changed = KEYS.iter().filter(|key| !(key.is_same)(self, new));
        let (applied, need_restart): (Vec<_>, Vec<_>) =
            changed.partition(|key| RELOADABLE.iter().any(|name| key.name.starts_with(name)));
        let mut settings = self.clone();
        settings.file.clone_from(&new.file);
        for key in &applied {
            (key.copy)(&mut settings, new);
        }
        let [applied, need_restart] =
            [applied, need_restart].map(|keys| keys.iter().map(|key| key.name).collect());
        Changes {
            settings,
            applied,
            need_restart,
        }
    }
}
