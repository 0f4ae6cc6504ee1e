//! Finding and running cargo and nvcc.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{anyhow, ensure, Context, Result};
use cargo_metadata::{Message, MetadataCommand};

use crate::architectures::Architectures;

pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(
        status.success(),
        "{:?} {arguments:?} ended with {status}",
        command.get_program()
    );
    Ok(())
}

/// Runs a cargo command that builds, and returns what it says of each artifact and build script.
pub fn messages(command: &mut Command) -> Result<Vec<Message>> {
    let output = command
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(
        output.status.success(),
        "cargo ended with {}",
        output.status
    );
    Ok(Message::parse_stream(&output.stdout[..]).collect::<Result<_, _>>()?)
}

pub struct Nvcc(pub PathBuf);

impl Nvcc {
    /// `$NVCC`, else the first on the path, else the toolkit's usual place. `NVCC=off` hides it.
    pub fn find() -> Option<Self> {
        let name = PathBuf::from(env::var_os("NVCC").unwrap_or("nvcc".into()));
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = env::split_paths(&path).chain(["/usr/local/cuda/bin".into()]);
        directories
            .map(|directory| directory.join(&name))
            .find(|path| path.is_file())
            .map(Self)
    }

    pub fn require() -> Result<Self> {
        Self::find().context("this needs nvcc: put it on the path, or name it in NVCC")
    }

    /// The second toolkit, if `$NVCC_12` names one. Programs built with it run on older drivers.
    pub fn cuda_12() -> Result<Option<Self>> {
        let Some(nvcc) = env::var_os("NVCC_12").map(|path| Self(path.into())) else {
            return Ok(None);
        };
        let version = nvcc.major_version()?;
        ensure!(version == 12, "NVCC_12 names an nvcc of CUDA {version}");
        Ok(Some(nvcc))
    }

    pub fn major_version(&self) -> Result<u32> {
        let output = Command::new(&self.0).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {:?}", self.0))?;
        String::from_utf8_lossy(&output.stdout)
            .split_once("release ")
            .and_then(|(_, version)| version.split('.').next()?.parse().ok())
            .with_context(|| format!("{:?} names no release of CUDA", self.0))
    }

    /// A path on which `nvcc` is this one, for build scripts that ignore `$NVCC`. Its directory comes as
    /// late as it can, since it may hold another rustc too.
    fn added_to(&self, path: &OsStr) -> Result<OsString> {
        let mut directories = Vec::from_iter(env::split_paths(path));
        let without_nvcc = |directory: &&PathBuf| !directory.join("nvcc").is_file();
        let place = directories.iter().take_while(without_nvcc).count();
        directories.splice(place..place, self.0.parent().map(Path::to_owned));
        Ok(env::join_paths(directories)?)
    }

    /// The architectures that a build with this nvcc compiles the kernels for.
    pub fn architectures(&self) -> Result<Architectures> {
        Architectures::choose(&self.0, |name| env::var(name).ok()).map_err(|error| anyhow!(error))
    }
}

pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.current_dir(root()).arg(subcommand);
    if let Some(Nvcc(path)) = Nvcc::find() {
        command.env("NVCC", path);
    }
    command
}

pub const CUDA: &str = "--features=cuzk-bench/cuda";

pub fn features() -> Option<&'static str> {
    Nvcc::find().map(|_| CUDA)
}

pub fn target_directory() -> Result<PathBuf> {
    let metadata = MetadataCommand::new()
        .current_dir(root())
        .no_deps()
        .exec()?;
    Ok(metadata.target_directory.into())
}

