//! How long a PoSt and its reads may take.

use std::time::Duration;

use cuzk_filecoin::Kind;

/// The time limits of a WindowPoSt. Those of a WinningPoSt are never longer.
#[derive(Clone, Copy, Debug)]
pub struct PostLimits {
    /// For one read of one copy of a sector.
    pub sector: Duration,
    /// For the whole PoSt.
    pub whole: Duration,
}

impl PostLimits {
    /// A block is of no use after its epoch of 30 seconds.
    const WINNING: Self = Self {
        sector: Duration::from_secs(10),
        whole: Duration::from_secs(30),
    };
    /// Longer limits mean nothing to the chain, and could overflow the clock.
    const LONGEST: Duration = Duration::from_secs(24 * 3600);

    pub(super) fn of(self, kind: Kind) -> Self {
        let (sector, whole) = match kind {
            Kind::WinningPoSt => (Self::WINNING.sector, Self::WINNING.whole),
            _ => (Self::LONGEST, Self::LONGEST),
        };
        Self {
            sector: self.sector.min(sector),
            whole: self.whole.min(whole),
        }
    }

    /// The time for all reads. The caller needs as long again to repeat them without the bad sectors.
    pub(super) fn reading(self) -> Duration {
        self.whole / 2
    }
}
