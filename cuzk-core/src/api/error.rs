//! The engine's errors.

use std::io;
use std::path::{Path, PathBuf};

use bellpepper_core::SynthesisError;
use cuzk_gpu::CudaErrorKind;

use crate::{DeviceError, GpuProblem, SynthError};

/// Why there is no proof. Each message is one line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A Filecoin request is malformed, or its vanilla proofs do not verify.
    #[cfg(feature = "filecoin")]
    #[error(transparent)]
    Request(#[from] cuzk_filecoin::RequestError),
    /// A circuit could not be synthesized, or is not the registered one.
    #[error(transparent)]
    Circuit(#[from] SynthError),
    /// The witness does not satisfy the circuit.
    #[error("the witness does not satisfy row {row} of the circuit")]
    Unsatisfied {
        /// The first failing constraint, counted from 0 in the order of `enforce`.
        /// [`constraint_name`](crate::constraint_name) finds its name.
        row: usize,
    },
    /// No key can be made, because a variable occurs in no constraint.
    #[error("auxiliary variable {index} occurs in no constraint")]
    Unconstrained {
        /// The variable, counted from 0 in the order of `alloc`.
        index: usize,
    },
    /// A key file cannot be used.
    #[error("{path:?}: {problem}")]
    Key {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: KeyProblem,
    },
    /// A file could not be written.
    #[error("cannot write {path:?}: {cause}")]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
    /// A disk has too little room for the files that would be written.
    #[error(
        "{path:?} needs {} MiB of disk space, but {} MiB are free",
        .needed.div_ceil(1 << 20), .free >> 20
    )]
    DiskFull {
        /// Where the files would be.
        path: PathBuf,
        /// The bytes needed.
        needed: u64,
        /// The bytes free.
        free: u64,
    },
    /// A key that has just been derived does not give the proofs of its stock key.
    #[error("{path:?} was not written, because the derived key disagrees with the stock key: the device or the host's memory is faulty, or the stock key is damaged")]
    WrongDerivation {
        /// The file that was to be written.
        path: PathBuf,
    },
    /// A derived key was asked for, but [`Config::derived_keys`](crate::Config::derived_keys) is not set.
    #[error("no directory for derived keys is configured")]
    NoDerivedDirectory,
    /// The witness satisfies the circuit, yet its proof did not verify in any of several attempts.
    #[error("the proof did not verify: {key:?} is damaged or for another circuit, or the device is faulty")]
    Rejected {
        /// The key that the proof was made with.
        key: PathBuf,
    },
    /// A device could not be opened or failed, or the work can never fit in memory.
    #[error(transparent)]
    Device(DeviceError),
    /// The work would fit, but other programs or keys have held the memory for as long as a job waits.
    #[error("other programs or keys hold the memory: {0}")]
    MemoryTaken(DeviceError),
    /// Every device has failed a known-answer test.
    #[error("every device is out of service")]
    NoDevice,
    /// As many jobs wait as this one's priority allows.
    #[error("the engine is busy: {limit} jobs wait or run")]
    QueueFull {
        /// The limit for this job's priority.
        limit: usize,
    },
    /// The engine is shutting down.
    #[error("the engine is shutting down")]
    ShuttingDown,
    /// A step panicked or its runtime shut down. Other proofs are not affected.
    #[error("the work was aborted: {0}")]
    Aborted(String),
}

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request, circuit, key or configuration is at fault. Trying again cannot help.
    BadInput,
    /// The engine takes no more work for now, or others hold what it needs. Try later, or elsewhere.
    Busy,
    /// A device failed. Try elsewhere.
    BrokenDevice,
    /// Anything else, such as an I/O error or a cancellation.
    Other,
}

