//! The key loads that wait for memory which keys in use occupy.
//!
//! While a load is blocked, jobs that were admitted earlier or are more urgent go on. All others
//! wait before they take any key, because they could otherwise keep those keys in use for ever.

use cuzk_gpu::{JobToken, QueueOrder};
use tokio::sync::watch;

use crate::Priority;

/// Each blocked load is ranked like a job of its priority that was admitted when it became blocked.
#[derive(Default)]
pub(super) struct BlockedLoads(watch::Sender<Vec<QueueOrder>>);

impl BlockedLoads {
    /// Lists a load as blocked until the result is dropped.
    pub fn register(&self, priority: Priority) -> impl Sized + '_ {
        let rank = JobToken::new(priority).queue_order();
        self.0.send_modify(|ranks| ranks.push(rank));
        scopeguard::guard((), move |()| {
            self.0
                .send_modify(|ranks| ranks.retain(|&other| other != rank));
        })
    }

    /// Waits until no blocked load, on any device, ranks before this job.
    pub async fn wait_for_earlier(&self, token: &JobToken) {
        let none_earlier =
            |ranks: &Vec<QueueOrder>| ranks.iter().all(|&rank| rank >= token.queue_order());
        // This fails only if the sender is dropped, and `self` is the sender.
        let _ = self.0.subscribe().wait_for(none_earlier).await;
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}
