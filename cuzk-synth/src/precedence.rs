//! A flag, shared by the process, that makes tracing and row evaluation give way to other work.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// Several times the work between two checks. A pause and not a wait, because what feeds a GPU must
/// never stop.
const PAUSE: Duration = Duration::from_micros(200);

static HOLDERS: AtomicUsize = AtomicUsize::new(0);

/// While one exists, traces and row evaluation pause often, and leave the memory bus to its holder.
#[derive(Debug)]
#[non_exhaustive]
pub struct Precedence;

impl Precedence {
    /// Raises the flag until this is dropped.
    pub fn take() -> Self {
        HOLDERS.fetch_add(1, Ordering::Relaxed);
        Self
    }
}

impl Drop for Precedence {
    fn drop(&mut self) {
        HOLDERS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[inline]
pub(crate) fn give_way() {
    if HOLDERS.load(Ordering::Relaxed) > 0 {
        std::thread::sleep(PAUSE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_pauses_until_the_last_holder_is_gone() {
        let (first, second) = (Precedence::take(), Precedence::take());
        drop(first);
        let start = std::time::Instant::now();
        give_way();
        assert!(start.elapsed() >= PAUSE);
        drop(second);
        assert_eq!(HOLDERS.load(Ordering::Relaxed), 0);
    }
}
