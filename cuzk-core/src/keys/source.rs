//! Where a caller's key comes from: a file, or memory.

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use bellperson::groth16::Parameters;
use blstrs::Bls12;
use rustix::fs::{memfd_create, MemfdFlags};

use super::{FileReader, KeyFile};
use crate::{Error, KeyProblem};

/// What errors and [`Status`](crate::Status) call a key that has no file.
const IN_MEMORY: &str = "the key in memory";

/// A proving key for [`Engine::register_key`](crate::Engine::register_key) or
/// [`Engine::register_blocking`](crate::Engine::register_blocking).
///
/// It is made from a file's path, from bellperson's [`Parameters`], or from the bytes that
/// [`Parameters::write`] writes. The last two are copied, so that the key can be loaded again after an
/// eviction. That copy is as large as the key's file, and is not part of the host's budget.
pub struct Key(Source);

enum Source {
    File(PathBuf),
    Memory(io::Result<File>),
}

impl Key {
    fn in_memory(write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> Self {
        let copy = || {
            let file = memfd_create("cuzk-key", MemfdFlags::CLOEXEC)?;
            let mut writer = BufWriter::with_capacity(1 << 20, File::from(file));
            write(&mut writer)?;
            Ok(writer.into_inner()?)
        };
        Self(Source::Memory(copy()))
    }

    pub(crate) fn open(self) -> Result<KeyFile, Error> {
        let reader = match self.0 {
            Source::File(path) => FileReader::open(&path)?,
            Source::Memory(file) => {
                let name = Path::new(IN_MEMORY);
                FileReader::new(file.map_err(|e| KeyProblem::from(e).of(name))?, name)?
            }
        };
        KeyFile::new(reader)
    }
}

impl From<&Path> for Key {
    fn from(path: &Path) -> Self {
        Self(Source::File(path.into()))
    }
}

impl From<PathBuf> for Key {
    fn from(path: PathBuf) -> Self {
        Self(Source::File(path))
    }
}

impl From<&Parameters<Bls12>> for Key {
    fn from(parameters: &Parameters<Bls12>) -> Self {
        Self::in_memory(|writer| parameters.write(writer))
    }
}

impl From<&[u8]> for Key {
    fn from(bytes: &[u8]) -> Self {
        Self::in_memory(|writer| writer.write_all(bytes))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match &self.0 {
            Source::File(path) => path,
            Source::Memory(_) => Path::new(IN_MEMORY),
        };
        f.debug_tuple("Key").field(&name).finish()
    }
}
