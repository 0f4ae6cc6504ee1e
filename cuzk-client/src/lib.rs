//! The daemon's wire protocol, the documents in which it reports, and a client for both. The daemon,
//! its commands, the adapters and the benchmarks share them.

#![forbid(unsafe_code)]

pub mod address;
pub mod at_fault;
pub mod client;
pub mod history;
pub mod snapshot;
pub mod wire;
