//! Proving keys in bellperson's file format.

mod file;
mod layout;
mod new_file;
mod setup;
mod source;
mod stamp;

#[cfg(feature = "filecoin")]
pub(crate) use file::check_verifying_file;
pub(crate) use file::{with_progress, FileReader, KeyFile};
pub(crate) use new_file::NewFile;
pub(crate) use setup::{generate, Trapdoor};
pub use source::Key;
pub(crate) use stamp::FileStamp;
