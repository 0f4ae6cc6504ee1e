//! The CPU pools that run work at a job's priority.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Priority;

/// As many threads as rayon's global pool has, at the niceness of a priority.
#[derive(Debug)]
pub struct ComputePool(Option<ThreadPool>);

impl ComputePool {
    /// Jobs share a pool for each priority through [`crate::JobToken::compute`]. Work needs one of its
    /// own only if it must not queue behind other work of its priority.
    pub fn new(priority: Priority) -> Self {
        // Three steps of niceness halve a thread's share of a CPU. On Linux, niceness is per thread.
        let niceness = 3 * (Priority::Critical as i32 - priority as i32);
        let pool = ThreadPoolBuilder::new()
            .num_threads(rayon::current_num_threads())
            .thread_name(move |index| format!("cuzk-{priority:?}-{index}").to_lowercase())
            .start_handler(move |_| {
                // A thread whose niceness cannot be set still does its work.
                let _ = rustix::process::nice(niceness);
                cuzk_synth::set_yield_hook(pause_if_throttled);
            });
        Self(pool.build().ok())
    }

    /// Runs parallel work on the pool, or on the calling thread if no threads could be started.
    pub fn compute<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        match &self.0 {
            Some(pool) => pool.install(work),
            None => work(),
        }
    }
}

/// How long a throttled thread sleeps at each yield point, which is several times the work between
/// two of them. It only slows down and never waits, because the work that feeds a GPU must not stop.
const THROTTLE_PAUSE: Duration = Duration::from_micros(200);

/// The number of [`PoolThrottle`]s. It belongs to the process, as the pools do.
static THROTTLES: AtomicUsize = AtomicUsize::new(0);

fn pause_if_throttled() {
    if THROTTLES.load(Ordering::Relaxed) > 0 {
        std::thread::sleep(THROTTLE_PAUSE);
    }
}

/// While one exists, witness generation and row evaluation on every [`ComputePool`]
/// pause often, and so leave the memory bus to its holder.
pub(crate) struct PoolThrottle(());

impl PoolThrottle {
    pub fn start() -> Self {
        THROTTLES.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for PoolThrottle {
    fn drop(&mut self) {
        THROTTLES.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use cuzk_synth::gadgets::sha256;
    use cuzk_synth::Discard;

    use super::*;
    use crate::JobToken;

    #[test]
    fn hashing_on_a_pool_pauses_until_the_last_throttle_is_gone() {
        const HASHES: u32 = 200;
        let first = PoolThrottle::start();
        let second = PoolThrottle::start();
        drop(first);
        let start = std::time::Instant::now();
        JobToken::default().compute(|| {
            for _ in 0..HASHES {
                sha256::<blstrs::Scalar>(&mut Discard, &[]);
            }
        });
        assert!(start.elapsed() >= HASHES * THROTTLE_PAUSE);
        drop(second);
        assert_eq!(THROTTLES.load(Ordering::Relaxed), 0);
    }
}
