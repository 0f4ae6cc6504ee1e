//! When a GPU's kernels are timed: before its first large key for sealing is loaded, and now and then
//! afterwards, so that a neighbour's noise does not decide for good.

use std::time::{Duration, Instant};

use cuzk_gpu::{ArenaSize, DeviceLimits, JobToken, Timing};

/// The timings of one device.
#[derive(Default)]
pub(super) struct KernelTimer {
    /// The token of the one that runs.
    pub running: Option<JobToken>,
    last_end: Option<Instant>,
    /// What the device's plans have followed since the last that succeeded.
    pub limits: Option<DeviceLimits>,
}

/// Only large proofs are worth a timing, and only their arena holds one.
fn is_large(arena: ArenaSize) -> bool {
    arena.bytes >= Timing::ARENA_BYTES
}

impl KernelTimer {
    /// Whether the plan for an arena of this size would probably change with the first timing.
    pub fn is_awaited(&self, planned: ArenaSize) -> bool {
        self.last_end.is_none() && is_large(planned)
    }

    /// Returns the token for a timing if one is due. It takes turns with sealing, and never goes before a
    /// PoSt. A timing whose arena goes is cancelled.
    pub fn start_if_due(&mut self, arena: ArenaSize, interval: Duration) -> Option<JobToken> {
        if !is_large(arena) {
            self.running.iter().for_each(JobToken::cancel);
            return None;
        }
        let is_due =
            self.running.is_none() && self.last_end.is_none_or(|end| end.elapsed() >= interval);
        is_due.then(|| self.running.insert(JobToken::taking_turns()).clone())
    }

    /// After a failure, plans go on with the limits that they have. One that was cancelled is still due.
    pub fn finish(&mut self, limits: Option<DeviceLimits>) {
        if self
            .running
            .take()
            .is_some_and(|token| token.check().is_ok())
        {
            self.last_end = Some(Instant::now());
        }
        self.limits = limits.or(self.limits);
    }
}
