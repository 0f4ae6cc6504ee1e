//! Ends the daemon's work in a bounded time, while it goes on listening.
//!
//! A call that comes after the listener has closed waits for the next daemon, and Curio gives it up after
//! 20 s. So the listener closes only when nothing long is left. To get there although calls keep coming,
//! the classes are shut one after another. WinningPoSt has a single try and is short, so it never is.

use std::collections::BTreeSet;

use cuzk_client::snapshot::Phase;
use tokio::sync::watch;

use super::class::Class;
use super::daemon::Daemon;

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

/// Lets calls in unless their class is shut, and knows those that are not jobs yet.
#[derive(Default)]
pub struct Gate(watch::Sender<GateState>);

#[derive(Default)]
struct GateState {
    is_shut: [bool; 3],
    next_number: u64,
    passing: BTreeSet<u64>,
}

/// A call that a drain waits for, until this is dropped.
pub struct Passing<'a> {
    gate: &'a Gate,
    number: u64,
}

impl Gate {
    pub fn enter(&self, class: Class) -> Option<Passing<'_>> {
        let mut number = None;
        self.0.send_modify(|state| {
            number = (!state.is_shut[class as usize]).then_some(state.next_number);
            state.passing.extend(number);
            state.next_number += 1;
        });
        number.map(|number| Passing { gate: self, number })
    }

    fn shut(&self, class: Class) {
        (self.0).send_modify(|state| state.is_shut[class as usize] = true);
    }

    async fn current_calls_have_passed(&self) {
        let later = self.0.borrow().next_number;
        let has_passed = |state: &GateState| state.passing.range(..later).next().is_none();
        let _ = self.0.subscribe().wait_for(has_passed).await;
    }
}

impl Drop for Passing<'_> {
    fn drop(&mut self) {
        (self.gate.0).send_modify(|state| _ = state.passing.remove(&self.number));
    }
}
