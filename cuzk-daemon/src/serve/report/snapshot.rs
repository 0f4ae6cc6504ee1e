//! Gathers the daemon's state, from which every kind of status is made.

use cuzk_client::snapshot::Snapshot;

use super::health::post_problems;
use super::monitor::DaemonStatus;
use crate::serve::daemon::Daemon;

pub fn snapshot(daemon: &Daemon) -> Snapshot {
    let status = daemon.engine.status();
    let mut key_files = daemon.key_files.lock().clone();
    for files in &mut key_files {
        let circuit = status
            .circuits
            .iter()
            .find(|circuit| circuit.name == files.circuit);
        let problem = circuit.and_then(|circuit| circuit.problem.clone());
        let failure = (files.circuit.parse().ok()).and_then(|id| daemon.failures.cause(id));
        files.problem = problem.or(failure).filter(|_| !files.missing);
        files.stalled_seconds = circuit.and_then(|circuit| Some(circuit.stalled_for?.as_secs()));
    }
    let phase = *daemon.phase.borrow();
    let own = DaemonStatus {
        phase,
        post_problems: post_problems(daemon, &status),
        queued_bytes: daemon.request_budget.used(),
        held_calls: daemon
            .held_calls
            .iter()
            .map(|calls| calls.count() as u64)
            .sum(),
        workers_per_device: daemon.settings().workers,
        key_files,
        derivations: daemon.derivations.snapshot(),
    };
    daemon.monitor.snapshot(status, own)
}

pub fn metrics_text(daemon: &Daemon) -> prometheus::Result<String> {
    daemon.monitor.metrics.text(&snapshot(daemon))
}
