//! Derives keys while the daemon serves: those of `srs.derive` or, if that is not set and there is a
//! GPU, that of each sealing circuit which the daemon is asked for.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cuzk_client::snapshot::DerivationState;
use cuzk_core::filecoin::CircuitId;
use cuzk_core::{KeyForm, Status};

use super::preloads::when_admitted;
use crate::engine::key_directory::{check_disk_space, derived_key, is_post};
use crate::serve::daemon::Daemon;

const INTERVAL: Duration = Duration::from_secs(1);
/// The pause after a failure doubles from the first of these to the second.
const SHORTEST_PAUSE: Duration = Duration::from_secs(10 * 60);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 60 * 60);

/// Derives one key after another, and again any that turns out to be damaged. Meanwhile, and after a
/// failure, the stock key serves.
pub async fn run(daemon: &Daemon) {
    let mut failures = BTreeMap::<CircuitId, (Instant, Duration)>::new();
    loop {
        let status = daemon.engine.status();
        let mut due = Vec::new();
        for circuit in wanted(daemon.settings().derive.as_deref(), &status) {
            let has_paused = |(at, pause): &(Instant, Duration)| at.elapsed() >= *pause;
            if is_derived(daemon, circuit, &status).await {
                daemon.derivations.set(circuit, DerivationState::Done, None);
            } else if failures.get(&circuit).is_none_or(has_paused) {
                daemon
                    .derivations
                    .set(circuit, DerivationState::Waiting, None);
                due.push(circuit);
            }
        }
        if let Some(&circuit) = due.first() {
            let start = Instant::now();
            match derive(daemon, circuit).await {
                Ok(()) => {
                    let seconds = start.elapsed().as_secs();
                    tracing::info!(%circuit, seconds, "proving with the derived key");
                    daemon.derivations.set(circuit, DerivationState::Done, None);
                }
                Err(error) => {
                    tracing::warn!(%circuit, error, "cannot derive the key, so the stock key serves");
                    daemon
                        .derivations
                        .set(circuit, DerivationState::Failed, Some(error));
                    let longer = |(_, pause): &(Instant, Duration)| LONGEST_PAUSE.min(2 * *pause);
                    let pause = failures.get(&circuit).map_or(SHORTEST_PAUSE, longer);
                    failures.insert(circuit, (Instant::now(), pause));
                }
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn wanted(configured: Option<&[CircuitId]>, status: &Status) -> Vec<CircuitId> {
    let has_gpu = status.devices.iter().any(|device| device.memory.is_some());
    let open = status
        .circuits
        .iter()
        .filter(|circuit| circuit.form.is_some());
    let asked_for = open.filter_map(|circuit| circuit.name.parse().ok());
    let by_default = || {
        asked_for
            .filter(|&circuit| has_gpu && !is_post(circuit))
            .collect()
    };
    configured.map_or_else(by_default, <[_]>::to_vec)
}

/// Of a circuit that has not been opened, only its file's presence is known.
async fn is_derived(daemon: &Daemon, circuit: CircuitId, status: &Status) -> bool {
    let known = status
        .circuits
        .iter()
        .find(|known| known.name == circuit.to_string());
    if let Some(form) = known.and_then(|known| known.form) {
        return form == KeyForm::Derived;
    }
    let file = derived_key(&daemon.settings().derived_dir(), circuit);
    let exists = tokio::task::spawn_blocking(move || file.exists());
    exists.await.unwrap_or_default()
}

async fn derive(daemon: &Daemon, circuit: CircuitId) -> Result<(), String> {
    let settings = daemon.settings();
    let (config, file) = (
        settings.engine(),
        derived_key(&settings.derived_dir(), circuit),
    );
    let leaves_margin = settings.derive.is_none();
    let check = move || {
        let peak_bytes = config.derivation_disk_bytes(circuit);
        check_disk_space(
            &file,
            peak_bytes.map_err(|error| error.to_string())?,
            leaves_margin,
        )
    };
    let checked = tokio::task::spawn_blocking(check).await;
    checked.map_err(|error| error.to_string())??;
    tracing::info!(%circuit, directory = %settings.derived_dir().display(), "deriving the key");
    daemon
        .derivations
        .set(circuit, DerivationState::Deriving, None);
    let derived = when_admitted(|| daemon.engine.derive_params(circuit)).await;
    derived.map_err(|error| settings.memory.explain(&error))
}
