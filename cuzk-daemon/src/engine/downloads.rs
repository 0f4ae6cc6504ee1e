//! Whether Curio or Lotus is downloading keys. Both write straight into a key's file, which looks damaged
//! until they are done.

use std::fs::File;
use std::path::Path;

use rustix::process::{fcntl_getlk, Flock, FlockType};

/// Both hold a POSIX lock on this file of the key directory while they fetch.
const LOCK_FILE: &str = "fetch.lock";

/// The sign that `key` is being downloaded, if there is one.
pub fn sign_of_download(key: &Path) -> Option<String> {
    // Curio has aria2 download if that is installed, and aria2 removes this file when it is done.
    let control_file = key.with_added_extension("aria2");
    if key.exists() && control_file.exists() {
        return Some("an .aria2 file lies beside it".into());
    }
    let lock = key.with_file_name(LOCK_FILE);
    let lock = lock.is_file().then(|| File::open(lock))?.ok()?;
    let holder = fcntl_getlk(&lock, &Flock::from(FlockType::WriteLock));
    holder
        .ok()?
        .map(|_| format!("another program holds {LOCK_FILE}"))
}
