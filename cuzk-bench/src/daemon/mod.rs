//! The benchmarks that run the daemon and its adapters as processes of their own.

pub mod adapters;
pub mod admission;
pub mod faulty;
mod lotus;
mod process;
pub mod provider;
pub mod soak;
mod stand_ins;
