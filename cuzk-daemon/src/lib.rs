//! What the `cuzk` program shares with its tests and benchmarks.

#![forbid(unsafe_code)]

pub mod limits;
pub mod preload;
pub mod timeline;
pub mod warnings;
