//! The `cuzk` program: its commands and its daemon. The public items are those that its tests and the
//! benchmarks share with it.

#![forbid(unsafe_code)]

mod adapters;
mod arguments;
mod doctor;
mod failure;
mod files;
mod key_directory;
pub mod limits;
mod params;
pub mod preload;
mod program;
mod progress;
mod proofs;
mod remote;
mod report;
mod serve;
mod service;
mod settings;
mod stock_verifier;
pub mod timeline;
mod values;
pub mod warnings;

pub use self::program::main;
#[cfg(fuzzing)]
pub use self::serve::fuzzing;
