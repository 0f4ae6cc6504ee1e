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

use cuzk_core::filecoin::CircuitId;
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

/// Returns only if the miner refuses the first registration for a reason that will last. Later, a
/// miner that refuses is waited for, since the worker may hold its calls.
pub async fn maintain(worker: &Worker, concurrent: Option<NonZeroU16>) -> MinerError {
    let mut registered = None;
    let mut backoff = Backoff::brief();
    loop {
        learn_devices(worker, concurrent).await;
        match renew(worker, registered.as_ref()).await {
            Ok(sessions) => {
                registered = Some(sessions);
                backoff = Backoff::brief();
                tokio::time::sleep(HEARTBEAT).await;
            }
            Err(error) if registered.is_none() && error.is_lasting() => return error,
            Err(error) => backoff.pause(error).await,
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
    let mut backoff = Backoff::brief();
    loop {
        match renew_post(worker, session, &mut known).await {
            Ok(()) => {
                backoff = Backoff::brief();
                tokio::time::sleep(HEARTBEAT).await;
            }
            Err(error) if known.circuit.is_none() && error.is_lasting() => return error,
            Err(error) => backoff.pause(error).await,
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
    if known.circuit.is_none() {
        worker.miner.check().await?;
        let (_, size) = worker.miner.actor().await?;
        let mut circuits = CircuitId::all().filter(|circuit| circuit.kind() == session.kind);
        known.circuit = circuits.nth(size as usize);
    }
    let Some(circuit) = known.circuit else {
        return Ok(());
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
