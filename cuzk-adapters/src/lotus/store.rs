//! The calls that are accepted and not yet delivered, one file each.
//!
//! A file is named `<method>-<miner>-<sector>-<uuid>.call`, so that the miner can be told of a call
//! even if all of its content is lost. It holds the call's input until there is a result, and then
//! the result. It is empty while the disk has no room for the input. It is written under another
//! name, synced and renamed.
//!
//! | Bytes | Content |
//! |-|-|
//! | 8 | `CUZKCALL` |
//! | 4 | The CRC-32 of all that follows, little-endian |
//! | 4 | The version, 1, little-endian. Every version begins with these sixteen bytes |
//! | 1 | What the rest is: 0 the JSON-RPC parameters, 1 the proof, 2 the reason of a failure |

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use atomic_write_file::unix::OpenOptionsExt as _;
use atomic_write_file::AtomicWriteFile;

use super::error::WorkerError;
use super::tasks::{Call, CallId, Outcome, SectorId, Task};

const MAGIC: &[u8; 8] = b"CUZKCALL";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 17;
const INPUT: u8 = 0;
const PROOF: u8 = 1;
const FAILURE: u8 = 2;

const EXTENSION: &str = ".call";
const LOCK: &str = ".cuzk-lock";

/// What a call's file holds.
#[derive(Debug, PartialEq, Eq)]
pub enum Record {
    Input(Vec<u8>),
    Result(Outcome),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("its file was removed")]
    Removed,
    #[error("its file is damaged")]
    Damaged,
    #[error(
        "its file has format version {0}, but this cuzk reads version {VERSION}; upgrade cuzk"
    )]
    Version(u32),
    #[error("its file cannot be read: {0}")]
    Unreadable(io::Error),
}

pub struct Store {
    directory: PathBuf,
    /// Keeps other workers out until this process ends.
    _lock: File,
}

impl Store {
    /// Makes or opens a directory, and lists its calls, oldest first. Other files are left alone.
    pub fn open(directory: &Path) -> Result<(Self, Vec<Call>), WorkerError> {
        let unusable = |error| WorkerError::State(directory.into(), error);
        fs::create_dir_all(directory).map_err(unusable)?;
        let lock = File::create(directory.join(LOCK)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => WorkerError::StateInUse(directory.into()),
            TryLockError::Error(error) => unusable(error),
        })?;
        let store = Self {
            directory: directory.into(),
            _lock: lock,
        };
        let calls = store.recover().map_err(unusable)?;
        // A directory that takes no new file should be known now, and not at the first call.
        store.check_room(0).map_err(unusable)?;
        Ok((store, calls))
    }

    /// Removes the files that a killed worker had not finished, and lists the calls.
    fn recover(&self) -> io::Result<Vec<Call>> {
        let mut calls = Vec::new();
        for entry in self.directory.read_dir()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_unfinished(&name) {
                fs::remove_file(entry.path())?;
            } else if let Some(call) = parse_file_name(&name) {
                calls.push((entry.metadata()?.modified()?, call));
            }
        }
        calls.sort_by_key(|&(written, _)| written);
        Ok(calls.into_iter().map(|(_, call)| call).collect())
    }

    pub fn write_input(&self, call: &Call, params: &[u8]) -> io::Result<()> {
        self.write(call, INPUT, params)
    }

    /// A full disk often still takes an empty file.
    pub fn write_name(&self, call: &Call) -> io::Result<()> {
        File::create_new(self.path(call))?;
        File::open(&self.directory)?.sync_all()
    }

    /// Fails unless a call of this size could be stored now. Only writing finds every kind of quota.
    pub fn check_room(&self, bytes: usize) -> io::Result<()> {
        let mut file = tempfile::tempfile_in(&self.directory)?;
        io::copy(&mut io::repeat(1).take(bytes as u64), &mut file)?;
        file.sync_all()
    }

    pub fn write_result(&self, call: &Call, outcome: &Outcome) -> io::Result<()> {
        match outcome {
            Ok(proof) => self.write(call, PROOF, proof),
            Err(reason) => self.write(call, FAILURE, reason.as_bytes()),
        }
    }

    fn write(&self, call: &Call, content: u8, body: &[u8]) -> io::Result<()> {
        let checked_header = [&VERSION.to_le_bytes()[..], &[content]].concat();
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(&checked_header);
        checksum.update(body);
        let checksum = checksum.finalize().to_le_bytes();

        let mut file = AtomicWriteFile::options()
            .preserve_mode(false)
            .mode(0o600)
            .open(self.path(call))?;
        file.write_all(&[&MAGIC[..], &checksum, &checked_header].concat())?;
        file.write_all(body)?;
        file.commit()
    }

    pub fn read(&self, call: &Call) -> Result<Record, ReadError> {
        match fs::read(self.path(call)) {
            Ok(bytes) => decode(bytes),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(ReadError::Removed),
            Err(error) => Err(ReadError::Unreadable(error)),
        }
    }

    pub fn remove(&self, call: &Call) -> io::Result<()> {
        match fs::remove_file(self.path(call)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn path(&self, call: &Call) -> PathBuf {
        self.directory.join(file_name(call))
    }
}

pub(super) fn decode(mut bytes: Vec<u8>) -> Result<Record, ReadError> {
    let rest = bytes.strip_prefix(MAGIC).ok_or(ReadError::Damaged)?;
    let (checksum, checked) = rest.split_first_chunk().ok_or(ReadError::Damaged)?;
    let (version, rest) = checked.split_first_chunk().ok_or(ReadError::Damaged)?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return Err(ReadError::Damaged);
    }
    let version = u32::from_le_bytes(*version);
    if version != VERSION {
        return Err(ReadError::Version(version));
    }
    let content = *rest.first().ok_or(ReadError::Damaged)?;
    bytes.drain(..HEADER_BYTES);
    match content {
        INPUT => Ok(Record::Input(bytes)),
        PROOF => Ok(Record::Result(Ok(bytes))),
        FAILURE => Ok(Record::Result(Err(String::from_utf8_lossy(&bytes).into()))),
        _ => Err(ReadError::Damaged),
    }
}

