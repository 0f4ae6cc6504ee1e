//! What the commands, the daemon and the benchmarks all need around an engine.

mod downloads;
pub(crate) mod gpu_advice;
pub(crate) mod key_advice;
pub(crate) mod key_directory;
pub mod limits;
pub(crate) mod placement;
pub mod preload;
pub(crate) mod progress;
pub mod timeline;
pub mod warnings;
