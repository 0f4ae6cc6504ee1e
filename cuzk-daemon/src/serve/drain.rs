//! Ends the daemon's work in a bounded time, while it goes on listening.
//!
//! A call that comes after the listener has closed waits for the next daemon, and Curio gives it up after
//! 20 s. So the listener closes only when nothing long is left. To get there although calls keep coming,
//! the classes are shut one after another. WinningPoSt has a single try and is short, so it never is.

use cuzk_client::snapshot::Phase;

use super::daemon::Daemon;
use super::jobs::class::Class;

/// Returns when the daemon has closed.
pub async fn run(daemon: &Daemon) {
    let finish_current_work = async || {
        daemon.gate.current_calls_have_passed().await;
        daemon.jobs.finish_current().await;
    };
    daemon.gate.shut(Class::Sealing);
    daemon.let_sealing_in();
    daemon.phase.send_replace(Phase::Draining);
    tracing::info!(jobs = daemon.jobs.count(), "draining");
    finish_current_work().await;

    daemon.gate.shut(Class::Window);
    finish_current_work().await;
    // These are the WinningPoSts that came meanwhile.
    finish_current_work().await;
    daemon.close();
}
