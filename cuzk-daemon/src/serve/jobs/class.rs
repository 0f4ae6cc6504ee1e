//! The classes of requests that are limited separately.

use std::time::Duration;

use cuzk_core::filecoin::Kind;

/// Each class has its own limits on jobs and bytes, so a flood of sealing cannot shut out a PoSt.
/// They are listed from the least to the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Sealing,
    Window,
    Winning,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Sealing, Self::Window, Self::Winning];

    /// A request of unknown kind counts as sealing.
    pub fn of(kind: Option<Kind>) -> Self {
        match kind {
            Some(Kind::WindowPoSt) => Self::Window,
            Some(Kind::WinningPoSt) => Self::Winning,
            _ => Self::Sealing,
        }
    }

    /// Whether a proof that took this long has surely or most likely come too late. A block is due 20 s
    /// after its parents are known, and a WindowPoSt's deadline is open for 30 minutes.
    pub fn is_late_for_the_chain(self, total: Duration) -> bool {
        match self {
            Self::Sealing => false,
            Self::Window => total > Duration::from_secs(30 * 60),
            Self::Winning => total > Duration::from_secs(20),
        }
    }

    pub fn name(self) -> &'static str {
        ["PoRep and SnapDeals", "WindowPoSt", "WinningPoSt"][self as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_post_can_be_late_for_the_chain() {
        let late =
            |seconds| Class::ALL.map(|c| c.is_late_for_the_chain(Duration::from_secs(seconds)));
        assert_eq!(late(5), [false; 3]);
        assert_eq!(late(25), [false, false, true]);
        assert_eq!(late(3600), [false, true, true]);
    }
}
