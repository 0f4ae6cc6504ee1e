//! What the `cuzk` program shares with its tests and benchmarks: the wire protocol, a client for
//! it, and the formats in which the daemon reports.

#![forbid(unsafe_code)]

pub mod address;
pub mod client;
pub mod limits;
pub mod preload;
pub mod snapshot;
pub mod timeline;
pub mod warnings;
pub mod wire;
