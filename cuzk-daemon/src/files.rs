//! The files that the user names. `-` is standard input or output.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use cuzk_core::KeyProblem;

use crate::compression::compression;
use crate::failure::Failure;

/// The extensions of stock keys, derived keys and their checkpoints, which no output may replace.
const KEY_EXTENSIONS: [&str; 5] = ["params", "vk", "srs", "derived", "checkpoint"];

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

/// A path for a message: quoted, with any control character escaped.
pub fn name(path: &Path) -> String {
    match is_standard(path) {
        true => "standard input".into(),
        false => format!("{path:?}"),
    }
}

/// A failure that blames a file which the user named.
pub fn bad_file(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::BadInput(format!("{}: {cause}", name(path)))
}

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Failure> {
    let bytes = Some(read_even_empty(path, limit)?).filter(|bytes| !bytes.is_empty());
    bytes.ok_or_else(|| bad_file(path, "the file is empty"))
}

pub fn read_even_empty(path: &Path, limit: usize) -> Result<Vec<u8>, Failure> {
    let read = || -> io::Result<Vec<u8>> {
        let too_large = || {
            io::Error::other(format!(
                "the file is larger than the limit of {limit} bytes"
            ))
        };
        let mut source = match is_standard(path) {
            true => File::from(io::stdin().as_fd().try_clone_to_owned()?),
            false => File::open(path)?,
        };
        // The length of a pipe is zero, so its limit is checked again below.
        let length = source.metadata()?.len();
        if length > limit as u64 {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize)?;
        (&mut source).take(limit as u64).read_to_end(&mut bytes)?;
        match bytes.len() == limit && source.read(&mut [0])? > 0 {
            true => Err(too_large()),
            false => Ok(bytes),
        }
    };
    let bytes = read().map_err(|cause| match (cause.kind(), path.read_link()) {
        (io::ErrorKind::NotFound, Ok(target)) => {
            bad_file(path, KeyProblem::DanglingLink { target })
        }
        _ => bad_file(path, cause),
    })?;
    match compression(&bytes) {
        Some(program) => Err(bad_file(
            path,
            format_args!("the file is compressed; unpack it with `{program}` first"),
        )),
        None => Ok(bytes),
    }
}

/// Where a command's output goes. A file appears whole or not at all.
pub enum Output {
    Standard,
    /// A pipe or a device, which cannot be replaced.
    Stream(PathBuf),
    File(PathBuf),
}

impl Output {
    /// Checks, before any long work begins, that the path can and may be written.
    pub fn prepare(path: &Path, input: Option<&Path>) -> Result<Self, Failure> {
        if is_standard(path) {
            return Ok(Self::Standard);
        }
        let refuse = |cause: &dyn std::fmt::Display| {
            bad_file(path, format_args!("cannot write here: {cause}"))
        };
        let target = path.canonicalize().unwrap_or_else(|_| path.into());
        let is_key = |path: &Path| {
            path.extension()
                .is_some_and(|extension| KEY_EXTENSIONS.iter().any(|key| extension == *key))
        };
        if is_key(path) || is_key(&target) {
            return Err(refuse(&"that is a key file's name"));
        }
        if input.is_some_and(|input| input.canonicalize().is_ok_and(|input| input == target)) {
            return Err(refuse(&"it is the request"));
        }
        match target.metadata() {
            Ok(existing) if existing.is_dir() => Err(refuse(&"it is a directory")),
            Ok(existing) if !existing.is_file() => Ok(Self::Stream(target)),
            _ => match AtomicWriteFile::open(&target) {
                Ok(_) => Ok(Self::File(target)),
                Err(error) => Err(refuse(&error.kind())),
            },
        }
    }

    pub fn write(self, bytes: &[u8]) -> Result<(), Failure> {
        let (name, written) = match self {
            Self::Standard => {
                let written = io::stdout()
                    .write_all(bytes)
                    .and_then(|()| io::stdout().flush());
                ("standard output".into(), written)
            }
            Self::Stream(path) => (name(&path), fs::write(&path, bytes)),
            Self::File(path) => (name(&path), replace(&path, bytes)),
        };
        written.map_err(|cause| Failure::Other(format!("cannot write {name}: {cause}")))
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(bytes)?;
    file.commit()
}
