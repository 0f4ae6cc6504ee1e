//! How long the stages of a proof took.

use std::ops::AddAssign;
use std::time::Duration;

use crate::StageTimes;

/// Where the time for a proof went, summed over its partitions. The stages of different
/// partitions overlap, so the sum exceeds the time that the caller waited.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Timings {
    /// Decoding and checking the request.
    pub check: Duration,
    /// Computing witnesses.
    pub witness: Duration,
    /// The device's work. A pass over the key that jobs share counts for the one that ran it.
    pub device: StageTimes,
    /// Blinding, verifying and aggregating.
    pub finish: Duration,
}

impl AddAssign for Timings {
    fn add_assign(&mut self, other: Self) {
        self.check += other.check;
        self.witness += other.witness;
        self.device += other.device;
        self.finish += other.finish;
    }
}
