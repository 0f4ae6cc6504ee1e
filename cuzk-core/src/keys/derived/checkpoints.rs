//! The work directory of a derivation, from which another process can resume it.
//!
//! A checkpoint is the header of the key that is being derived, the checkpoint's name, and one
//! section of points. The header ties it to the format, the circuit, the stock key and the reference.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use blstrs::G1Affine;
use cuzk_gpu::{identities, JobToken};
use rayon::prelude::*;

use super::header::Header;
use super::section::{encode_points, Section, POINT_BYTES};
use crate::keys::{FileReader, NewFile};
use crate::{Error, KeyProblem};

const LOCK: &str = "lock";
const EXTENSION: &str = "checkpoint";

/// A vector that is kept on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Checkpoint {
    /// The points G.
    G,
    /// The points L′, as far as this many of the three matrices have been added to them.
    L(usize),
}

impl Checkpoint {
    fn name(self) -> String {
        match self {
            Self::G => "g".into(),
            Self::L(matrices) => format!("l-{matrices}"),
        }
    }
}

/// Creates or reopens the work directory beside `output`, and locks it until the file is dropped.
pub(crate) fn lock_work_directory(output: &Path) -> Result<(PathBuf, File), Error> {
    let path = output.with_added_extension("work");
    let failure = |cause| write_error(&path, cause);
    fs::create_dir_all(&path).map_err(failure)?;
    let lock = File::create(path.join(LOCK)).map_err(failure)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => KeyProblem::BeingDerived.of(output),
        TryLockError::Error(cause) => failure(cause),
    })?;
    Ok((path, lock))
}

pub(super) struct WorkDirectory<'a> {
    path: PathBuf,
    header: &'a Header,
    token: &'a JobToken,
    /// The system releases the lock when the process ends, however it ends.
    _lock: File,
}