/// Installs packages into a directory of `target`, unless that has been done, and returns the directory.
pub fn from_conda_forge(name: &str, packages: &str) -> Result<PathBuf> {
    let prefix = target_directory()?.join(name);
    let installed = prefix.join("installed");
    if fs::read_to_string(&installed).ok().as_deref() != Some(packages) {
        run(Command::new("micromamba")
            .args([
                "create",
                "--yes",
                "--quiet",
                "--channel",
                "conda-forge",
                "--prefix",
            ])
            .arg(&prefix)
            .args(packages.split_whitespace()))
        .context("this needs micromamba, to install tools from conda-forge")?;
        fs::write(installed, packages)?;
    }
    Ok(prefix)
}

pub fn release_program(name: &str) -> Result<Command> {
    Ok(Command::new(target_directory()?.join("release").join(name)))
}

/// `cargo build`, for benchmarks whose reports name the commit.
fn build_naming_commit() -> Command {
    let mut git = Command::new("git");
    let described = git
        .current_dir(root())
        .args(["describe", "--always", "--dirty"])
        .output();
    let commit = described.map(|output| output.stdout).unwrap_or_default();
    let mut command = cargo("build");
    command.env("CUZK_COMMIT", String::from_utf8_lossy(&commit).trim());
    command
}

/// Builds `cuzk` alone.
pub fn build_program() -> Result<()> {
    let features = Nvcc::find().map(|_| "--features=cuda");
    run(cargo("build")
        .args(["--release", "-p", "cuzk-daemon"])
        .args(features))
}

pub fn build_release() -> Result<()> {
    run(build_naming_commit()
        .args(["--release", "-p", "cuzk-daemon", "-p", "cuzk-bench"])
        .args(features()))
}

/// The peers' own build scripts emit no native code for some of our architectures, which would handicap
/// them, so these flags add it.
fn flags_for_peers(own_architectures: &[u32]) -> Result<String> {
    let native = Nvcc::require()?.architectures()?.native;
    let missing = native
        .into_iter()
        .filter(|sm| !own_architectures.contains(sm));
    let flags: Vec<_> = missing
        .map(|sm| format!("-gencode=arch=compute_{sm},code=sm_{sm}"))
        .collect();
    Ok(flags.join(" "))
}

/// Builds bellperson with each of its provers that can be built here, beside the release programs.
pub fn build_library_peers() -> Result<()> {
    let build = || {
        let mut command = cargo("build");
        command.args(["--release", "-p", "cuzk-bellperson"]);
        command
    };
    let program = target_directory()?.join("release/cuzk-bellperson");
    if let Some(nvcc) = Nvcc::find() {
        let path = nvcc.added_to(&env::var_os("PATH").unwrap_or_default())?;
        for (prover, architectures) in [("cuda", &[75, 80, 86][..]), ("supraseal", &[80, 120])] {
            let flags = flags_for_peers(architectures)?;
            run(build()
                .args(["--features", prover])
                .env("PATH", &path)
                .env("NVCC_APPEND_FLAGS", flags))?;
            std::fs::copy(
                &program,
                program.with_file_name(format!("cuzk-bellperson-{prover}")),
            )?;
        }
    }
    run(&mut build())
}

/// Builds the other peers' programs beside the release programs.
pub fn build_peers() -> Result<()> {
    let selection = [
        "--release",
        "-p",
        "cuzk-bench",
        "--bin=cuzk-peer",
        "--bin=cuzk-peer-kernels",
        "--features=peers",
    ];
    run(build_naming_commit()
        .args(selection)
        .env("NVCC_APPEND_FLAGS", flags_for_peers(&[80, 120])?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_chosen_nvcc_comes_before_any_other_and_no_earlier() {
        let other = tempfile::tempdir().unwrap();
        fs::write(other.path().join("nvcc"), "").unwrap();
        let other = other.path().display();
        let added_to = |path: &str| Nvcc("/cuda/bin/nvcc".into()).added_to(path.as_ref());
        assert_eq!(added_to("/rust/bin").unwrap(), "/rust/bin:/cuda/bin");
        assert_eq!(
            added_to(&format!("/rust/bin:{other}")).unwrap(),
            *format!("/rust/bin:/cuda/bin:{other}")
        );
    }
}
