//! Runs the stock Filecoin verifier so that nothing but the proof decides its verdict.

use std::fs::{self, File};
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use cuzk_core::filecoin::ParamsDir;
use cuzk_filecoin::Claim;
use tempfile::TempDir;

use crate::failure::Failure;

const KEY_DIRECTORY_VARIABLE: &str = "FIL_PROOFS_PARAMETER_CACHE";

/// Removes the stock crates' settings for sealing from the environment. Those crates read all of them
/// at once, and panic at one that they cannot parse. Call it before any other thread exists.
pub fn ignore_sealing_settings() {
    for (name, _) in std::env::vars_os() {
        let is_stock = (name.to_string_lossy().to_uppercase()).starts_with("FIL_PROOFS_");
        if is_stock && name != KEY_DIRECTORY_VARIABLE {
            std::env::remove_var(name);
        }
    }
}

/// Why the verifier rejects the proof, or `None` if it accepts it. An error is no verdict.
///
/// This changes the process's environment and its working directory, so it is a command's last step.
pub fn rejection(
    claim: &Claim,
    proof: &[u8],
    params: &ParamsDir,
) -> Result<Option<String>, Failure> {
    let no_verdict = |cause: &dyn std::fmt::Display| {
        Failure::Other(format!(
            "the stock verifier cannot run, which says nothing about the proof: {cause}"
        ))
    };
    let mut files = vec![params.verifying_key(claim.circuit())];
    files.extend(
        claim
            .aggregation_transcript()
            .map(|_| params.aggregation_srs()),
    );
    let copies = copy_unless_lockable(&files).map_err(|error| no_verdict(&error))?;
    let directory = copies.as_ref().map_or(params.path(), TempDir::path);
    isolate(directory).map_err(|error| no_verdict(&error))?;

    // The stock crates panic on some malformed proofs.
    let previous_hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let catch = |work: &dyn Fn() -> Result<bool, String>| {
        panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err("it is malformed".into()))
    };
    let verdict = catch(&|| claim.verify_with_stock(proof).map_err(|e| e.to_string()));
    let is_well_formed = catch(&|| Ok(claim.is_well_formed(proof))) == Ok(true);
    panic::set_hook(previous_hook);
    match verdict {
        Ok(true) => Ok(None),
        Ok(false) => Ok(Some("it does not hold for this request and key".into())),
        Err(cause) if is_well_formed => Err(no_verdict(&cause)),
        Err(cause) => Ok(Some(cause)),
    }
}

/// The stock crates take an exclusive lock on a key that they have opened for reading. NFS refuses
/// that, and another program may hold the lock for minutes. They then get copies of their own.
fn copy_unless_lockable(files: &[PathBuf]) -> io::Result<Option<TempDir>> {
    let is_lockable = |path| File::open(path).is_ok_and(|file| file.try_lock().is_ok());
    if files.iter().all(is_lockable) {
        return Ok(None);
    }
    let copies = tempfile::Builder::new().prefix("cuzk-verify-").tempdir()?;
    for path in files {
        fs::copy(
            path,
            copies.path().join(path.file_name().unwrap_or_default()),
        )?;
    }
    Ok(Some(copies))
}

/// Leaves the stock crates no setting but their key directory, which they learn in no other way.
fn isolate(key_directory: &Path) -> io::Result<()> {
    let key_directory = std::path::absolute(key_directory)?;
    for (name, value) in std::env::vars_os() {
        if name.to_str().and(value.to_str()).is_none() {
            std::env::remove_var(name);
        }
    }
    // They would also read a rust-fil-proofs.config.toml in the working directory.
    std::env::set_current_dir(&key_directory)?;
    std::env::set_var(KEY_DIRECTORY_VARIABLE, ".");
    Ok(())
}
