//! How urgent each kind of request is.

use cuzk_filecoin::{Kind, Request};

use crate::Priority;

pub(super) fn default_priority(kind: Kind) -> Priority {
    match kind {
        Kind::WinningPoSt => Priority::Critical,
        Kind::WindowPoSt => Priority::High,
        _ => Priority::Normal,
    }
}

/// The priority that a request names, or else the default for its kind of proof.
pub fn priority(request: &Request) -> Priority {
    let named = [
        Priority::Low,
        Priority::Normal,
        Priority::High,
        Priority::Critical,
    ];
    let named = named.get((request.priority as usize).wrapping_sub(1));
    named.copied().unwrap_or(default_priority(request.kind))
}
