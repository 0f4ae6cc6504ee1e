//! The daemon's own work on keys: preloading, deriving, and noticing which are missing.

use std::collections::BTreeSet;
use std::future::Future;
use std::time::{Duration, Instant};

use cuzk_client::snapshot::KeyFiles;
use cuzk_core::filecoin::{CircuitId, Kind, ParamsDir, Request};
use cuzk_core::Error;

use super::class::Class;
use super::daemon::Daemon;
use super::monitor::JobInfo;
use crate::preload::load_key;
use crate::remote::status::describe_placement;

const QUEUE_RETRY_INTERVAL: Duration = Duration::from_millis(100);
const KEY_FILES_INTERVAL: Duration = Duration::from_secs(5);
/// The sector size that a daemon without any key is taken to be meant for.
const USUAL_SECTOR_SIZE: u64 = 32 << 30;

/// Repeats the daemon's own work while it is refused for a full queue. Clients' `PreloadSRS` calls
/// share the engine's default queue with it, and must not make it fail by filling that.
async fn when_admitted<F>(work: impl Fn() -> F) -> Result<(), Error>
where
    F: Future<Output = Result<(), Error>>,
{
    loop {
        match work().await {
            Err(Error::QueueFull { .. }) => tokio::time::sleep(QUEUE_RETRY_INTERVAL).await,
            outcome => return outcome,
        }
    }
}

/// WinningPoSt's circuits, then WindowPoSt's, then the others in the order in which they are listed.
fn most_urgent_first(circuits: &[CircuitId]) -> Vec<CircuitId> {
    let mut circuits = circuits.to_vec();
    circuits.sort_by_key(|circuit| std::cmp::Reverse(Class::of(Some(circuit.kind())) as usize));
    circuits
}

/// Warms up `circuits`. Sealing jobs are held back until those of WinningPoSt have proved.
pub async fn preload(daemon: &Daemon, circuits: &[CircuitId]) -> Result<(), Error> {
    for circuit in most_urgent_first(circuits) {
        if circuit.kind() != Kind::WinningPoSt {
            daemon.let_sealing_in();
        }
        when_admitted(|| warm_up(daemon, circuit)).await?;
    }
    daemon.let_sealing_in();
    Ok(())
}

/// After each reload, unloads the circuits that have left `srs.preload` and warms up the new ones. One
/// that fails is tried again at the next reload.
pub async fn follow_preloads(daemon: &Daemon, mut warm: Vec<CircuitId>) {
    let mut settings = daemon.watch_settings();
    loop {
        let wanted = most_urgent_first(&settings.borrow_and_update().preload);
        for circuit in warm.extract_if(.., |circuit| !wanted.contains(circuit)) {
            let unloaded = daemon.engine.evict(circuit).await.unwrap_or_default();
            tracing::info!(%circuit, unloaded, "no longer preloaded");
        }
        for circuit in wanted {
            if warm.contains(&circuit) {
                continue;
            }
            match when_admitted(|| warm_up(daemon, circuit)).await {
                Ok(()) => warm.push(circuit),
                Err(error) => {
                    let error = daemon.settings().memory.explain(&error);
                    tracing::error!(%circuit, error, "cannot preload the key");
                }
            }
        }
        if settings.changed().await.is_err() {
            return;
        }
    }
}

/// Loads a key and proves a sample, which verifies only if key, circuit and device all work.
async fn warm_up(daemon: &Daemon, circuit: CircuitId) -> Result<(), Error> {
    let start = Instant::now();
    let sample = tokio::task::spawn_blocking(move || Request::sample(circuit, 0));
    load_key(&daemon.engine, circuit).await?;
    let sample = sample.await?;
    let info = JobInfo::new(format!("warm-up-{circuit}"), &sample);
    info.scope(daemon.engine.prove_filecoin(sample)).await?;
    let keys = daemon.engine.status().keys;
    for key in keys.iter().filter(|key| key.name == circuit.to_string()) {
        let bytes = key.placement;
        let placement = describe_placement([bytes.device, bytes.host, bytes.file]);
        let seconds = start.elapsed().as_secs();
        tracing::info!(%circuit, device = key.device, key = %key.form, seconds, "warmed up: {placement}");
    }
    Ok(())
}

/// Derives the keys of `srs.derive` that are missing, one after another. The engine switches to each
/// when it is ready. After a failure, the stock key goes on serving.
pub async fn derive(daemon: &Daemon) {
    let settings = daemon.settings();
    for &circuit in &settings.derive {
        let start = Instant::now();
        tracing::info!(%circuit, "looking for the derived key, and deriving it if it is missing");
        match when_admitted(|| daemon.engine.derive_params(circuit)).await {
            Ok(()) => {
                let seconds = start.elapsed().as_secs();
                tracing::info!(%circuit, seconds, "proving with the derived key");
            }
            Err(error) => {
                let error = settings.memory.explain(&error);
                tracing::warn!(%circuit, error, "cannot derive the key, so the stock key serves");
            }
        }
    }
}

/// Says which circuits have no key files, at the start and whenever that changes.
pub async fn watch_files(daemon: &Daemon) {
    let mut sizes = BTreeSet::new();
    loop {
        let directory = daemon.settings().params_dir();
        let path = directory.path().to_string_lossy().into_owned();
        // The directory may be on a network, so it is not read on a thread that serves calls.
        let present = tokio::task::spawn_blocking(move || present_circuits(&directory)).await;
        let present = present.unwrap_or_default();
        let preloaded = daemon.settings().preload.clone();
        sizes.extend((present.iter().chain(&preloaded)).map(|circuit| circuit.sector_size()));

        let files = key_files(&sizes, &present);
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
        tokio::time::sleep(KEY_FILES_INTERVAL).await;
    }
}

fn present_circuits(directory: &ParamsDir) -> Vec<CircuitId> {
    let has_files = |&circuit: &CircuitId| {
        directory.proving_key(circuit).is_file() && directory.verifying_key(circuit).is_file()
    };
    CircuitId::all().filter(has_files).collect()
}

/// All four circuits of each sector size that is in use.
fn key_files(sizes: &BTreeSet<u64>, present: &[CircuitId]) -> Vec<KeyFiles> {
    let is_in_use = |circuit: &CircuitId| match sizes.is_empty() {
        true => circuit.sector_size() == USUAL_SECTOR_SIZE,
        false => sizes.contains(&circuit.sector_size()),
    };
    let files = |circuit: CircuitId| KeyFiles {
        circuit: circuit.to_string(),
        missing: !present.contains(&circuit),
    };
    CircuitId::all().filter(is_in_use).map(files).collect()
}
