//! Loads keys ahead of their requests, and proves a sample with each. A circuit that has failed gets
//! samples too, until one shows that it works again.

use std::collections::BTreeMap;
use std::future::Future;
use std::time::{Duration, Instant};

use cuzk_core::filecoin::{CircuitId, JobQueue, Kind, Request};
use cuzk_core::{Error, Label};

use super::listing::Listing;
use crate::engine::key_directory::{default_preloads, is_post};
use crate::engine::placement::describe_placement;
use crate::engine::preload::load_key;
use crate::serve::daemon::Daemon;
use crate::serve::jobs::class::Class;
use crate::serve::report::monitor::JobInfo;

const QUEUE_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The pauses after samples that failed, unless the key's files change. Each is twice the last.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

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
    /// The preloaded circuits whose sample has been proved, each with what was wrong with its files then.
    warm: BTreeMap<CircuitId, Option<String>>,
    /// The last attempt of each circuit that is to be tried again.
    failed: BTreeMap<CircuitId, FailedAttempt>,
    /// The files as they were before the last pass.
    listing: Listing,
}

struct FailedAttempt {
    at: Instant,
    pause: Duration,
    error: String,
}

impl<'a> Preloads<'a> {
    pub fn new(daemon: &'a Daemon) -> Self {
        Self {
            daemon,
            warm: BTreeMap::new(),
            failed: BTreeMap::new(),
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
        let wanted = self.update_wanted(&listing).await;
        let failing = daemon.failures.circuits().into_iter();
        let failing = failing.filter(|&circuit| {
            !wanted.contains(&circuit) && daemon.has_key(&daemon.engine.status(), circuit)
        });
        let mut circuits: Vec<_> = wanted.iter().copied().chain(failing).collect();
        circuits.sort_by_key(|circuit| std::cmp::Reverse(Class::of(Some(circuit.kind())) as usize));

        for circuit in circuits {
            if circuit.kind() != Kind::WinningPoSt {
                daemon.let_sealing_in();
            }
            let is_wanted = wanted.contains(&circuit);
            let is_due = if daemon.failures.cause(circuit).is_some() {
                let has_paused = |last: &FailedAttempt| last.at.elapsed() >= last.pause;
                self.failed.get(&circuit).is_none_or(has_paused)
                    || listing.get(&circuit) != self.listing.get(&circuit)
            } else {
                self.failed.remove(&circuit);
                is_wanted && !self.is_known_to_work(circuit)
            };
            if is_due {
                self.attempt(circuit, is_wanted).await;
            }
        }
        daemon.let_sealing_in();
        self.listing = listing;
    }

    /// Returns the circuits that are to be preloaded now, and unloads those that no longer are.
    async fn update_wanted(&mut self, listing: &Listing) -> Vec<CircuitId> {
        let daemon = self.daemon;
        let before = daemon.preloaded.lock().clone();
        // A key that is loaded outlives its files, so by default whatever was preloaded stays so.
        let by_default =
            || default_preloads(&Vec::from_iter(listing.keys().chain(&before).copied()));
        let wanted = daemon.settings().preload.clone().unwrap_or_else(by_default);
        daemon.preloaded.lock().clone_from(&wanted);
        for circuit in before.into_iter().filter(|old| !wanted.contains(old)) {
            let unloaded = daemon.engine.evict(circuit).await.unwrap_or_default();
            daemon.failures.clear(circuit);
            self.warm.remove(&circuit);
            tracing::info!(%circuit, unloaded, "no longer preloaded");
        }
        wanted
    }

    /// Whether a loaded key survives the damage to its files depends on what it still reads from them. A
    /// sample finds that out before a PoSt does.
    fn is_known_to_work(&self, circuit: CircuitId) -> bool {
        let now = self
            .problem_with_files(circuit)
            .filter(|_| is_post(circuit));
        (self.warm.get(&circuit)).is_some_and(|then| now.is_none() || *then == now)
    }

    fn problem_with_files(&self, circuit: CircuitId) -> Option<String> {
        let mut circuits = self.daemon.engine.status().circuits.into_iter();
        circuits
            .find(|status| status.name == circuit.to_string())?
            .problem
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

    async fn attempt(&mut self, circuit: CircuitId, is_wanted: bool) {
        let daemon = self.daemon;
        let last = self.failed.remove(&circuit);
        let before = self.problem_with_files(circuit);
        let Err(error) = when_admitted(|| warm_up(daemon, circuit, is_wanted)).await else {
            daemon.failures.clear(circuit);
            let throughout =
                before.filter(|before| self.problem_with_files(circuit).as_ref() == Some(before));
            self.warm.extend(is_wanted.then_some((circuit, throughout)));
            return;
        };
        let error = daemon.settings().memory.explain(&error);
        daemon.failures.record(circuit, error.clone());
        if last.as_ref().is_none_or(|last| last.error != error) {
            let verb = if is_wanted { "preload" } else { "prove with" };
            tracing::error!(%circuit, error, "cannot {verb} the key; the others serve, and it is loaded when it can be");
        }
        let pause = last.map_or(FIRST_PAUSE, |last| LONGEST_PAUSE.min(2 * last.pause));
        let at = Instant::now();
        self.failed
            .insert(circuit, FailedAttempt { at, pause, error });
    }
}

/// Loads a key and proves a sample, which verifies only if key, circuit and device all work. Only a key
/// that `is_wanted` is kept from eviction.
async fn warm_up(daemon: &Daemon, circuit: CircuitId, is_wanted: bool) -> Result<(), Error> {
    let start = Instant::now();
    let sample = || tokio::task::spawn_blocking(move || Request::sample(circuit, 0));
    // A large sample takes seconds to make, which is not spent on a key that is likely to fail.
    let is_likely_to_load = daemon.has_key(&daemon.engine.status(), circuit)
        && daemon.failures.cause(circuit).is_none();
    let early_sample = is_likely_to_load.then(sample);
    match is_wanted {
        true => load_key(&daemon.engine, circuit).await?,
        false => daemon.engine.preload(circuit).await?,
    }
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
