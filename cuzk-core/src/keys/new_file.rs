//! A file that appears whole under its name or not at all, and replaces nothing.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, KeyProblem};

pub(crate) struct NewFile {
    path: PathBuf,
    partial: NamedTempFile,
}

fn failure(path: &Path, cause: io::Error) -> Error {
    let path = path.to_owned();
    Error::Write { path, cause }
}

impl NewFile {
    /// The extension of a file that is still being written.
    pub const PARTIAL_EXTENSION: &str = "partial";

    pub fn check_absent(path: &Path) -> Result<(), Error> {
        match path.symlink_metadata() {
            Ok(_) => Err(KeyProblem::Exists.of(path)),
            Err(_) => Ok(()),
        }
    }

    /// Fails at once if `path` exists, so that no long work is wasted.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::create_in(path, path.parent().unwrap_or(path))
    }

    /// The same, with the unfinished file in another directory of the same file system.
    pub fn create_in(path: &Path, directory: &Path) -> Result<Self, Error> {
        Self::check_absent(path)?;
        let partial = tempfile::Builder::new()
            .prefix("cuzk-")
            .suffix(&format!(".{}", Self::PARTIAL_EXTENSION))
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(directory)
            .map_err(|cause| failure(path, cause))?;
        let path = path.into();
        Ok(Self { path, partial })
    }

    /// Where the content can be read before the file is finished.
    pub fn partial_path(&self) -> &Path {
        self.partial.path()
    }

    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let written = self.partial.as_file().write_all_at(bytes, offset);
        written.map_err(|cause| failure(&self.path, cause))
    }

    pub fn finish(self) -> Result<(), Error> {
        let Self { path, partial } = self;
        partial
            .as_file()
            .sync_all()
            .map_err(|cause| failure(&path, cause))?;
        match partial
            .persist_noclobber(&path)
            .map_err(|refusal| refusal.error)
        {
            Ok(_) => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                Err(KeyProblem::Exists.of(&path))
            }
            Err(cause) => Err(failure(&path, cause)),
        }
    }
}
