//! Watches the key directory: says which keys are missing, and keeps cleaners away from the others.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use cuzk_client::snapshot::KeyFiles;
use cuzk_core::filecoin::CircuitId;

use super::listing::{list, Listing};
use crate::engine::key_directory::USUAL_SECTOR_SIZE;
use crate::serve::daemon::Daemon;

const INTERVAL: Duration = Duration::from_secs(2);

/// Says which circuits have no key files, at the start and whenever that changes.
pub async fn watch(daemon: &Daemon) {
    let mut sizes = BTreeSet::new();
    let mut _locks = Vec::new();
    loop {
        let settings = daemon.settings();
        let (keys, derived) = (settings.params_dir(), settings.derived_dir());
        let path = keys.path().to_string_lossy().into_owned();
        // The directory may be on a network, so it is not read on a thread that serves calls.
        let look = move || ([keys.path(), &derived].map(lock_shared), list(&keys));
        let (locks, listing) = tokio::task::spawn_blocking(look).await.unwrap_or_default();
        _locks = locks.into();
        let named = listing.keys().chain(settings.preload.iter().flatten());
        sizes.extend(named.map(|circuit| circuit.sector_size()));

        let files = key_files(&sizes, &listing);
        let missing = files.iter().filter(|files| files.missing);
        let missing: Vec<&str> = missing.map(|files| &*files.circuit).collect();
        if *daemon.key_files.lock() != files && !missing.is_empty() {
            tracing::warn!(
                keys = path,
                "cannot prove {}: the key files are missing; `cuzk params fetch {}` gets them",
                missing.join(", "),
                missing.join(" ")
            );
        }
        *daemon.key_files.lock() = files;
        daemon.listing.send_replace(Some(listing));
        tokio::time::sleep(INTERVAL).await;
    }
}

/// systemd-tmpfiles removes files that have not been read for 30 days from `/var/tmp`, and a loaded
/// key is not read. It leaves a directory alone while anyone holds a lock on it. The lock is taken anew
/// each time, because the directory may have been created or replaced since.
fn lock_shared(directory: &Path) -> Option<File> {
    let directory = directory.is_dir().then(|| File::open(directory))?.ok()?;
    directory.try_lock_shared().ok().map(|()| directory)
}

/// All four circuits of each sector size that is in use.
fn key_files(sizes: &BTreeSet<u64>, listing: &Listing) -> Vec<KeyFiles> {
    let is_in_use = |circuit: &CircuitId| match sizes.is_empty() {
        true => circuit.sector_size() == USUAL_SECTOR_SIZE,
        false => sizes.contains(&circuit.sector_size()),
    };
    let files = |circuit: CircuitId| KeyFiles {
        circuit: circuit.to_string(),
        missing: !listing.contains_key(&circuit),
        ..KeyFiles::default()
    };
    CircuitId::all().filter(is_in_use).map(files).collect()
}