impl Error {
    /// Classifies the error by what the caller can do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::QueueFull { .. }
            | Self::ShuttingDown
            | Self::MemoryTaken(_)
            | Self::Key {
                problem: KeyProblem::BeingDerived,
                ..
            } => ErrorKind::Busy,
            // What the budget allows is not free at present.
            Self::Device(DeviceError::OutOfMemory { needed, total, .. }) if needed <= total => {
                ErrorKind::Busy
            }
            Self::Device(DeviceError::Unavailable { reason, .. }) => match reason {
                GpuProblem::TooLittleMemory(_) => ErrorKind::Busy,
                GpuProblem::Driver(_) | GpuProblem::DriverMismatch(_) => ErrorKind::BrokenDevice,
                _ => ErrorKind::BadInput,
            },
            Self::Device(DeviceError::Cuda(error)) if error.kind() == CudaErrorKind::WrongCall => {
                ErrorKind::Other
            }
            Self::Rejected { .. }
            | Self::WrongDerivation { .. }
            | Self::NoDevice
            | Self::Device(DeviceError::Cuda(_)) => ErrorKind::BrokenDevice,
            Self::Write { .. }
            | Self::DiskFull { .. }
            | Self::Aborted(_)
            | Self::Key {
                problem: KeyProblem::Unreadable(_),
                ..
            }
            | Self::Circuit(SynthError::Synthesis(SynthesisError::IoError(_)))
            | Self::Device(
                DeviceError::Cancelled | DeviceError::Preempted | DeviceError::Read(_),
            ) => ErrorKind::Other,
            #[cfg(feature = "filecoin")]
            Self::Request(_) => ErrorKind::BadInput,
            Self::Circuit(_)
            | Self::Unsatisfied { .. }
            | Self::Unconstrained { .. }
            | Self::Key { .. }
            | Self::NoDerivedDirectory
            | Self::Device(_) => ErrorKind::BadInput,
        }
    }

    /// The same error for another of the jobs that have waited for one key.
    pub(crate) fn duplicate(&self) -> Self {
        let of_device = |error: &DeviceError| match *error {
            DeviceError::OutOfMemory {
                memory,
                needed,
                free,
                total,
            } => Some(DeviceError::OutOfMemory {
                memory,
                needed,
                free,
                total,
            }),
            DeviceError::Cuda(ref error) => Some(error.clone().into()),
            _ => None,
        };
        let same = match self {
            Self::Key { path, problem } => Some(problem.duplicate().of(path)),
            Self::Device(error) => of_device(error).map(Self::Device),
            Self::MemoryTaken(error) => of_device(error).map(Self::MemoryTaken),
            _ => None,
        };
        same.unwrap_or_else(|| Self::Aborted(self.to_string()))
    }
}

impl From<DeviceError> for Error {
    fn from(error: DeviceError) -> Self {
        match error {
            // A device is the first to see the witness beside its circuit, but is not at fault.
            DeviceError::Witness(error) => Self::Circuit(error),
            other => Self::Device(other),
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Aborted(error.to_string())
    }
}

/// What is wrong with a key file.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum KeyProblem {
    /// It does not exist.
    #[error("the file is missing")]
    Missing,
    /// The reference string for aggregation does not exist.
    #[error("the file is missing; it is the SnarkPack reference string (SRS) that non-interactive PoRep needs")]
    MissingSrs,
    /// It has no content.
    #[error("the file is empty")]
    Empty,
    /// It ends before its content does.
    #[error(
        "the file is cut short or is no key: it has {found} bytes, but needs at least {needed}"
    )]
    Short {
        /// The file's length.
        found: u64,
        /// The length that its counts imply, as far as they could be read.
        needed: u64,
    },
    /// Its content is not what the format allows.
    #[error("the file is damaged: {0}")]
    Damaged(String),
    /// It is a key, but for another circuit.
    #[error("the key is for another circuit: its {section} section has {found} points, but the circuit needs {needed}")]
    OtherCircuit {
        /// The first section that differs.
        section: String,
        /// The points that it has.
        found: usize,
        /// The points that the circuit needs.
        needed: usize,
    },
    /// A verifying key does not belong to the proving key beside it.
    #[error("the verifying key is not that of the .params file beside it")]
    Unpaired,
    /// Its digest is not the one in Filecoin's manifest.
    #[error("not the official file: its digest is {found}, not {official}")]
    Unofficial {
        /// The file's digest.
        found: String,
        /// The manifest's.
        official: String,
    },
    /// It should be a derived key, but is something else.
    #[error("the file is not a derived key")]
    NotDerived,
    /// It is in a version of its format that this program does not know.
    #[error("the file has format version {found}, but this cuzk reads version {supported}; upgrade cuzk, or derive the key again into another directory")]
    Version {
        /// The file's version.
        found: u32,
        /// The version that this program reads.
        supported: u32,
    },
    /// It was derived for another circuit, or for this one as another release compiled it.
    #[error("the key was derived for another circuit; move it away and derive it again")]
    StaleCircuit,
    /// It was derived from another stock key of the same circuit.
    #[error("the key was not derived from {stock:?}; if that is the right stock key, move this one away and derive it again")]
    OtherStockKey {
        /// The stock key that it was to be used with.
        stock: PathBuf,
    },
    /// It was to be derived, but another derivation is at work on it.
    #[error("the key is already being derived; wait for that to end")]
    BeingDerived,
    /// It was to be generated, but exists.
    #[error("the file exists, and keys are never overwritten")]
    Exists,
    /// The system refused to read it.
    #[error("cannot read the file: {0}")]
    Unreadable(io::Error),
    /// It is a symbolic link to nothing.
    #[error("it is a link to {target:?}, which does not exist")]
    DanglingLink {
        /// Where the link leads.
        target: PathBuf,
    },
    /// It has the circuit's counts, but has never given a proof that verifies.
    #[error("the key is most likely for another circuit with the same counts: the witness satisfies this circuit and the device passes its self-test, yet no proof with this key has verified")]
    Mismatched,
}

