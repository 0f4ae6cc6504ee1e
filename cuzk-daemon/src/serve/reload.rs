//! SIGHUP: reads the configuration again, and applies what can change while the daemon runs.

use std::sync::Arc;

use tokio::signal::unix::Signal;

use super::daemon::Daemon;
use super::net::tls;
use crate::config::Source;
use crate::failure::Failure;
use crate::service::log::LogFilter;

pub async fn on_hangup(mut hangup: Signal, daemon: Arc<Daemon>, source: Source, log: LogFilter) {
    let context = Arc::new((daemon, source, log));
    while hangup.recv().await.is_some() {
        let context = context.clone();
        let _ = tokio::task::spawn_blocking(move || {
            let (daemon, source, log) = &*context;
            if let Err(failure) = reload(daemon, source, log) {
                let error = failure.to_string();
                tracing::error!(error, "cannot reload, so the old settings stay");
            }
        })
        .await;
    }
}

/// Everything that can fail comes before the first change, so that a bad file changes nothing.
fn reload(daemon: &Daemon, source: &Source, log: &LogFilter) -> Result<(), Failure> {
    let old = daemon.settings();
    let read = source.read_again(&old)?;
    let acceptor = tls::acceptor(&read.tls)?;

    let changes = old.changes_to(&read);
    log.set(&changes.settings.log_filter);
    for warning in &read.warnings {
        tracing::warn!("{warning}");
    }
    daemon.apply(changes.settings, acceptor);
    if !changes.need_restart.is_empty() {
        let settings = changes.need_restart.join(", ");
        tracing::warn!(settings, "these changes need a restart");
    }
    tracing::info!(changed = changes.applied.join(", "), "reloaded");
    Ok(())
}
