//! The pauses between attempts at something that must succeed in the end.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// How often the log repeats that an attempt has failed.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Pauses that double up to a limit.
pub struct Backoff {
    next: Duration,
    longest: Duration,
    last_warning: Option<Instant>,
}

impl Backoff {
    /// For a peer that is busy or restarting.
    pub fn brief() -> Self {
        Self::new(Duration::from_millis(100), Duration::from_secs(5))
    }

    /// For a fault that a person may have to mend.
    pub fn long() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(60))
    }

    fn new(first: Duration, longest: Duration) -> Self {
        Self {
            next: first,
            longest,
            last_warning: None,
        }
    }

    /// Waits before the next attempt. The reason is logged the first time, and then once a minute.
    pub async fn pause(&mut self, reason: impl Display) {
        if self
            .last_warning
            .is_none_or(|time| time.elapsed() >= WARNING_INTERVAL)
        {
            tracing::warn!("{reason}; will keep trying");
            self.last_warning = Some(Instant::now());
        }
        tokio::time::sleep(self.next).await;
        self.next = self.longest.min(2 * self.next);
    }
}
