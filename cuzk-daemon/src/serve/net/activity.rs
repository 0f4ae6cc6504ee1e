//! What one connection is doing. Its calls report here, and the limits on time and room read it.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{watch, Notify};
use tokio::time::{sleep, Instant};

use crate::serve::jobs::class::Class;
use crate::serve::jobs::peer::Peer;

/// A connection counts as making progress each time its uploads together deliver this many bytes.
const PROGRESS_BYTES: usize = 256 << 10;
/// How long a new connection is given to make its first call, before it counts as silent.
const FIRST_CALL_WAIT: Duration = Duration::from_secs(1);

pub struct Activity {
    pub peer: Peer,
    /// Tells the connection to close, to make room for another.
    pub evicted: Notify,
    state: Mutex<Usage>,
    /// The uploads in progress, for each [`Class`].
    uploads: watch::Sender<[usize; 3]>,
}

struct Usage {
    /// The calls that keep the connection from being evicted.
    protected_calls: usize,
    /// The calls that are held or await their answers.
    waiting_calls: usize,
    has_called: bool,
    /// When the connection opened, a call ended, or the uploads made progress.
    last_use: Instant,
    last_progress: Instant,
    bytes_since_progress: usize,
}

impl Activity {
    pub fn new(peer: Peer) -> Self {
        let now = Instant::now();
        Self {
            peer,
            evicted: Notify::new(),
            state: Mutex::new(Usage {
                protected_calls: 0,
                waiting_calls: 0,
                has_called: false,
                last_use: now,
                last_progress: now,
                bytes_since_progress: 0,
            }),
            uploads: watch::Sender::default(),
        }
    }

    /// Keeps the connection from being evicted until the result is dropped.
    pub fn protect(&self) -> impl Send + '_ {
        self.state.lock().protected_calls += 1;
        scopeguard::guard(self, |activity| {
            let mut state = activity.state.lock();
            state.protected_calls -= 1;
            state.has_called = true;
            state.last_use = Instant::now();
        })
    }

    /// Counts a call as held, or as awaiting its answer, until the result is dropped. A PoSt also
    /// protects its connection.
    pub fn wait(&self, class: Class) -> impl Send + '_ {
        self.state.lock().waiting_calls += 1;
        let waiting = scopeguard::guard(self, |activity| {
            let mut state = activity.state.lock();
            state.waiting_calls -= 1;
            state.has_called = true;
            state.last_use = Instant::now();
        });
        (waiting, (class != Class::Sealing).then(|| self.protect()))
    }

    pub fn has_waiting_calls(&self) -> bool {
        self.state.lock().waiting_calls > 0
    }

    /// Of all connections, the one with the least rank is evicted first: silent ones, then the longest
    /// idle, and last those with the fewest waiting calls. One that must not be evicted has no rank.
    pub fn eviction_rank(&self) -> Option<(usize, bool, Instant)> {
        let state = self.state.lock();
        let is_in_use = state.has_called || state.last_use.elapsed() < FIRST_CALL_WAIT;
        (state.protected_calls == 0).then_some((state.waiting_calls, is_in_use, state.last_use))
    }

    /// Completes when the connection has been idle for `time`, counted from this call at the earliest.
    pub async fn idle_for(&self, time: Duration) {
        loop {
            sleep(time).await;
            if matches!(self.eviction_rank(), Some((0, _, last_use)) if last_use.elapsed() >= time)
            {
                return;
            }
        }
    }

    /// Counts an upload until the result is dropped, unless its class has `limit` of them already.
    pub fn start_upload(&self, class: Class, limit: usize) -> Option<impl Send + '_> {
        let class = class as usize;
        let is_counted = self.uploads.send_if_modified(|uploads| {
            let has_room = uploads[class] < limit;
            uploads[class] += usize::from(has_room);
            has_room
        });
        let end = move |activity: &Self| activity.uploads.send_modify(|all| all[class] -= 1);
        is_counted.then(|| scopeguard::guard(self, end))
    }

    pub fn uploads(&self) -> usize {
        self.uploads.borrow().iter().sum()
    }

    /// Whether an upload of a class that goes before `class` is in progress.
    pub fn has_upload_before(&self, class: Class) -> bool {
        any_before(&self.uploads.borrow(), class)
    }

    /// Completes when [`Self::has_upload_before`] is false.
    pub async fn turn_of(&self, class: Class) {
        let mut uploads = self.uploads.subscribe();
        let _ = uploads.wait_for(|all| !any_before(all, class)).await;
    }

    pub fn add_received(&self, bytes: usize) {
        let mut state = self.state.lock();
        state.bytes_since_progress += bytes;
        if state.bytes_since_progress >= PROGRESS_BYTES {
            state.bytes_since_progress %= PROGRESS_BYTES;
            state.last_progress = Instant::now();
            state.last_use = state.last_progress;
        }
    }

    pub fn last_progress(&self) -> Instant {
        self.state.lock().last_progress
    }
}

fn any_before(uploads: &[usize; 3], class: Class) -> bool {
    uploads[class as usize + 1..].iter().any(|&count| count > 0)
}
