//! Keeps finished witnesses so that their memory can be reused, or frees them on a thread of its own.

use std::sync::mpsc::{sync_channel, SyncSender};
use std::sync::Arc;

use blstrs::Scalar;
use cuzk_synth::Witness;
use parking_lot::Mutex;

use crate::job::host_memory::GroupPermits;

/// The most witnesses that may wait to be freed. A worker that brings one more blocks.
const REAPER_QUEUE_LENGTH: usize = 16;

pub(crate) struct WitnessRecycler {
    /// Oldest first.
    kept: Mutex<Vec<Witness<Scalar>>>,
    capacity: usize,
    /// The queue of the thread that frees witnesses. The thread ends when this is dropped.
    reaper: Option<SyncSender<(Witness<Scalar>, Arc<GroupPermits>)>>,
}

impl WitnessRecycler {
    /// Keeps up to `capacity` bytes of witnesses for reuse.
    pub fn new(capacity: usize, with_reaper: bool) -> Self {
        let start_reaper = || {
            let (sender, receiver) = sync_channel(REAPER_QUEUE_LENGTH);
            let thread = std::thread::Builder::new().name("cuzk-reaper".into());
            thread
                .spawn(|| receiver.into_iter().for_each(drop))
                .ok()
                .map(|_| sender)
        };
        Self {
            kept: Mutex::default(),
            capacity,
            reaper: with_reaper.then(start_reaper).flatten(),
        }
    }

    /// The bytes that are kept.
    pub fn bytes(&self) -> usize {
        self.kept.lock().iter().map(Witness::bytes).sum()
    }

    /// Takes the newest kept witness of a circuit with this many columns.
    pub fn take(&self, columns: usize) -> Option<Witness<Scalar>> {
        let mut kept = self.kept.lock();
        let position = kept
            .iter()
            .rposition(|witness| witness.ones().len() == columns)?;
        Some(kept.remove(position))
    }

    /// Keeps a witness, in place of the oldest ones if necessary. Whatever is not kept is freed
    /// before the group's permits are returned, so the budget is never exceeded.
    pub fn recycle(&self, witness: Arc<Witness<Scalar>>, permits: &Arc<GroupPermits>) {
        let Some(witness) = Arc::into_inner(witness) else {
            return;
        };
        let mut surplus = Vec::new();
        if witness.bytes() > self.capacity {
            surplus.push(witness);
        } else {
            let mut kept = self.kept.lock();
            kept.push(witness);
            while kept.iter().map(Witness::bytes).sum::<usize>() > self.capacity {
                surplus.push(kept.remove(0));
            }
        }
        if let Some(reaper) = &self.reaper {
            for witness in surplus {
                // If the thread is gone, the witness is freed here instead.
                let _ = reaper.send((witness, permits.clone()));
            }
        }
    }
}
