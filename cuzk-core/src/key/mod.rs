//! Proving keys in bellperson's file format.

mod file;
mod layout;
mod new_file;
mod setup;

#[cfg(feature = "filecoin")]
pub(crate) use file::check_verifying_file;
pub(crate) use file::{FileReader, KeyFile};
pub(crate) use new_file::NewFile;
pub(crate) use setup::{generate, Trapdoor};
