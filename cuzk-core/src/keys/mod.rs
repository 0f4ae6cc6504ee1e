//! Proving keys: their files, and the manager that keeps them where the machine's plan says.
//!
//! `file` reads bellperson's format and `derived` our own. A `proving_key` is one form of a key with
//! its open files, and `watch` finds out which files there are now. A `circuit` has a current key, its
//! `usage`, and a `slot` for each device. The `manager` alone changes those: it has `planning` make a
//! plan for all keys, and brings each slot and arena to what that says. Jobs reach it through `access`.

mod access;
mod circuit;
pub(crate) mod derived;
#[cfg(feature = "filecoin")]
pub(crate) mod digest;
mod file;
mod layout;
mod manager;
mod new_file;
#[cfg(feature = "filecoin")]
pub(crate) mod params_dir;
mod planning;
mod proving_key;
mod setup;
mod slot;
mod source;
mod stamp;
mod state;
mod timing;
mod usage;
mod watch;

pub(crate) use access::{CircuitHandle, Interest, KeyManager, Loan};
#[cfg(feature = "filecoin")]
pub(crate) use file::check_verifying_file;
pub(crate) use file::{FileReader, KeyFile};
pub(crate) use new_file::NewFile;
pub(crate) use proving_key::ProvingKey;
pub(crate) use setup::{generate, Trapdoor};
pub(crate) use slot::LoadedCopy;
pub use source::Key;
#[cfg(feature = "filecoin")]
pub(crate) use {proving_key::plan_inputs, usage::first_demand, watch::KeyOrigin};
