//! What the daemon and the adapters need alike, as programs that run unattended.

pub mod descriptors;
pub mod log;
pub mod signals;
