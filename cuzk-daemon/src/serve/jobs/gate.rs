//! The gate by which a drain shuts out one class of calls after another.

use std::collections::BTreeSet;

use tokio::sync::watch;

use super::class::Class;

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

    pub fn shut(&self, class: Class) {
        (self.0).send_modify(|state| state.is_shut[class as usize] = true);
    }

    pub async fn current_calls_have_passed(&self) {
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
