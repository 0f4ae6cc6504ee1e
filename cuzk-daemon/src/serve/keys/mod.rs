//! Keeps keys ready for jobs: watches their files, preloads and derives them, and tries those that failed.

pub mod circuit_failures;
pub mod derivation_table;
pub mod derivations;
pub mod key_files;
pub mod listing;
pub mod preloads;
