//! Watches the key directory: says which keys are missing, and keeps cleaners away from the others.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::time::Duration;

use cuzk_client::snapshot::KeyFiles;
use cuzk_core::filecoin::CircuitId;

use super::listing::{list, Listing};
use crate::engine::key_advice::fetch_command;
use crate::engine::key_directory::meant_circuits;
use crate::serve::daemon::Daemon;

const INTERVAL: Duration = Duration::from_secs(2);

/// Says which circuits have no key files, at the start and whenever that changes.
pub async fn watch(daemon: &Daemon) {
    let mut seen = BTreeSet::new();
    let mut _locks = Vec::new();
    loop {
        let settings = daemon.settings();
        let (keys, derived) = (settings.params_dir(), settings.derived_dir());
        // The directory may be on a network, so it is not read on a thread that serves calls.
        let look = move || ([keys.path(), &derived].map(lock_shared), list(&keys));
        let (locks, listing) = tokio::task::spawn_blocking(look).await.unwrap_or_default();
        _locks = locks.into();
        seen.extend(listing.keys());

        let files = key_files(daemon, &seen, &listing);
        let missing = files.iter().filter(|files| files.missing);
        let missing: Vec<&str> = missing.map(|files| &*files.circuit).collect();
        if *daemon.key_files.lock() != files && !missing.is_empty() {
            tracing::warn!(
                "cannot prove {}: the key files are missing; `{}` gets them",
                missing.join(", "),
                fetch_command(&missing, settings.params_dir().path())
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

/// The circuits that the machine is meant to prove, given those whose files have been `seen`. So is one
/// that a caller has asked for, unless the machine has nothing of its sector size.
fn key_files(daemon: &Daemon, seen: &BTreeSet<CircuitId>, listing: &Listing) -> Vec<KeyFiles> {
    let settings = daemon.settings();
    let meant = meant_circuits(
        &settings.configured_circuits(),
        &Vec::from_iter(seen.iter().copied()),
        settings.preload.is_some(),
    );
    let is_asked_for = |circuit: CircuitId| {
        let has_size = meant
            .iter()
            .any(|other| other.sector_size() == circuit.sector_size());
        has_size && daemon.failures.cause(circuit).is_some()
    };
    let files = |circuit: CircuitId| KeyFiles {
        circuit: circuit.to_string(),
        missing: !listing.contains_key(&circuit),
        ..KeyFiles::default()
    };
    let circuits = CircuitId::all().filter(|&id| meant.contains(&id) || is_asked_for(id));
    circuits.map(files).collect()
}
