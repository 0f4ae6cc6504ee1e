//! The keys that a benchmark uses: those that the user has, and throw-away ones for the rest.
//!
//! A throw-away key has an official name, and other programs would trust it. So none is ever written
//! into a directory that the user names, which could be a production one, but into one below it. The
//! engine sees a temporary directory of links to both.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

const THROW_AWAY: &str = "throw-away";

pub struct KeyDirectory {
    named: Option<PathBuf>,
    links: TempDir,
}

impl KeyDirectory {
    pub fn new(named: Option<&Path>) -> Result<Self> {
        let directory = Self {
            named: named.map(std::path::absolute).transpose()?,
            links: tempfile::tempdir()?,
        };
        directory.link()?;
        Ok(directory)
    }

    /// Where the engine finds every key.
    pub fn path(&self) -> &Path {
        self.links.path()
    }

    /// Where a key that is missing is generated. Call [`Self::link`] afterwards.
    pub fn for_new_keys(&self) -> PathBuf {
        (self.named.as_ref()).map_or(self.path().into(), |named| named.join(THROW_AWAY))
    }

    pub fn is_temporary(&self) -> bool {
        self.named.is_none()
    }

    /// Links the files that are not linked yet. The user's own come first.
    pub fn link(&self) -> Result<()> {
        let Some(named) = &self.named else {
            return Ok(());
        };
        for directory in [named, &self.for_new_keys()]
            .into_iter()
            .filter(|path| path.exists())
        {
            let entries = directory.read_dir();
            for entry in entries.with_context(|| format!("cannot list {directory:?}"))? {
                let entry = entry?;
                let link = self.path().join(entry.file_name());
                if !link.is_symlink() {
                    symlink(entry.path(), link)?;
                }
            }
        }
        Ok(())
    }
}
