//! Where witnesses go that have served: to the next partition, or to the one thread that frees.

use std::sync::mpsc::{sync_channel, SyncSender};
use std::sync::{Arc, Mutex};

use blstrs::Scalar;
use cuzk_synth::Witness;

use super::gate::Permit;
use super::lock;

/// The witnesses that may wait to be freed. A worker with a further one waits too.
const REAPER_QUEUE: usize = 16;

/// A group's place and memory. They return when all that they paid for is gone.
pub(super) struct Held {
    pub _place: Permit,
    pub _memory: Permit,
}

pub(super) struct Recycler {
    spent: Mutex<Vec<Witness<Scalar>>>,
    room: usize,
    /// Its thread ends when this is dropped.
    reaper: Option<SyncSender<(Witness<Scalar>, Arc<Held>)>>,
}

impl Recycler {
    /// Keeps up to `room` bytes for reuse.
    pub fn new(room: usize, with_reaper: bool) -> Self {
        let start = || {
            let (sender, receiver) = sync_channel(REAPER_QUEUE);
            let thread = std::thread::Builder::new().name("cuzk-reaper".into());
            thread
                .spawn(|| receiver.into_iter().for_each(drop))
                .ok()
                .map(|_| sender)
        };
        Self {
            spent: Mutex::default(),
            room,
            reaper: with_reaper.then(start).flatten(),
        }
    }

    /// The bytes that are kept.
    pub fn bytes(&self) -> usize {
        lock(&self.spent).iter().map(Witness::bytes).sum()
    }

    /// A spent witness of a circuit with this many columns.
    pub fn take(&self, columns: usize) -> Option<Witness<Scalar>> {
        let mut spent = lock(&self.spent);
        let position = spent
            .iter()
            .rposition(|witness| witness.ones().len() == columns)?;
        Some(spent.remove(position))
    }

    /// Keeps a witness in place of the oldest ones. What is not kept is freed before `held` returns.
    pub fn retire(&self, witness: Arc<Witness<Scalar>>, held: &Arc<Held>) {
        let Some(witness) = Arc::into_inner(witness) else {
            return;
        };
        let mut surplus = vec![witness];
        if surplus[0].bytes() <= self.room {
            let mut spent = lock(&self.spent);
            spent.append(&mut surplus);
            while spent.iter().map(Witness::bytes).sum::<usize>() > self.room {
                surplus.push(spent.remove(0));
            }
        }
        if let Some(reaper) = &self.reaper {
            surplus
                .into_iter()
                .for_each(|witness| _ = reaper.send((witness, held.clone())));
        }
    }
}
