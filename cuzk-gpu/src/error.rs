use bytesize::ByteSize;
use cuzk_ffi::CudaError;
use cuzk_synth::SynthError;

use crate::Query;

/// Why a device could not do its work.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DeviceError {
    /// The text names no device.
    #[error(
        "{0:?} is not a device; write auto, cpu, cuda, cuda:N, or a PCI address like 0000:3B:00.0"
    )]
    UnknownDevice(String),
    /// No visible GPU has the PCI address that was asked for.
    #[error("no GPU is at {address}; those that CUDA sees are at [{}]", visible.join(", "))]
    NoGpuAt {
        /// That address.
        address: String,
        /// The addresses of the visible GPUs, in the order of their ordinals.
        visible: Vec<String>,
    },
    /// The GPU that was asked for is absent or cannot be used.
    #[error("cannot use cuda:{ordinal}: {reason}")]
    Unavailable {
        /// The GPU's CUDA ordinal.
        ordinal: u32,
        /// What is in the way.
        reason: GpuProblem,
    },
    /// Something does not fit in a memory budget.
    #[error(
        "{} of {memory} are needed, but {} of {} are free",
        ByteSize(*.needed as u64), ByteSize(*.free as u64), ByteSize(*.total as u64)
    )]
    OutOfMemory {
        /// The budget's name.
        memory: &'static str,
        /// The bytes needed.
        needed: usize,
        /// The bytes free.
        free: usize,
        /// The bytes that could ever be free.
        total: usize,
    },
    /// The job was cancelled.
    #[error("the job was cancelled")]
    Cancelled,
    /// The work has not started, because a more urgent job waits for the memory that it holds.
    #[error("the work gave way to a more urgent job")]
    Preempted,
    /// A key holds something that is not a point.
    #[error("point {index} of its {query} section is not on the curve")]
    BadPoint {
        /// The section.
        query: Query,
        /// The point's position in it.
        index: usize,
    },
    /// A key could not be read.
    #[error(transparent)]
    Read(#[from] std::io::Error),
    /// A multiplication has not as many bases as scalars.
    #[error("there are {bases} bases but {scalars} scalars")]
    LengthMismatch {
        /// The number of bases.
        bases: usize,
        /// The number of scalars.
        scalars: usize,
    },
    /// A transform has a size that there is no root of unity for.
    #[error("a transform's size must be a power of two up to 2^31, not {0}")]
    TransformSize(usize),
    /// A tile's points do not fill its rows evenly.
    #[error("{points} points do not make {rows} rows of equal length")]
    TileShape {
        /// The number of points.
        points: usize,
        /// The number of rows.
        rows: usize,
    },
    /// The witness is not one of the key's circuit.
    #[error(transparent)]
    Witness(#[from] SynthError),
    /// The GPU or its driver failed.
    #[error(transparent)]
    Cuda(#[from] CudaError),
}

/// Why a GPU cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GpuProblem {
    /// The program has no kernels at all.
    #[error("this program was built without the `cuda` feature")]
    NotBuilt,
    /// The driver is absent, too old or failing. The text is CUDA's.
    #[error("{0}")]
    Driver(String),
    /// The driver's library does not fit its kernel module: CUDA's errors 803 and 804.
    #[error("{0}")]
    DriverMismatch(String),
    /// No GPU has that ordinal.
    #[error("there are {count} devices")]
    Absent {
        /// The number of GPUs that are visible.
        count: u32,
    },
    /// The kernels were not compiled for this GPU.
    #[error("this build has no code for {description}")]
    NoCode {
        /// The GPU, its driver and the architectures of the build.
        description: String,
        /// The GPU's architecture, like 86 for sm_86.
        architecture: u32,
    },
    /// Too little of its memory is free or allowed even to open it.
    #[error("{0}")]
    TooLittleMemory(String),
}

pub(crate) fn check_lengths(bases: usize, scalars: usize) -> Result<(), DeviceError> {
    match bases == scalars {
        true => Ok(()),
        false => Err(DeviceError::LengthMismatch { bases, scalars }),
    }
}

/// The logarithm of a transform's size.
pub(crate) fn log_size(size: usize) -> Result<u32, DeviceError> {
    match size.is_power_of_two() && size <= 1 << 31 {
        true => Ok(size.ilog2()),
        false => Err(DeviceError::TransformSize(size)),
    }
}
