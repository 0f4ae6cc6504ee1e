//! An unfinished download.
//!
//! `NAME.download` lies beside the place of `NAME`, and holds the first bytes of that file and nothing
//! else. The manifest's digest is its checksum. Its lock keeps two fetches from writing it at once.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use blake2b_simd::State;
use rustix::fs::OFlags;
use tempfile::TempPath;

use super::error::FetchError;

const BYTES_PER_READ: usize = 1 << 22;

/// The length and the running hash of a file's content.
#[derive(Default)]
pub struct Hashed {
    pub length: u64,
    hasher: State,
}

impl Hashed {
    /// Reads a file to its end. `progress` gets the bytes read and the file's length.
    pub fn read(mut file: &File, progress: impl Fn(u64, u64)) -> io::Result<Self> {
        let total = file.metadata()?.len();
        let mut hashed = Self::default();
        let mut buffer = vec![0; BYTES_PER_READ];
        while let count @ 1.. = file.read(&mut buffer)? {
            hashed.update(&buffer[..count]);
            progress(hashed.length, total);
        }
        Ok(hashed)
    }

    fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
        self.length += bytes.len() as u64;
    }

    pub fn digest(&self) -> String {
        cuzk_filecoin::KeyFile::digest_of(self.hasher.finalize())
    }
}

/// It stays on disk when it is dropped, unless it is empty.
pub struct PartialFile {
    pub path: PathBuf,
    pub content: Hashed,
    /// Locked, and opened for appending.
    file: File,
}

impl PartialFile {
    /// Opens or creates the unfinished download of `target`, and locks it. If another fetch has it,
    /// `on_wait` is called first. What it holds is not known until [`Self::read_content`].
    pub fn lock(target: &Path, on_wait: impl Fn()) -> Result<Self, FetchError> {
        let path = target.with_added_extension("download");
        let open = || loop {
            let file = File::options()
                .read(true)
                .append(true)
                .create(true)
                // A link under this name must not have a key written to wherever it leads.
                .custom_flags(OFlags::NOFOLLOW.bits() as i32)
                .open(&path)?;
            match file.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => {
                    on_wait();
                    file.lock()?;
                }
                Err(TryLockError::Error(error)) => return Err(error),
            }
            // The fetch that had the lock may have made this file the key, or removed it.
            if is_at(&file, &path) {
                return Ok(file);
            }
        };
        Ok(Self {
            file: open().map_err(FetchError::file("write", &path))?,
            content: Hashed::default(),
            path,
        })
    }

    pub fn read_content(&mut self, progress: impl Fn(u64, u64)) -> Result<(), FetchError> {
        let content = Hashed::read(&self.file, progress);
        self.content = content.map_err(FetchError::file("read", &self.path))?;
        Ok(())
    }

    /// Fails unless the disk has room for the file to grow to `length`.
    pub fn check_room_for(&self, length: u64) -> Result<(), FetchError> {
        let disk = rustix::fs::fstatvfs(&self.file).map_err(io::Error::from);
        let disk = disk.map_err(FetchError::file("find the free space for", &self.path))?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        let needed = length.saturating_sub(self.content.length);
        match needed <= free {
            true => Ok(()),
            false => Err(FetchError::NoSpace {
                path: self.path.with_extension(""),
                needed,
                free,
            }),
        }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), FetchError> {
        let written = self.file.write_all(bytes);
        written.map_err(FetchError::file("write", &self.path))?;
        self.content.update(bytes);
        Ok(())
    }

    pub fn clear(&mut self) -> Result<(), FetchError> {
        self.content = Hashed::default();
        let cleared = self.file.set_len(0);
        cleared.map_err(FetchError::file("write", &self.path))
    }

    /// Gives the file the name `target` in one step, unless that name has been taken meanwhile.
    pub fn finish(self, target: &Path) -> Result<(), FetchError> {
        let rename = || {
            self.file.sync_all()?;
            let mut path = TempPath::try_from_path(&self.path)?;
            path.disable_cleanup(true);
            Ok(path.persist_noclobber(target)?)
        };
        rename().map_err(FetchError::file("write", target))
    }
}

impl Drop for PartialFile {
    fn drop(&mut self) {
        let is_empty = self.file.metadata().is_ok_and(|file| file.len() == 0);
        if is_empty && is_at(&self.file, &self.path) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.symlink_metadata()) {
        (Ok(open), Ok(named)) => (open.dev(), open.ino()) == (named.dev(), named.ino()),
        _ => false,
    }
}
