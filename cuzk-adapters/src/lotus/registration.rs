//! Keeps the worker registered with the miner, which forgets its workers when it restarts.
//!
//! The miner sends a task that it has prepared for a session to that session's URL, even if another process
//! listens there by then. So each session's id begins with a checksum of its URL, by which a worker knows
//! the sessions of its predecessors.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::num::NonZeroU16;
use std::sync::atomic::Ordering;
use std::time::Duration;

use cuzk_filecoin::CircuitId;
use reqwest::Url;
use uuid::Uuid;

use super::miner::{unreachable, MinerError};
use super::post_session::PostSession;
use super::resources::Offer;
use super::server::SEALING_PATH;
use super::worker::Worker;
use crate::backoff::Backoff;
use crate::blocking;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// How long a registration waits for a daemon that does not answer.
const DEVICES_TIMEOUT: Duration = Duration::from_secs(3);

/// The miner's session and the worker's. A registration lasts until either changes.
type Sessions = (String, Uuid);

/// Decides what follows each attempt to renew a registration.
struct Renewals(Backoff);

impl Renewals {
    /// Waits until the next attempt is due. It fails if the miner refuses for a reason that will last,
    /// unless the miner `has_answered` before: that one is waited for, since the worker may hold its calls.
    async fn pause(
        &mut self,
        outcome: Result<(), MinerError>,
        has_answered: bool,
    ) -> Result<(), MinerError> {
        match outcome {
            Ok(()) => {
                self.0 = Backoff::brief();
                tokio::time::sleep(HEARTBEAT).await;
            }
            Err(error) if !has_answered && error.is_lasting() => return Err(error),
            Err(error) => self.0.pause(format!("{error}; {}", error.fix())).await,
        }
        Ok(())
    }
}

/// Returns only if the miner refuses the first registration for a reason that will last.
pub async fn maintain(worker: &Worker, concurrent: Option<NonZeroU16>) -> MinerError {
    let mut registered = None;
    let mut renewals = Renewals(Backoff::brief());
    loop {
        learn_devices(worker, concurrent).await;
        let outcome = renew(worker, registered.as_ref()).await;
        let outcome = outcome.map(|sessions| registered = Some(sessions));
        if let Err(error) = renewals.pause(outcome, registered.is_some()).await {
            return error;
        }
    }
}

/// Sizes the offer for the daemon's devices when it first answers, which may be long after the start.
async fn learn_devices(worker: &Worker, concurrent: Option<NonZeroU16>) {
    if !worker.offer.lock().devices.is_empty() {
        return;
    }
    match tokio::time::timeout(DEVICES_TIMEOUT, worker.prover.devices()).await {
        Ok(Ok(devices)) if !devices.is_empty() => {
            *worker.offer.lock() = Offer::new(concurrent, devices);
        }
        _ => tracing::debug!("the daemon has not named its devices"),
    }
}

async fn renew(worker: &Worker, registered: Option<&Sessions>) -> Result<Sessions, MinerError> {
    // The session is read first, so that a restart during the registration is seen the next time.
    let mut sessions = (worker.miner.session().await?, worker.offer.lock().session);
    if registered == Some(&sessions) {
        return Ok(sessions);
    }
    worker.tokens.forget();
    let miner = worker.miner.check().await?;
    let url = own_url(worker, SEALING_PATH).await?;
    sessions.1 = session_at(&url, sessions.1);
    worker.offer.lock().session = sessions.1;
    worker.miner.connect_worker(&url).await?;
    let offer = worker.offer.lock().clone();
    let (devices, concurrent) = (offer.devices.len(), offer.concurrent);
    tracing::info!(devices, concurrent, "registered as {url} with {miner}");
    if devices == 0 {
        tracing::warn!("the daemon does not answer yet; tasks will wait for it");
    }
    Ok(sessions)
}

/// The same for a PoSt. It goes on while the worker drains, since it also watches the daemon.
pub async fn maintain_post(worker: &Worker, session: &PostSession) -> MinerError {
    let mut known = PostRegistration::default();
    let mut renewals = Renewals(Backoff::brief());
    loop {
        let outcome = renew_post(worker, session, &mut known).await;
        if let Err(error) = renewals.pause(outcome, known.circuit.is_some()).await {
            return error;
        }
    }
}

#[derive(Default)]
struct PostRegistration {
    /// The one for the miner's sector size.
    circuit: Option<CircuitId>,
    /// The miner's session at the last registration.
    miner_session: Option<String>,
}

async fn renew_post(
    worker: &Worker,
    session: &PostSession,
    known: &mut PostRegistration,
) -> Result<(), MinerError> {
    let circuit = match known.circuit {
        Some(circuit) => circuit,
        None => {
            worker.miner.check().await?;
            let (_, circuit) = worker.miner.actor(session.kind).await?;
            *known.circuit.insert(circuit)
        }
    };
    // The miner refuses a worker whose `Session` fails.
    let can_prove = session.check_daemon(circuit).await;
    let miner_session = Some(worker.miner.session().await?);
    if can_prove
        && known.miner_session != miner_session
        && !session.is_stopping.load(Ordering::Relaxed)
    {
        worker.tokens.forget();
        let url = own_url(worker, session.path()).await?;
        worker.miner.connect_worker(&url).await?;
        known.miner_session = miner_session;
        tracing::info!("registered for {} as {url}", session.kind);
    }
    Ok(())
}

/// Whether the miner has tasks that it may yet send to this worker's URL.
pub async fn has_unsent_tasks(worker: &Worker) -> Result<bool, MinerError> {
    let sessions = worker.miner.sessions_with_unsent_tasks().await?;
    let url = own_url(worker, SEALING_PATH).await?;
    Ok(sessions.iter().any(|&id| id == session_at(&url, id)))
}

/// Marks a session's id as belonging to this URL.
fn session_at(url: &str, id: Uuid) -> Uuid {
    let (_, second, third, rest) = id.as_fields();
    Uuid::from_fields(crc32fast::hash(url.as_bytes()), second, third, rest)
}

async fn own_url(worker: &Worker, path: &str) -> Result<String, MinerError> {
    let (listening, miner) = (worker.listening, worker.miner.url().clone());
    let address = blocking(move || reachable_address(listening, &miner)).await;
    let address = address.map_err(|error| unreachable(worker.miner.url(), &error))?;
    Ok(format!("http://{address}{path}"))
}

/// The worker's address for the miner. Of all interfaces, it is the one that leads to the miner.
fn reachable_address(listening: SocketAddr, miner: &Url) -> io::Result<SocketAddr> {
    if !listening.ip().is_unspecified() {
        return Ok(listening);
    }
    // Connecting a UDP socket chooses a route, and sends nothing.
    let socket = UdpSocket::bind((listening.ip(), 0))?;
    socket.connect(&*miner.socket_addrs(|| None)?)?;
    let ip = socket.local_addr()?.ip().to_canonical();
    Ok(SocketAddr::new(ip, listening.port()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_on_all_interfaces_names_the_one_that_leads_to_the_miner() {
        let miner = UdpSocket::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", miner.local_addr().unwrap());
        let address = reachable_address("0.0.0.0:3456".parse().unwrap(), &url.parse().unwrap());
        assert_eq!(address.unwrap().to_string(), "127.0.0.1:3456");
    }
}
