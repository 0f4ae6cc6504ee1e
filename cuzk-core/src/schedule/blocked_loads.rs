//! The key loads that wait for memory which keys in use occupy.
//!
//! While a load is blocked, jobs that were admitted earlier or are more urgent go on. All others
//! wait before they take a key in the same memory, because they could otherwise keep those keys in
//! use for ever.

use cuzk_gpu::{JobToken, QueueOrder};
use tokio::sync::watch;

#[derive(Clone, Copy, PartialEq)]
struct BlockedLoad {
    /// That of a job of its priority that was admitted when the load became blocked.
    rank: QueueOrder,
    /// The GPU whose memory it waits for, or `None` for the host's, which every device uses.
    gpu: Option<usize>,
}

impl BlockedLoad {
    fn holds_back(&self, token: &JobToken, device: usize) -> bool {
        self.rank < token.queue_order() && self.gpu.is_none_or(|gpu| gpu == device)
    }
}

#[derive(Default)]
pub(super) struct BlockedLoads(watch::Sender<Vec<BlockedLoad>>);

impl BlockedLoads {
    /// Lists a load as blocked until the result is dropped.
    pub fn register(&self, token: &JobToken, gpu: Option<usize>) -> impl Sized + '_ {
        let rank = token.successor().queue_order();
        let load = BlockedLoad { rank, gpu };
        self.0.send_modify(|loads| loads.push(load));
        scopeguard::guard((), move |()| {
            self.0
                .send_modify(|loads| loads.retain(|&other| other != load));
        })
    }

    /// Whether this job would have to wait before it takes a key on the device.
    pub fn hold_back(&self, token: &JobToken, device: usize) -> bool {
        self.0
            .borrow()
            .iter()
            .any(|load| load.holds_back(token, device))
    }

    /// Waits until no blocked load holds this job back on the device.
    pub async fn wait_for_earlier(&self, token: &JobToken, device: usize) {
        let none_earlier =
            |loads: &Vec<BlockedLoad>| !loads.iter().any(|load| load.holds_back(token, device));
        // This fails only if the sender is dropped, and `self` is the sender.
        let _ = self.0.subscribe().wait_for(none_earlier).await;
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}
