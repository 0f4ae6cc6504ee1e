//! A directory in which checks run the built programs as a user does, on the CPU.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::tools;

/// The options with which `cuzk` uses the sandbox's keys.
pub const KEYS: &str = "--params keys --insecure-params --device cpu";

pub struct Sandbox {
    programs: PathBuf,
    directory: PathBuf,
}

impl Sandbox {
    /// Makes an empty directory, in which to run the programs that lie in `programs`.
    pub fn new(name: &str, programs: PathBuf) -> Result<Self> {
        let directory = tools::target_directory()?.join("tmp").join(name);
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir_all(&directory)?;
        Ok(Self {
            programs: std::path::absolute(programs)?,
            directory,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// The command for a line such as `cuzk params check`.
    pub fn command(&self, line: &str) -> Command {
        let (program, arguments) = self.split(line);
        let mut command = self.isolated(program);
        command.args(arguments);
        command
    }

    /// The same, on the processor model that qemu calls `model`.
    pub fn emulated(&self, model: &str, line: &str) -> Command {
        let (program, arguments) = self.split(line);
        let mut command = self.isolated("qemu-x86_64");
        command.args(["-cpu", model]).arg(program).args(arguments);
        command
    }

    /// The command for a line of a shell, whose path begins with the programs.
    pub fn shell(&self, line: &str) -> Result<Command> {
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = [self.programs.clone()]
            .into_iter()
            .chain(env::split_paths(&path));
        let mut command = self.isolated("sh");
        command
            .args(["-c", line])
            .env("PATH", env::join_paths(directories)?);
        Ok(command)
    }

    fn split<'a>(&self, line: &'a str) -> (PathBuf, impl Iterator<Item = &'a str>) {
        let mut words = line.split_whitespace();
        (self.programs.join(words.next().unwrap_or_default()), words)
    }

    fn isolated(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.directory)
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("XDG_CACHE_HOME", self.path("cache"))
            .env("XDG_STATE_HOME", self.path("state"))
            .env_remove("MINER_API_INFO")
            .env_remove("RUST_LOG");
        command
    }
}
