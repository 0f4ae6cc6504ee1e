//! What a program that uses the library sees.

mod background;
pub(crate) mod bases;
pub(crate) mod config;
pub(crate) mod constraint_name;
pub(crate) mod contention;
pub(crate) mod engine;
pub(crate) mod error;
pub(crate) mod job_status;
pub(crate) mod prover;
pub(crate) mod status;
pub(crate) mod timeline;
pub(crate) mod timings;