fn file_name(call: &Call) -> String {
    let CallId { sector, uuid } = call.id;
    let SectorId { miner, number } = sector;
    format!("{}-{miner}-{number}-{uuid}{EXTENSION}", call.task.method())
}

/// While a call's file is written, it is named `.NAME.RANDOM`.
fn is_unfinished(name: &str) -> bool {
    let parts = name
        .strip_prefix('.')
        .and_then(|rest| rest.rsplit_once('.'));
    parts.is_some_and(|(name, _)| parse_file_name(name).is_some())
}

fn parse_file_name(name: &str) -> Option<Call> {
    let mut parts = name.strip_suffix(EXTENSION)?.splitn(4, '-');
    let task = Task::from_method(parts.next()?)?;
    let sector = SectorId {
        miner: parts.next()?.parse().ok()?,
        number: parts.next()?.parse().ok()?,
    };
    let uuid = parts.next()?.parse().ok()?;
    let id = CallId { sector, uuid };
    Some(Call { task, id }).filter(|call| file_name(call) == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAME: &str = "SealCommit2-1234-56-3f2b8c1e-5d47-4a90-b6e3-0c9d71a2f458.call";
    /// Files of version 1, which every later release must read. Their checksums are zlib's.
    const INPUT_FILE: &[u8] = b"CUZKCALL\x5d\x34\xe6\x1a\x01\0\0\0\0[1]";
    const PROOF_FILE: &[u8] = b"CUZKCALL\x08\xa0\x43\x7b\x01\0\0\0\x01\x07\x08";
    const FAILURE_FILE: &[u8] = b"CUZKCALL\x95\xf7\xeb\x7e\x01\0\0\0\x02bad";

    #[test]
    fn version_1_is_written_and_read_as_released() {
        let directory = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(directory.path()).unwrap();
        let call = parse_file_name(NAME).unwrap();
        let file = || fs::read(directory.path().join(NAME)).unwrap();

        store.write_input(&call, b"[1]").unwrap();
        assert_eq!(file(), INPUT_FILE);
        assert_eq!(store.read(&call).unwrap(), Record::Input(b"[1]".into()));
        for (outcome, bytes) in [
            (Ok(vec![7, 8]), PROOF_FILE),
            (Err("bad".into()), FAILURE_FILE),
        ] {
            store.write_result(&call, &outcome).unwrap();
            assert_eq!(file(), bytes);
            assert_eq!(store.read(&call).unwrap(), Record::Result(outcome));
        }
        store.remove(&call).unwrap();
        assert!(matches!(store.read(&call), Err(ReadError::Removed)));
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_damage() {
        let is_damaged = |bytes| matches!(decode(bytes), Err(ReadError::Damaged));
        for position in 0..INPUT_FILE.len() {
            assert!(is_damaged(INPUT_FILE[..position].into()));
            for bit in 0..8 {
                let mut bytes = INPUT_FILE.to_vec();
                bytes[position] ^= 1 << bit;
                assert!(is_damaged(bytes));
            }
        }
    }

    #[test]
    fn a_later_version_is_not_taken_for_damage() {
        let file = b"CUZKCALL\x97\x17\x4d\x8b\x02\0\0\0";
        assert!(matches!(decode(file.into()), Err(ReadError::Version(2))));
    }

    #[test]
    fn opening_removes_only_partial_files() {
        let directory = tempfile::tempdir().unwrap();
        let path = |name| directory.path().join(name);
        for name in [NAME, "notes.call", ".notes.call.swp"] {
            fs::write(path(name), "").unwrap();
        }
        // A killed worker runs no destructor.
        std::mem::forget(AtomicWriteFile::open(path(NAME)).unwrap());
        let (_store, calls) = Store::open(directory.path()).unwrap();
        assert_eq!(calls.iter().map(file_name).collect::<Vec<_>>(), [NAME]);
        let names = directory.path().read_dir().unwrap();
        let mut names: Vec<_> = names.map(|entry| entry.unwrap().file_name()).collect();
        names.sort();
        assert_eq!(names, [LOCK, ".notes.call.swp", NAME, "notes.call"]);
    }
}
