//! Tells whether the file at a path is still the one that was opened.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// A file's identity, length and modification time, or the fact that there is no file. The change
/// time is left out, because a new owner or mode is no reason to load a key again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FileStamp(Option<(u64, u64, u64, i64, i64)>);

impl FileStamp {
    /// Take it before the file is opened, so that a change in between is noticed later.
    pub fn of(path: &Path) -> Self {
        let metadata = path.metadata().ok();
        Self(metadata.map(|m| (m.dev(), m.ino(), m.len(), m.mtime(), m.mtime_nsec())))
    }
}
