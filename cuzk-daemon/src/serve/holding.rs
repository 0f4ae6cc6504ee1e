//! Holds the `Prove` calls for sealing that the daemon cannot take yet.
//!
//! Curio gives a SnapDeal three tries with no pause, and then leaves its sector to a person, but waits
//! half an hour for one answer. So such a call is not refused. It waits, with only the start of its
//! message read, until its key is there and its queue has room. A daemon that stops answers it last.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cuzk_client::snapshot::Phase;
use cuzk_core::filecoin::CircuitId;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::sleep;
use tonic::Status;

use super::class::Class;
use super::daemon::Daemon;
use super::jobs::draining;
use super::key_files::Listing;
use super::request_budget::Reservation;

/// The most calls that are held. Each keeps a stream, and a stream's window of unread bytes.
pub const HELD_CALLS: usize = 256;
const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The time in which a caller learns that its connection is closing. If it were refused sooner, it
/// would spend its other tries on that same connection.
const GOAWAY_HEAD_START: Duration = Duration::from_millis(250);

pub struct HeldCalls {
    places: Semaphore,
    /// Held by the call that is next. The lock is fair, so calls enter in their order of arrival.
    turn: Mutex<()>,
    /// The calls that have been let in, and are not jobs yet.
    entering: AtomicUsize,
}

/// What a call is held for.
#[derive(Clone, Copy)]
pub enum Obstacle {
    MissingKey,
    FullQueue,
    Drain,
}

impl Obstacle {
    /// The clause that the history adds to the reason why a held call ended.
    pub fn description(self) -> &'static str {
        match self {
            Self::MissingKey => "while the call was held, because its key files are missing",
            Self::FullQueue => "while the call was held, because its queue was full",
            Self::Drain => "while the call was held, because the daemon was shutting down",
        }
    }
}

/// Keeps a place in the queue for a call until it is dropped.
pub struct QueuePlace<'a>(&'a HeldCalls);

impl Drop for QueuePlace<'_> {
    fn drop(&mut self) {
        self.0.entering.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Default for HeldCalls {
    fn default() -> Self {
        Self {
            places: Semaphore::new(HELD_CALLS),
            turn: Mutex::new(()),
            entering: AtomicUsize::new(0),
        }
    }
}

impl HeldCalls {
    pub fn count(&self) -> usize {
        HELD_CALLS - self.places.available_permits()
    }

    /// Waits until the key files of `awaited_key` are there, if it names a circuit, and then until the
    /// queue has a place and `bytes` of room. `obstacle` says all the while what the call waits for.
    pub async fn hold(
        &self,
        daemon: &Daemon,
        awaited_key: Option<CircuitId>,
        bytes: usize,
        obstacle: &mut Option<Obstacle>,
    ) -> Result<(QueuePlace<'_>, Reservation), Status> {
        let budget = &daemon.request_budget;
        budget.check_possible(Class::Sealing, bytes)?;
        let _place = self.places.try_acquire().map_err(|_| {
            Status::resource_exhausted(format!("{HELD_CALLS} sealing calls are held already"))
        })?;
        let wait = async {
            if let Some(circuit) = awaited_key {
                *obstacle = Some(Obstacle::MissingKey);
                wait_for_key_files(daemon, circuit).await;
            }
            *obstacle = Some(Obstacle::FullQueue);
            let _turn = self.turn.lock().await;
            loop {
                if *daemon.phase.borrow() == Phase::Draining {
                    *obstacle = Some(Obstacle::Drain);
                } else if let Some(room) = self.try_enter(daemon, bytes)? {
                    *obstacle = None;
                    return Ok(room);
                }
                sleep(ROOM_CHECK_INTERVAL).await;
            }
        };
        tokio::select! {
            room = wait => room,
            refusal = last_refusal(daemon) => Err(refusal),
        }
    }

    fn try_enter(
        &self,
        daemon: &Daemon,
        bytes: usize,
    ) -> Result<Option<(QueuePlace<'_>, Reservation)>, Status> {
        let budget = &daemon.request_budget;
        budget.check_possible(Class::Sealing, bytes)?;
        // A call becomes a job before it gives up its place, so in this order it is never missed.
        let entering = self.entering.load(Ordering::SeqCst);
        let free_places = daemon.jobs.free_places(Class::Sealing);
        let reservation = (entering < free_places).then(|| budget.promise(Class::Sealing, bytes));
        let Some(reservation) = reservation.flatten() else {
            if free_places > 0 {
                budget.displace_slow_uploads(Class::Sealing);
            }
            return Ok(None);
        };
        self.entering.fetch_add(1, Ordering::SeqCst);
        Ok(Some((QueuePlace(self), reservation)))
    }
}

/// A key that is loaded outlives its files.
async fn wait_for_key_files(daemon: &Daemon, circuit: CircuitId) {
    let name = circuit.to_string();
    let is_loaded = || (daemon.engine.status().keys.iter()).any(|key| key.name == name);
    let is_there = |listing: &Option<Listing>| {
        let is_listed = |listing: &Listing| listing.contains_key(&circuit);
        listing.as_ref().is_some_and(is_listed) || is_loaded()
    };
    let _ = daemon.listing.subscribe().wait_for(is_there).await;
}

/// The answer to a sealing call that this daemon will never prove. It comes once the caller's next try
/// is sure to go to the next daemon.
pub async fn last_refusal(daemon: &Daemon) -> Status {
    daemon.closing().await;
    sleep(GOAWAY_HEAD_START).await;
    draining()
}