impl<'a> WorkDirectory<'a> {
    /// Creates or reopens the directory beside `output`, and keeps other derivations out of it.
    pub fn open(output: &Path, header: &'a Header, token: &'a JobToken) -> Result<Self, Error> {
        let (path, lock) = lock_work_directory(output)?;
        let directory = Self {
            path,
            header,
            token,
            _lock: lock,
        };
        directory.remove_all(NewFile::PARTIAL_EXTENSION)?;
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn path_of(&self, checkpoint: Checkpoint) -> PathBuf {
        self.path.join(checkpoint.name()).with_extension(EXTENSION)
    }

    /// What precedes a checkpoint's points, and where those are.
    fn layout(&self, checkpoint: Checkpoint) -> (Vec<u8>, Section) {
        let preamble = [self.header.encode(), checkpoint.name().into_bytes()].concat();
        let (name, points) = match checkpoint {
            Checkpoint::G => ("G", self.header.domain_size),
            Checkpoint::L(_) => ("L'", self.header.columns),
        };
        let section = Section {
            name,
            offset: preamble.len() as u64,
            points: points as usize,
            header_checksum: self.header.checksum(),
        };
        (preamble, section)
    }

    /// Fails unless the disk has room for G, for one L′ and for a file of `output_bytes` beside
    /// them. The checkpoints that exist count as room, since they are either used or removed.
    pub fn check_space(&self, output_bytes: u64) -> Result<(), Error> {
        let failure = |cause| write_error(&self.path, cause);
        let checkpoint_bytes = [Checkpoint::G, Checkpoint::L(1)].map(|c| self.layout(c).1.end());
        let mut needed = output_bytes + checkpoint_bytes.iter().sum::<u64>();
        for file in self.files_with(EXTENSION).map_err(failure)? {
            needed = needed.saturating_sub(file.metadata().map_err(failure)?.len());
        }
        let disk = rustix::fs::statvfs(&self.path).map_err(|errno| failure(errno.into()))?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        // A file system that has no blocks at all does not count them.
        if disk.f_blocks == 0 || free >= needed {
            return Ok(());
        }
        let path = self.path.clone();
        Err(Error::DiskFull { path, needed, free })
    }

    pub fn store(&self, checkpoint: Checkpoint, points: &[G1Affine]) -> Result<(), Error> {
        let (preamble, section) = self.layout(checkpoint);
        let file = NewFile::create(&self.path_of(checkpoint))?;
        file.write_at(0, &preamble)?;
        self.token.compute(|| {
            section.write(&file, |range| {
                self.token.check()?;
                Ok(encode_points(&points[range]))
            })
        })?;
        file.finish()
    }

    /// A checkpoint's points. One that is damaged, or is of another derivation, is removed.
    pub fn load(&self, checkpoint: Checkpoint) -> Result<Option<Vec<G1Affine>>, Error> {
        match self.token.compute(|| self.read(checkpoint)) {
            Ok(points) => Ok(Some(points)),
            Err(Error::Key {
                problem: KeyProblem::Missing,
                ..
            }) => Ok(None),
            Err(error @ Error::Key { .. }) => {
                tracing::warn!("repeating a step of the derivation: {error}");
                self.discard(checkpoint).map(|()| None)
            }
            Err(other) => Err(other),
        }
    }

    fn read(&self, checkpoint: Checkpoint) -> Result<Vec<G1Affine>, Error> {
        const POINTS_PER_READ: usize = 1 << 12;
        let (preamble, section) = self.layout(checkpoint);
        let reader = FileReader::open(&self.path_of(checkpoint))?;
        let damaged = |what: &str| reader.fault(KeyProblem::Damaged(what.into()));
        if reader.bytes_at(0, section.offset)? != preamble {
            return Err(damaged("its header is not that of this derivation"));
        }
        reader.check_ends_at(section.end())?;
        let mut points = identities(section.points);
        let parts = points.par_chunks_mut(POINTS_PER_READ).enumerate();
        parts.try_for_each(|(part, points)| {
            self.token.check()?;
            let mut encoded = vec![[0; POINT_BYTES]; points.len()];
            section.read(&reader, part * POINTS_PER_READ, encoded.as_flattened_mut())?;
            for (point, bytes) in points.iter_mut().zip(&encoded) {
                let decoded = Option::from(G1Affine::from_uncompressed_unchecked(bytes));
                *point = decoded.ok_or_else(|| damaged("a point is not on the curve"))?;
            }
            Ok::<_, Error>(())
        })?;
        Ok(points)
    }

    /// Removes a checkpoint, if it exists.
    pub fn discard(&self, checkpoint: Checkpoint) -> Result<(), Error> {
        let path = self.path_of(checkpoint);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(write_error(&path, cause)),
            _ => Ok(()),
        }
    }

    /// Removes the checkpoints, and the directory unless somebody else has put files into it.
    pub fn remove(self) -> Result<(), Error> {
        self.remove_all(EXTENSION)?;
        let lock = self.path.join(LOCK);
        fs::remove_file(&lock).map_err(|cause| write_error(&lock, cause))?;
        // NFS keeps a file in the directory for as long as it is open.
        drop(self._lock);
        match fs::remove_dir(&self.path) {
            Err(cause) if cause.kind() != io::ErrorKind::DirectoryNotEmpty => {
                Err(write_error(&self.path, cause))
            }
            _ => Ok(()),
        }
    }

    fn files_with(&self, extension: &str) -> io::Result<Vec<PathBuf>> {
        let paths = fs::read_dir(&self.path)?.map(|entry| Ok(entry?.path()));
        let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|found| found == extension));
        Ok(paths)
    }

    fn remove_all(&self, extension: &str) -> Result<(), Error> {
        let files = self.files_with(extension);
        let removed = files.and_then(|files| files.iter().try_for_each(fs::remove_file));
        removed.map_err(|cause| write_error(&self.path, cause))
    }
}

fn write_error(path: &Path, cause: io::Error) -> Error {
    let path = path.into();
    Error::Write { path, cause }
}
