//! The classes of requests that are limited separately.

use cuzk_core::filecoin::Kind;

/// Each class has its own limits on jobs and bytes, so a flood of sealing cannot shut out a PoSt.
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

    pub fn name(self) -> &'static str {
        ["PoRep and SnapDeals", "WindowPoSt", "WinningPoSt"][self as usize]
    }
}
