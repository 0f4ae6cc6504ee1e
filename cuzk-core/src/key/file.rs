//! Reads key files. Nothing here ever writes to one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::{KeyShape, KeySource, Query};

use super::layout::Layout;
use super::Key;
use crate::config::Task;
use crate::{Config, DeviceError, Error, KeyProblem};

/// An open file that is not empty. Every error that it returns names the file.
pub(crate) struct FileReader {
    pub path: PathBuf,
    pub file: File,
    pub length: u64,
}

impl FileReader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || {
            // Asked first because opening a pipe would wait for its writer.
            match path.metadata()?.is_file() {
                true => File::open(path),
                false => Err(io::Error::other("not a regular file")),
            }
        };
        let file = open().map_err(|error| match (error.kind(), path.read_link()) {
            (io::ErrorKind::NotFound, Ok(target)) => KeyProblem::DanglingLink { target },
            _ => error.into(),
        });
        Self::new(file.map_err(|problem| problem.of(path))?, path)
    }

    /// `path` is what errors call the file.
    pub fn new(file: File, path: &Path) -> Result<Self, Error> {
        match file.metadata().map(|metadata| metadata.len()) {
            Ok(0) => Err(KeyProblem::Empty.of(path)),
            Ok(length) => Ok(Self {
                path: path.into(),
                file,
                length,
            }),
            Err(error) => Err(KeyProblem::from(error).of(path)),
        }
    }

    pub fn fault(&self, problem: impl Into<KeyProblem>) -> Error {
        problem.into().of(&self.path)
    }

    pub fn check_reaches(&self, needed: u64) -> Result<(), Error> {
        let found = self.length;
        match found >= needed {
            true => Ok(()),
            false => Err(self.fault(KeyProblem::Short { found, needed })),
        }
    }

    /// Checks that the content, which ends at `end`, is the whole file.
    pub fn check_ends_at(&self, end: u64) -> Result<(), Error> {
        self.check_reaches(end)?;
        match self.length - end {
            0 => Ok(()),
            extra => Err(self.fault(KeyProblem::Damaged(format!(
                "{extra} bytes follow its last point"
            )))),
        }
    }

    pub fn bytes_at(&self, offset: u64, length: u64) -> Result<Vec<u8>, Error> {
        self.check_reaches(offset + length)?;
        let mut bytes = vec![0; length as usize];
        self.read_at(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let read = self.file.read_exact_at(bytes, offset);
        read.map_err(|error| self.fault(error))
    }

    /// Reads a big-endian 32-bit count.
    pub fn count_at(&self, offset: u64) -> Result<usize, Error> {
        let bytes = self.bytes_at(offset, 4)?;
        Ok(bytes
            .iter()
            .fold(0, |high, &byte| high << 8 | usize::from(byte)))
    }
}

/// An open proving key, whose sections' counts have been checked against the file's length.
pub(crate) struct KeyFile {
    pub reader: FileReader,
    layout: Layout,
}

impl KeyFile {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Key::from(path).open()
    }

    /// Leaves [`Self::check_tail`] to the caller.
    pub fn with_any_tail(reader: FileReader) -> Result<Self, Error> {
        let layout = Layout::discover(|offset| reader.count_at(offset))?;
        reader.check_reaches(layout.file_bytes())?;
        Ok(Self { reader, layout })
    }

    /// Checks that the last point is followed by nothing, or by what a bellman ceremony leaves there:
    /// the circuit's hash, a count, and that many contributions. No prover reads those.
    pub fn check_tail(&self) -> Result<(), Error> {
        const HASH_BYTES: u64 = 64;
        const CONTRIBUTION_BYTES: u64 = 544;
        let end = self.layout.file_bytes();
        let first_contribution = end + HASH_BYTES + 4;
        if self.reader.length >= first_contribution {
            let count = self.reader.count_at(end + HASH_BYTES)? as u64;
            if self.reader.length == first_contribution + count * CONTRIBUTION_BYTES {
                return Ok(());
            }
        }
        self.reader.check_ends_at(end)
    }

    pub fn path(&self) -> &Path {
        &self.reader.path
    }

    pub fn check_counts(&self, shape: &KeyShape) -> Result<(), Error> {
        let ours = self.layout;
        let needs = Layout::of(shape);
        let queries = Query::ALL.map(|q| {
            (
                q.to_string(),
                ours.points[q as usize],
                needs.points[q as usize],
            )
        });
        let mut sections = [("input".into(), ours.inputs, needs.inputs)]
            .into_iter()
            .chain(queries);
        match sections.find(|(_, found, needed)| found != needed) {
            None => Ok(()),
            Some((section, found, needed)) => Err(self.reader.fault(KeyProblem::OtherCircuit {
                section,
                found,
                needed,
            })),
        }
    }

    /// What the `.vk` file of this key holds.
    pub fn verifying_bytes(&self) -> Result<Vec<u8>, Error> {
        self.reader.bytes_at(0, self.layout.verifying_bytes())
    }

    pub fn verifying_key(&self) -> Result<VerifyingKey<Bls12>, Error> {
        read_verifying_key(&self.reader, self.layout)
    }

    /// The source from which a device reads this key's points. Reading it advances a progress task.
    pub fn points(self: &Arc<Self>, config: &Config) -> Arc<dyn KeySource> {
        with_progress(self.clone(), config, self.layout.point_bytes())
    }

    /// Turns a device's error about a bad point or a failed read into one that names this file.
    pub fn blame(&self, error: DeviceError) -> Error {
        match error {
            DeviceError::BadPoint { .. } => {
                self.reader.fault(KeyProblem::Damaged(error.to_string()))
            }
            DeviceError::Read(error) => self.reader.fault(error),
            other => other.into(),
        }
    }
}

impl KeySource for KeyFile {
    fn read(&self, query: Query, first: usize, bytes: &mut [u8]) -> io::Result<()> {
        let offset = self.layout.point_offset(query, first);
        self.reader.file.read_exact_at(bytes, offset)
    }
}

fn read_verifying_key(reader: &FileReader, layout: Layout) -> Result<VerifyingKey<Bls12>, Error> {
    VerifyingKey::read(reader.bytes_at(0, layout.verifying_bytes())?.as_slice()).map_err(|_| {
        let problem = "a point of its verifying key is not in its group";
        reader.fault(KeyProblem::Damaged(problem.into()))
    })
}

/// Checks that a file starts with a verifying key, and returns where that ends.
#[cfg(feature = "filecoin")]
pub(crate) fn check_verifying_file(reader: &FileReader) -> Result<u64, Error> {
    let layout = Layout::of_verifying_key(|offset| reader.count_at(offset))?;
    read_verifying_key(reader, layout)?;
    Ok(layout.verifying_bytes())
}

/// A source whose reads are reported as the progress of loading a key of this many bytes.
pub(crate) fn with_progress(
    key: Arc<dyn KeySource>,
    config: &Config,
    bytes: u64,
) -> Arc<dyn KeySource> {
    let task = config.task("loading the key", bytes);
    Arc::new(Points { key, task })
}

struct Points {
    key: Arc<dyn KeySource>,
    task: Task,
}

impl KeySource for Points {
    fn read(&self, query: Query, first: usize, bytes: &mut [u8]) -> io::Result<()> {
        self.key.read(query, first, bytes)?;
        self.task.advance(bytes.len() as u64);
        Ok(())
    }
}