impl From<io::Error> for KeyProblem {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            _ => Self::Unreadable(error),
        }
    }
}

impl KeyProblem {
    /// Whether the file's content is wrong, so that it is of no use to anyone.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Empty | Self::Short { .. } | Self::Damaged(_))
    }

    /// It cannot be `Clone`, because `io::Error` is not.
    fn duplicate(&self) -> Self {
        match *self {
            Self::Missing => Self::Missing,
            Self::MissingSrs => Self::MissingSrs,
            Self::Empty => Self::Empty,
            Self::Short { found, needed } => Self::Short { found, needed },
            Self::Damaged(ref how) => Self::Damaged(how.clone()),
            Self::OtherCircuit {
                ref section,
                found,
                needed,
            } => Self::OtherCircuit {
                section: section.clone(),
                found,
                needed,
            },
            Self::Unpaired => Self::Unpaired,
            Self::Unofficial {
                ref found,
                ref official,
            } => Self::Unofficial {
                found: found.clone(),
                official: official.clone(),
            },
            Self::NotDerived => Self::NotDerived,
            Self::Version { found, supported } => Self::Version { found, supported },
            Self::StaleCircuit => Self::StaleCircuit,
            Self::OtherStockKey { ref stock } => Self::OtherStockKey {
                stock: stock.clone(),
            },
            Self::BeingDerived => Self::BeingDerived,
            Self::Exists => Self::Exists,
            Self::Unreadable(ref error) => {
                Self::Unreadable(io::Error::new(error.kind(), error.to_string()))
            }
            Self::DanglingLink { ref target } => Self::DanglingLink {
                target: target.clone(),
            },
            Self::Mismatched => Self::Mismatched,
        }
    }

    pub(crate) fn of(self, path: &Path) -> Error {
        Error::Key {
            path: path.into(),
            problem: self,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_io_error_or_passing_state_is_bad_input() {
        let io = || io::Error::from_raw_os_error(5);
        let key = |problem: KeyProblem| problem.of("key".as_ref());
        let gpu = |reason| DeviceError::Unavailable { ordinal: 0, reason }.into();
        let memory = |needed| {
            DeviceError::OutOfMemory {
                memory: "memory",
                needed,
                free: 1,
                total: 10,
            }
            .into()
        };
        for (error, kind) in [
            (key(io().into()), ErrorKind::Other),
            (DeviceError::Read(io()).into(), ErrorKind::Other),
            (
                SynthError::from(SynthesisError::IoError(io())).into(),
                ErrorKind::Other,
            ),
            (key(KeyProblem::BeingDerived), ErrorKind::Busy),
            (
                gpu(GpuProblem::TooLittleMemory(String::new())),
                ErrorKind::Busy,
            ),
            (
                gpu(GpuProblem::Driver(String::new())),
                ErrorKind::BrokenDevice,
            ),
            (
                gpu(GpuProblem::DriverMismatch(String::new())),
                ErrorKind::BrokenDevice,
            ),
            (memory(10), ErrorKind::Busy),
            (memory(11), ErrorKind::BadInput),
            (gpu(GpuProblem::Absent { count: 0 }), ErrorKind::BadInput),
            (key(KeyProblem::Missing), ErrorKind::BadInput),
        ] {
            assert_eq!(error.kind(), kind, "{error}");
        }
    }
}
