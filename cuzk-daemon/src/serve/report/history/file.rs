//! The history's file.
//!
//! Its first line is `cuzk history` and the format's version. Every other line is a record: the CRC-32
//! of its JSON in eight hexadecimal digits, a space, and that JSON. A line that is torn or damaged
//! fails its checksum and costs only its own record. The file is only appended to, or replaced whole.
//! Its writer holds a lock on the empty file `NAME.lock` beside it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use cuzk_client::history::Record;

const HEADER: &str = "cuzk history 1\n";
/// How far the file may grow beyond its size when it was last replaced.
const MAX_APPENDED_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("{0:?}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{0:?} is not a history of version 1, and is left as it is")]
    Foreign(PathBuf),
}

pub struct HistoryFile {
    path: PathBuf,
    /// The file, once it has been replaced.
    open: Option<File>,
    appended_bytes: usize,
}

pub fn line(record: &Record) -> String {
    let json = serde_json::json!(record).to_string();
    format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes()))
}

/// Opens the file whose lock belongs to the writer of the history at `path`.
pub fn open_lock(path: &Path) -> Result<File, HistoryError> {
    let open = || {
        fs::create_dir_all(path.parent().unwrap_or(".".as_ref()))?;
        File::create(path.with_added_extension("lock"))
    };
    open().map_err(|error| HistoryError::Io(path.into(), error))
}

/// Whether a daemon holds the lock of the history at `path`.
pub fn has_writer(path: &Path) -> bool {
    let lock = File::open(path.with_added_extension("lock"));
    lock.is_ok_and(|lock| lock.try_lock_shared().is_err())
}

fn parse_line(line: &str) -> Option<Record> {
    let (checksum, json) = line.split_once(' ')?;
    let is_whole = u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(json.as_bytes()));
    serde_json::from_str(json).ok().filter(|_| is_whole)
}

impl HistoryFile {
    /// Reads the records in the order of their numbers. A file that does not exist has none.
    pub fn read(path: &Path) -> Result<(Self, Vec<Record>), HistoryError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => HEADER.into(),
            read => read.map_err(|error| HistoryError::Io(path.into(), error))?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.strip_prefix(HEADER).or(text.is_empty().then_some(""));
        let lines = lines.ok_or_else(|| HistoryError::Foreign(path.into()))?;
        let records: Vec<Record> = lines.lines().filter_map(parse_line).collect();
        let damaged = lines.lines().count() - records.len();
        if damaged > 0 {
            let file = &*path.to_string_lossy();
            tracing::warn!(file, damaged, "skipping damaged lines of the history");
        }
        let file = Self {
            path: path.into(),
            open: None,
            appended_bytes: 0,
        };
        // A record may stand in the file twice, and its last line counts.
        let by_number = records.into_iter().map(|record| (record.number, record));
        Ok((file, BTreeMap::from_iter(by_number).into_values().collect()))
    }

    pub fn is_bloated(&self) -> bool {
        self.appended_bytes > MAX_APPENDED_BYTES
    }

    pub fn append(&mut self, line: &str) -> Result<(), HistoryError> {
        self.appended_bytes += line.len();
        let file = self.open.as_mut().ok_or(ErrorKind::NotFound.into());
        let written = file.and_then(|file| file.write_all(line.as_bytes()));
        written.map_err(|error| HistoryError::Io(self.path.clone(), error))
    }

    /// Replaces the file atomically with one that holds these records.
    pub fn replace(&mut self, records: &[Record]) -> Result<(), HistoryError> {
        let write = || -> io::Result<File> {
            let directory = self.path.parent().unwrap_or(".".as_ref());
            fs::create_dir_all(directory)?;
            // The name is always the same, so what a killed daemon has left is used up by the next.
            let partial = self.path.with_added_extension("partial");
            let mut options = File::options();
            let options = options.write(true).create(true).truncate(true).mode(0o600);
            let mut file = options.open(&partial)?;
            let lines: String = records.iter().map(line).collect();
            file.write_all([HEADER, &lines].concat().as_bytes())?;
            file.sync_data()?;
            fs::rename(partial, &self.path)?;
            Ok(file)
        };
        self.open = Some(write().map_err(|error| HistoryError::Io(self.path.clone(), error))?);
        self.appended_bytes = 0;
        Ok(())
    }
}
