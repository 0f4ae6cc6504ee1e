//! The `cuzk` program: its commands and its daemon. The public items are those that its tests and the
//! benchmarks share with it.

#![forbid(unsafe_code)]

mod cli;
mod compression;
mod config;
pub mod engine;
mod failure;
mod files;
mod serve;
mod service;
mod version;

pub use crate::cli::program::main;
#[cfg(fuzzing)]
pub use crate::serve::fuzzing;
