//! Decides when a key gets its [`BaseSums`], which shorten the MSMs of a short WindowPoSt partition.
//!
//! Summing reads most of the key, which a provider with only full partitions would do in vain. So it
//! starts after the first short partition has been proved, and runs at the lowest priority. No job
//! waits for it, and nor does a shutdown.

use std::sync::Arc;

use cuzk_gpu::{BaseSums, JobToken};
use cuzk_synth::{InstanceColumns, Padding};
use tokio::sync::watch;

use super::registry::ProvingKey;
use crate::{DeviceError, Priority};

/// Whether base sums are worth using. They leave the padding out of the MSMs, but the other instances
/// must be copied into a second witness and uploaded again.
pub(super) fn has_enough_copies(padding: &Padding) -> bool {
    4 * padding.distinct <= 3 * padding.columns.instances
}

enum State {
    Missing,
    Summing,
    Ready(Arc<BaseSums>),
}

/// One key's base sums. They outlast its eviction. Dropping the slot stops the summing.
pub(crate) struct BaseSumsSlot {
    state: watch::Sender<State>,
    token: JobToken,
}

impl BaseSumsSlot {
    pub(super) fn new() -> Self {
        Self {
            state: watch::Sender::new(State::Missing),
            token: JobToken::new(Priority::Low),
        }
    }

    pub(super) fn get(&self) -> Option<Arc<BaseSums>> {
        match &*self.state.borrow() {
            State::Ready(sums) => Some(sums.clone()),
            _ => None,
        }
    }

    /// Sums the key's bases on a thread of its own. After a failure, the next call tries again.
    pub(super) fn start_if_missing(&self, key: &ProvingKey, columns: InstanceColumns) {
        if !self.replace_if(|state| matches!(state, State::Missing), State::Summing) {
            return;
        }
        let shape = key.shape.clone();
        let source = key.files.source();
        let name = key.cached.name.clone();
        let state = self.state.clone();
        let token = self.token.clone();
        let sum = move || {
            let outcome = BaseSums::new(&shape, &*source, columns, &token);
            match &outcome {
                Ok(_) => {
                    tracing::info!(key = %name, "the key's bases are summed; short partitions are now faster")
                }
                Err(DeviceError::Cancelled) => {}
                Err(error) => {
                    tracing::warn!(key = %name, "short partitions take as long as full ones, because the key could not be read again: {error}")
                }
            }
            state.send_replace(outcome.map_or(State::Missing, |sums| State::Ready(Arc::new(sums))));
        };
        let thread = std::thread::Builder::new().name("cuzk-base-sums".into());
        if thread.spawn(sum).is_err() {
            self.state.send_replace(State::Missing);
        }
    }

    /// Forgets sums that may be damaged, because a proof made with them did not verify.
    pub(super) fn discard(&self) {
        self.replace_if(|state| matches!(state, State::Ready(_)), State::Missing);
    }

    /// Waits while the bases are summed, and returns whether there are sums.
    #[cfg(any(feature = "filecoin", test))]
    pub async fn wait(&self) -> bool {
        let mut state = self.state.subscribe();
        let ended = state
            .wait_for(|state| !matches!(state, State::Summing))
            .await;
        ended.is_ok_and(|state| matches!(*state, State::Ready(_)))
    }

    fn replace_if(&self, applies: fn(&State) -> bool, new: State) -> bool {
        self.state.send_if_modified(|state| {
            let applies = applies(state);
            if applies {
                *state = new;
            }
            applies
        })
    }
}

impl Drop for BaseSumsSlot {
    fn drop(&mut self) {
        self.token.cancel();
    }
}
