//! Tells what the daemon does. `monitor` follows the engine's events and each request's outcome.

pub mod health;
pub mod history;
pub mod metrics;
pub mod monitor;
pub mod outcome_log;
pub mod snapshot;
