//! Loads keys ahead of their requests, and proves a sample with each.

use std::collections::BTreeMap;
use std::future::Future;
use std::time::{Duration, Instant};

use cuzk_core::filecoin::{CircuitId, JobQueue, Kind, Request};
use cuzk_core::{Error, Label};

use super::class::Class;
use super::daemon::Daemon;
use super::key_files::Listing;
use super::monitor::JobInfo;
use crate::key_directory::default_preloads;
use crate::preload::load_key;
use crate::remote::status::describe_placement;

const QUEUE_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A key that could not be warmed up is tried again after this long, if its files have not changed.
const RETRY_INTERVAL: Duration = Duration::from_secs(10 * 60);

/// Repeats the daemon's own work while it is refused for a full queue. Clients' `PreloadSRS` calls
/// share the engine's default queue with it, and must not make it fail by filling that.
pub async fn when_admitted<F>(work: impl Fn() -> F) -> Result<(), Error>
where
    F: Future<Output = Result<(), Error>>,
{
    loop {
        match work().await {
            Err(Error::QueueFull { .. }) => tokio::time::sleep(QUEUE_RETRY_INTERVAL).await,
            outcome => return outcome,
        }
    }
}

/// The circuits of `srs.preload` or, if that is not set, the PoSts whose keys are there.
pub struct Preloads<'a> {
    daemon: &'a Daemon,
    /// What has become of each circuit that has been tried.
    attempts: BTreeMap<CircuitId, Attempt>,
    /// The files as they were before the last pass.
    listing: Listing,
}

enum Attempt {
    Warm,
    Failed(Instant),
}

impl<'a> Preloads<'a> {
    pub fn new(daemon: &'a Daemon) -> Self {
        Self {
            daemon,
            attempts: BTreeMap::new(),
            listing: Listing::new(),
        }
    }

    /// Unloads the circuits that are no longer to be preloaded, and warms up those that are due: first
    /// WinningPoSt's, for which sealing jobs are held back, then WindowPoSt's, and then the others. One
    /// that fails keeps no other from serving.
    pub async fn pass(&mut self) {
        let daemon = self.daemon;
        let mut listings = daemon.listing.subscribe();
        let listing = listings
            .wait_for(Option::is_some)
            .await
            .map(|listing| listing.clone());
        let listing = listing.ok().flatten().unwrap_or_default();
        // A key that is loaded outlives its files, so by default whatever is warm stays so.
        let by_default = || {
            let known = listing.keys().chain(self.attempts.keys());
            default_preloads(&known.copied().collect::<Vec<_>>())
        };
        let mut wanted = daemon.settings().preload.clone().unwrap_or_else(by_default);
        wanted.sort_by_key(|circuit| std::cmp::Reverse(Class::of(Some(circuit.kind())) as usize));

        let unwanted = self
            .attempts
            .extract_if(.., |circuit, _| !wanted.contains(circuit));
        for (circuit, _) in unwanted.collect::<Vec<_>>() {
            let unloaded = daemon.engine.evict(circuit).await.unwrap_or_default();
            daemon.warm_up_failures.lock().remove(&circuit.to_string());
            tracing::info!(%circuit, unloaded, "no longer preloaded");
        }
        for circuit in wanted {
            if circuit.kind() != Kind::WinningPoSt {
                daemon.let_sealing_in();
            }
            let is_due = match self.attempts.get(&circuit) {
                None => true,
                Some(Attempt::Warm) => false,
                Some(Attempt::Failed(at)) => {
                    at.elapsed() >= RETRY_INTERVAL
                        || listing.get(&circuit) != self.listing.get(&circuit)
                }
            };
            if is_due {
                self.attempt(circuit).await;
            }
        }
        daemon.let_sealing_in();
        self.listing = listing;
    }

    /// Makes a pass after each look at the key directory, and after each reload.
    pub async fn follow(mut self) {
        let mut listings = self.daemon.listing.subscribe();
        let mut settings = self.daemon.watch_settings();
        loop {
            tokio::select! {
                _ = listings.changed() => {}
                // Whoever reloads may have mended what kept a key from loading.
                _ = settings.changed() => self.listing.clear(),
            }
            self.pass().await;
        }
    }

    async fn attempt(&mut self, circuit: CircuitId) {
        let daemon = self.daemon;
        let attempt = match when_admitted(|| warm_up(daemon, circuit)).await {
            Ok(()) => {
                daemon.warm_up_failures.lock().remove(&circuit.to_string());
                Attempt::Warm
            }
            Err(error) => {
                let error = daemon.settings().memory.explain(&error);
                let earlier =
                    (daemon.warm_up_failures.lock()).insert(circuit.to_string(), error.clone());
                if earlier.as_ref() != Some(&error) {
                    tracing::error!(%circuit, error, "cannot preload the key; the others serve, and it is loaded when it can be");
                }
                Attempt::Failed(Instant::now())
            }
        };
        self.attempts.insert(circuit, attempt);
    }
}

/// Loads a key and proves a sample, which verifies only if key, circuit and device all work.
async fn warm_up(daemon: &Daemon, circuit: CircuitId) -> Result<(), Error> {
    let start = Instant::now();
    let sample = || tokio::task::spawn_blocking(move || Request::sample(circuit, 0));
    // A large sample takes seconds to make, which is not spent on a key that is missing.
    let is_listed = (daemon.listing.borrow().iter()).any(|listing| listing.contains_key(&circuit));
    let early_sample = is_listed.then(sample);
    load_key(&daemon.engine, circuit).await?;
    let sample = early_sample.unwrap_or_else(sample).await?;
    let label = Label::new(JobInfo::new(format!("warm-up-{circuit}"), &sample));
    let queue = JobQueue::new(&daemon.engine, 1);
    let (_slot, proof) = queue.submit_labelled(sample, Some(label))?;
    proof.await?;
    let keys = daemon.engine.status().keys;
    for key in keys.iter().filter(|key| key.name == circuit.to_string()) {
        let bytes = key.placement;
        let placement = describe_placement([bytes.device, bytes.host, bytes.file]);
        let seconds = start.elapsed().as_secs();
        tracing::info!(%circuit, device = key.device, key = %key.form, seconds, "warmed up: {placement}");
    }
    Ok(())
}
