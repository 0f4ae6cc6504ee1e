//! Why the worker fails.

use std::io;
use std::path::PathBuf;

use super::miner::MinerError;

/// Why a worker cannot start, or has ended badly.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WorkerError {
    /// The listener does not tell its address.
    #[error("cannot listen: {0}")]
    Listen(io::Error),
    /// The state directory cannot be made, read or written.
    #[error("cannot keep calls in {0:?}: {1}")]
    State(PathBuf, io::Error),
    /// Another process holds the state directory's lock.
    #[error("another worker uses {0:?}; give each worker a directory of its own")]
    StateInUse(PathBuf),
    /// The miner will never take this worker.
    #[error("{}; {}", .0, .0.fix())]
    Miner(#[from] MinerError),
    /// It had to end with calls that are neither stored nor delivered.
    #[error(
        "{0} calls could be neither stored nor failed to the miner; make room in the state directory, \
         start the worker again, and end those that stay in `lotus-miner sealing jobs` with `sealing abort`"
    )]
    Unreported(usize),
}
