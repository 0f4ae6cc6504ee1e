//! Whether the PoSts that this machine is meant to prove would succeed. `/ready`, gRPC's health service,
//! the status, the page and the metrics all say what is found here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cuzk_client::wire::proving_engine_server::SERVICE_NAME;
use cuzk_core::filecoin::CircuitId;
use cuzk_core::Status;
use tonic_health::server::HealthReporter;
use tonic_health::ServingStatus;

use crate::engine::key_directory::is_post;
use crate::serve::daemon::Daemon;

const CHECK_INTERVAL: Duration = Duration::from_millis(250);

fn posts() -> impl Iterator<Item = CircuitId> {
    CircuitId::all().filter(|&id| is_post(id))
}

/// What is known to make a circuit fail.
fn cause_of_failure(daemon: &Daemon, engine: &Status, circuit: CircuitId) -> Option<String> {
    let name = circuit.to_string();
    let is_stalled =
        (engine.circuits.iter()).any(|files| files.name == name && files.stalled_for.is_some());
    let is_in_memory = (engine.keys.iter()).any(|key| key.name == name && key.placement.file == 0);
    let stall = (is_stalled && !is_in_memory).then(|| "its file system does not answer".into());
    daemon.failures.cause(circuit).or(stall)
}

/// A machine is meant to prove the PoSts that it preloads, and those whose keys it has. So a stray request
/// for another sector size does not take it out of a pool.
pub fn post_problems(daemon: &Daemon, engine: &Status) -> Vec<String> {
    let preloaded = daemon.preloaded.lock().clone();
    let problem = |circuit: CircuitId| {
        let cause = cause_of_failure(daemon, engine, circuit)?;
        let is_meant = preloaded.contains(&circuit) || daemon.has_key(engine, circuit);
        is_meant.then(|| format!("{circuit} would fail: {cause}"))
    };
    let of_sockets = daemon.lost_sockets.lock().clone().into_values();
    posts().filter_map(problem).chain(of_sockets).collect()
}

fn serving_status(is_ready: bool) -> ServingStatus {
    match is_ready {
        true => ServingStatus::Serving,
        false => ServingStatus::NotServing,
    }
}

/// Keeps a service of gRPC's health for each PoSt circuit, under its name. A PoSt is proved while the daemon
/// starts and drains too, so these do not follow its phase.
pub async fn follow_circuits(daemon: Arc<Daemon>, health: HealthReporter) {
    let mut reported = BTreeMap::new();
    loop {
        let engine = daemon.engine.status();
        for circuit in posts() {
            let works = daemon.has_key(&engine, circuit)
                && cause_of_failure(&daemon, &engine, circuit).is_none();
            if reported.insert(circuit, works) != Some(works) {
                health
                    .set_service_status(circuit.to_string(), serving_status(works))
                    .await;
            }
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

pub async fn report(health: &HealthReporter, is_ready: bool) {
    for service in ["", SERVICE_NAME] {
        health
            .set_service_status(service, serving_status(is_ready))
            .await;
    }
}

/// Keeps gRPC's health service up to date while the daemon serves, and logs each change.
pub async fn follow(daemon: &Daemon, health: &HealthReporter) {
    let mut was_ready = None;
    loop {
        let problems = post_problems(daemon, &daemon.engine.status());
        let is_ready = problems.is_empty();
        match (was_ready.replace(is_ready), is_ready) {
            (None | Some(true), false) => {
                tracing::error!(cause = problems.join("; "), "not ready for PoSt");
                report(health, false).await;
            }
            (Some(false), true) => {
                tracing::info!("ready for PoSt again");
                report(health, true).await;
            }
            (None, true) => report(health, true).await,
            _ => {}
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
