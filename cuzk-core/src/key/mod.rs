//! Proving keys in bellperson's file format.

mod file;
mod layout;
mod new_file;
mod setup;

pub(crate) use file::KeyFile;
#[cfg(feature = "filecoin")]
pub(crate) use file::{check_verifying_file, Reader};
pub(crate) use new_file::NewFile;
pub(crate) use setup::generate;
