//! Reads key files. Nothing here ever writes to one.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use bellperson::groth16::VerifyingKey;
use blstrs::Bls12;
use cuzk_gpu::{KeyShape, KeySource, Query};
use rustix::fs::{fadvise, Advice};

use super::layout::Layout;
use crate::api::config::Task;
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

    /// The bytes a second at which the file is read when the page cache does not hold it, which is so
    /// whenever memory is short. Several threads read a sample each, as they do for a proof.
    pub fn measure_speed(&self) -> Result<f64, Error> {
        const SAMPLES: u64 = 8;
        const SAMPLE_BYTES: u64 = 16 << 20;
        /// A key this small is never left in its file for long, so any speed will do.
        const SMALL_FILE_BYTES_PER_SECOND: f64 = 1e9;
        if self.length < 4 * SAMPLES * SAMPLE_BYTES {
            return Ok(SMALL_FILE_BYTES_PER_SECOND);
        }
        let read_sample = |sample: u64| {
            let offset = sample * (self.length / SAMPLES / SAMPLE_BYTES) * SAMPLE_BYTES;
            // A file system that ignores the advice has no slower speed to show.
            let _ = fadvise(
                &self.file,
                offset,
                SAMPLE_BYTES.try_into().ok(),
                Advice::DontNeed,
            );
            let mut piece = vec![0; 1 << 22];
            let mut offsets = (offset..offset + SAMPLE_BYTES).step_by(piece.len());
            offsets.try_for_each(|offset| self.read_at(offset, &mut piece))
        };
        let start = Instant::now();
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..SAMPLES)
                .map(|i| scope.spawn(move || read_sample(i)))
                .collect();
            let mut outcomes = threads.into_iter().map(|thread| thread.join());
            outcomes.try_for_each(|outcome| {
                outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        Ok((SAMPLES * SAMPLE_BYTES) as f64 / start.elapsed().as_secs_f64())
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
        Self::new(FileReader::open(path)?)
    }

    pub fn new(reader: FileReader) -> Result<Self, Error> {
        let key = Self::with_any_tail(reader)?;
        key.check_tail()?;
        Ok(key)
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

    /// The size of a query's points.
    #[cfg(feature = "filecoin")]
    pub fn query_bytes(&self, query: Query) -> u64 {
        self.layout.query_bytes(query)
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
