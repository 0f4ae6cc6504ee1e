//! How urgent each kind of request is.
//!
//! The kind of proof decides a job's priority, so no sealing goes before a PoSt or takes its reserves.
//! What a request claims only ranks it among the jobs of that priority.

use cuzk_filecoin::{Kind, Request};
use cuzk_gpu::JobToken;

use crate::Priority;

pub(super) fn default_priority(kind: Kind) -> Priority {
    match kind {
        Kind::WinningPoSt => Priority::Critical,
        Kind::WindowPoSt => Priority::High,
        _ => Priority::Normal,
    }
}

/// The priority that a request names, or else the default for its kind of proof.
///
/// It orders the requests of one class. Whatever they name, a WinningPoSt goes before a WindowPoSt,
/// and that before PoRep and SnapDeals.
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

/// The token with which a request's job queues.
pub(crate) fn job_token(request: &Request) -> JobToken {
    let claimed = priority(request);
    let granted = match default_priority(request.kind) {
        Priority::Normal => claimed.min(Priority::Normal),
        of_post => of_post,
    };
    JobToken::ranked(granted, claimed)
}
