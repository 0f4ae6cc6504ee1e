//! What the benchmarks share: engines, keys, requests, clients and other processes.

pub mod card;
pub mod clients;
pub mod harness;
pub mod heap;
pub mod key_directory;
pub mod memory_holder;
pub mod programs;
pub mod progress;
pub mod target;
pub mod urgent;
