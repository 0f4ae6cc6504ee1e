//! The real program, run as a user runs it.

mod fetch;
mod files;
mod keys;
mod program;
mod proofs;
mod shell;
