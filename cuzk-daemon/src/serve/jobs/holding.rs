//! Holds the `Prove` calls that the daemon cannot take yet.
//!
//! Curio gives a SnapDeal three tries and a WindowPoSt five, with no pause, but waits half an hour for one
//! answer. So such a call is not refused. It waits, with only the start of its message read, until its
//! queue has room and, if it seals, until its key works. A daemon that stops answers it last.

use std::time::Duration;

use cuzk_core::filecoin::CircuitId;
use tokio::time::sleep;
use tonic::Status;

use super::class::Class;
use super::gate::Passing;
use super::request_budget::Reservation;
use super::table::QueuePlace;
use crate::serve::daemon::Daemon;

const ROOM_CHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The time in which a caller learns that its connection is closing. If it were refused sooner, it
/// would spend its other tries on that same connection.
const GOAWAY_HEAD_START: Duration = Duration::from_millis(250);

/// What a call is held for.
#[derive(Clone, Copy)]
pub enum Obstacle {
    Key,
    FullQueue,
    Drain,
}

impl Obstacle {
    /// The clause that the history adds to the reason why a held call ended.
    pub fn description(self) -> &'static str {
        match self {
            Self::Key => "while the call was held, because its key is missing or cannot be used",
            Self::FullQueue => "while the call was held, because its queue was full",
            Self::Drain => "while the call was held, because the daemon was shutting down",
        }
    }
}

/// All that a call needs to be uploaded and to become a job.
pub type Room<'a> = (Passing<'a>, QueuePlace<'a>, Reservation);

/// Waits until the key of `awaited_key` works, if that names a circuit, and until the queue has a
/// place and `bytes` of room. `obstacle` says all the while what the call waits for.
pub async fn hold<'a>(
    daemon: &'a Daemon,
    class: Class,
    awaited_key: Option<CircuitId>,
    bytes: usize,
    obstacle: &mut Option<Obstacle>,
) -> Result<Room<'a>, Status> {
    daemon.request_budget.check_possible(class, bytes)?;
    let held_calls = &daemon.held_calls[class as usize];
    let _counted = held_calls.enter()?;
    let key_fails = || awaited_key.is_some_and(|key| daemon.failures.cause(key).is_some());
    let wait = async {
        loop {
            if let Some(circuit) = awaited_key {
                *obstacle = Some(Obstacle::Key);
                wait_for_key(daemon, circuit).await;
            }
            *obstacle = Some(Obstacle::FullQueue);
            let _turn = held_calls.turn.lock().await;
            while !key_fails() {
                daemon.request_budget.check_possible(class, bytes)?;
                match try_enter(daemon, class, bytes) {
                    Ok(room) => {
                        *obstacle = None;
                        return Ok(room);
                    }
                    Err(found) => *obstacle = Some(found),
                }
                sleep(ROOM_CHECK_INTERVAL).await;
            }
        }
    };
    tokio::select! {
        room = wait => room,
        refusal = last_refusal(daemon) => Err(refusal),
    }
}

fn try_enter(daemon: &Daemon, class: Class, bytes: usize) -> Result<Room<'_>, Obstacle> {
    let passing = daemon.gate.enter(class).ok_or(Obstacle::Drain)?;
    let place = (daemon.jobs.reserve_place(class)).ok_or(Obstacle::FullQueue)?;
    let Some(reservation) = daemon.request_budget.promise(class, bytes) else {
        daemon.request_budget.displace_slow_uploads(class);
        return Err(Obstacle::FullQueue);
    };
    Ok((passing, place, reservation))
}

/// Files that are missing may appear half downloaded, so they too must first give a proof.
async fn wait_for_key(daemon: &Daemon, circuit: CircuitId) {
    let _ = daemon.listing.subscribe().wait_for(Option::is_some).await;
    if !daemon.has_key(&daemon.engine.status(), circuit) {
        let cause = "its key files were missing, and have not given a proof yet";
        daemon.failures.record(circuit, cause.into());
    }
    daemon.failures.cleared(circuit).await;
}

/// The refusal of a call by a daemon that stops.
pub fn draining() -> Status {
    Status::unavailable("the daemon is shutting down")
}

/// The answer to a call that this daemon will never prove. It comes once the caller's next try is sure to
/// go to the next daemon.
pub async fn last_refusal(daemon: &Daemon) -> Status {
    daemon.closing().await;
    sleep(GOAWAY_HEAD_START).await;
    draining()
}
