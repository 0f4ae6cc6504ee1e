//! The daemon's configuration: `settings` come from their `file`, then from `flags` and the environment.

pub mod circuits;
pub mod file;
pub mod flags;
mod keys;
pub mod log_filter;
mod settings;
mod source;
#[cfg(test)]
mod tests;
mod values;

pub use self::settings::{Limits, Settings, Tls, MAX_WAITERS};
pub use self::source::{with_daemons_keys, Source};
pub use self::values::expanded_path;
