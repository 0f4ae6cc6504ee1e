//! Many small jobs through a daemon that suffers faults, reloads and restarts.
//!
//! The run fails at the first wrong proof, at the first good request that is refused or lost, and at a
//! job that hangs. Restarts happen in the first half, so that in the second one process can show
//! whether its memory stays flat.

mod caller;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{ensure, Context, Result};
use cuzk_bench::table::Table;
use cuzk_core::filecoin::{CircuitId, Kind, Request};
use cuzk_gpu::faults::Fault;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use rustix::process::Signal;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::caller::{Caller, Fate, Sample};
use super::faulty;
use super::process::{DaemonProcess, PATIENCE};
use crate::support::harness::{self, Harness};
use crate::support::progress::Progress;
use crate::support::urgent::circuit_and_count;

const IN_FLIGHT: usize = 6;
const SAMPLES: usize = 8;
/// How often memory is measured in the second half, after once at its start.
const CHECKPOINTS: usize = 5;

#[derive(clap::Args)]
pub struct Arguments {
    /// The circuits, each with its share of the jobs
    #[arg(
        value_name = "CIRCUIT:SHARE",
        value_parser = circuit_and_count,
        default_values = ["wpost-2k:980", "winning-2k:14", "snap-2k:5", "porep-2k:1"]
    )]
    mix: Vec<(CircuitId, usize)>,
    /// The number of jobs. A third are simply awaited; the rest are cancelled, left by their callers or bad
    #[arg(long, default_value_t = 10_000, value_parser = harness::positive)]
    jobs: usize,
    /// The graceful restarts, which are spread over the first half of the jobs
    #[arg(long, default_value_t = 10)]
    restarts: usize,
    /// The reloads, which are spread over all jobs. Every third finds a bad file
    #[arg(long, default_value_t = 60)]
    reloads: usize,
    /// How often, in percent, a device flips a bit of a result, and how often it fails to allocate
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(..=20))]
    fault_percent: u8,
    #[command(flatten)]
    options: harness::Options,
}

pub fn run(arguments: &Arguments) -> Result<Table> {
    let harness = Harness::new(&arguments.options)?;
    let circuits: Vec<_> = arguments.mix.iter().map(|&(circuit, _)| circuit).collect();
    harness.prepare(&circuits)?;
    let mut samples = Vec::new();
    for &(circuit, share) in &arguments.mix {
        for json in harness.start_samples(circuit, SAMPLES).wait()? {
            samples.push((
                Arc::new(Sample::new(Request::from_json(&json, None)?)?),
                share,
            ));
        }
    }
    let posts = circuits
        .iter()
        .filter(|id| matches!(id.kind(), Kind::WindowPoSt | Kind::WinningPoSt));
    let settings = format!(
        "srs.preload = {:?}",
        posts.map(CircuitId::to_string).collect::<Vec<_>>()
    );

    let rate = (f64::from(arguments.fault_percent) / 100.0).to_string();
    let mut command = vec![std::env::current_exe()?.into()];
    command.extend(["cuzk", "--fault-rate", &rate, "--", "serve"].map(Into::into));
    command.extend(harness.program_options());
    harness.runtime.block_on(async {
        let daemon = DaemonProcess::start(command, &settings).await?;
        let device = daemon
            .when("answers", |_| true)
            .await?
            .devices
            .remove(0)
            .description;
        let soak = Soak {
            arguments,
            settings,
            samples,
            caller: Caller::connect(daemon.address()).await?,
            daemon: Arc::new(Mutex::new(daemon)),
            table: Table::new(format!(
                "{} mixed jobs through a daemon on {device}",
                arguments.jobs
            )),
            counts: BTreeMap::new(),
            jobs: JoinSet::new(),
            upsets: JoinSet::new(),
        };
        soak.run().await
    })
}

struct Soak<'a> {
    arguments: &'a Arguments,
    settings: String,
    samples: Vec<(Arc<Sample>, usize)>,
    caller: Caller,
    /// Whoever restarts or reloads it has the lock.
    daemon: Arc<Mutex<DaemonProcess>>,
    table: Table,
    counts: BTreeMap<String, usize>,
    jobs: JoinSet<Result<Vec<String>>>,
    upsets: JoinSet<Result<()>>,
}

/// Which of `count` events, spread evenly over `jobs`, come with this job.
fn events_at(job: usize, count: usize, jobs: usize) -> std::ops::Range<usize> {
    let before = |job: usize| ((2 * job * count + jobs) / (2 * jobs)).min(count);
    before(job)..before(job + 1)
}

impl Soak<'_> {
    async fn run(mut self) -> Result<Table> {
        let Arguments {
            jobs,
            restarts,
            reloads,
            ..
        } = *self.arguments;
        let half = jobs.div_ceil(2);
        let rng = &mut ChaCha8Rng::seed_from_u64(0);
        let start = Instant::now();
        let mut progress = Progress::new();
        for number in 0..jobs {
            self.finish_all_but(IN_FLIGHT - 1).await?;
            let sample = self
                .samples
                .choose_weighted(rng, |&(_, share)| share)?
                .0
                .clone();
            let job = self.caller.clone().call(sample, number, Fate::choose(rng));
            self.jobs.spawn(async move {
                let outcome = tokio::time::timeout(PATIENCE, job)
                    .await
                    .context("it hangs");
                outcome.flatten().with_context(|| format!("job {number}"))
            });
            events_at(number, restarts, half).for_each(|_| self.start_restart());
            events_at(number, reloads, jobs).for_each(|reload| self.start_reload(reload));

            let done = number + 1;
            let checkpoint_at = |point| half + point * (jobs - half) / CHECKPOINTS;
            if (0..=CHECKPOINTS).any(|point| checkpoint_at(point) == done) {
                self.measure_memory(done).await?;
            }
            progress.update(format_args!("{done} of {jobs} jobs"));
        }
        self.table
            .add("wall clock", start.elapsed().as_secs_f64(), "s");
        self.add_counts().await?;
        Ok(self.table)
    }

    async fn finish_all_but(&mut self, most: usize) -> Result<()> {
        while self.jobs.len() > most {
            tokio::select! {
                Some(upset) = self.upsets.join_next() => upset??,
                Some(job) = self.jobs.join_next() => {
                    for event in job?? {
                        *self.counts.entry(event).or_default() += 1;
                    }
                }
            }
        }
        Ok(())
    }

    fn start_restart(&mut self) {
        let daemon = self.daemon.clone();
        self.upsets
            .spawn(async move { daemon.lock().await.restart().await });
    }

    fn start_reload(&mut self, number: usize) {
        let (daemon, settings) = (self.daemon.clone(), self.settings.clone());
        self.upsets.spawn(async move {
            let mut daemon = daemon.lock().await;
            let (change, answer) = match number % 3 {
                0 => ("limits.queued_jobs = 100", "\"reloaded\""),
                1 => ("limits.queued_jobs = 32", "\"reloaded\""),
                _ => ("limits.queued_jobs = 'many'", "cannot reload"),
            };
            let answered = daemon.log()?.matches(answer).count();
            daemon.configure(&format!("{settings}\n{change}"))?;
            daemon.signal(Signal::HUP)?;
            let start = Instant::now();
            while daemon.log()?.matches(answer).count() == answered {
                ensure!(
                    start.elapsed() < PATIENCE,
                    "the daemon's log has no {answer} for {change}"
                );
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            daemon.configure(&settings)
        });
    }

    /// Waits until the daemon has nothing left of any job, and then measures it.
    async fn measure_memory(&mut self, done: usize) -> Result<()> {
        self.finish_all_but(0).await?;
        while let Some(upset) = self.upsets.join_next().await {
            upset??;
        }
        let daemon = self.daemon.lock().await;
        let now = daemon
            .when("ends its jobs", |now| {
                now.jobs.is_empty() && now.queued_bytes == 0
            })
            .await?;
        let keys: u64 = now.keys.iter().map(|key| key.host_bytes).sum();
        let name = format!("resident after {done} jobs");
        self.table.add_size(name, now.process.resident_bytes);
        if let Some(heap) = faulty::heap_bytes(daemon.directory()).await? {
            self.table
                .add_size("  allocated, beside loaded keys", heap.saturating_sub(keys));
        }
        let on_gpus = now.devices.iter().map(|device| device.memory_used);
        if let bytes @ 1.. = on_gpus.sum() {
            self.table.add_size("  device memory", bytes);
        }
        self.table.context.key = now.keys.first().map(|key| key.form.clone());
        Ok(())
    }

    async fn add_counts(&mut self) -> Result<()> {
        let daemon = self.daemon.lock().await;
        let log = daemon.log()?;
        let of_daemon = [
            (
                "flipped result bits",
                faulty::count(daemon.directory(), Fault::BitFlip),
            ),
            (
                "failed allocations",
                faulty::count(daemon.directory(), Fault::OutOfMemory),
            ),
            ("reloads", log.matches("\"reloaded\"").count()),
            (
                "reloads of a bad file",
                log.matches("cannot reload").count(),
            ),
            (
                "graceful restarts",
                log.matches("\"message\":\"stopped\"").count(),
            ),
        ];
        let of_jobs = self
            .counts
            .iter()
            .map(|(name, &count)| (name.as_str(), count));
        for (name, count) in of_jobs.chain(of_daemon) {
            self.table.add(name, count as f64, "");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_event_happens_once_and_within_its_jobs() {
        for (count, jobs) in [(0, 5), (2, 20), (10, 5000), (7, 3)] {
            let events =
                (0..2 * jobs).flat_map(|job| events_at(job, count, jobs).map(move |e| (job, e)));
            let (at, events): (Vec<_>, Vec<_>) = events.unzip();
            assert_eq!(events, Vec::from_iter(0..count));
            assert!(at.iter().all(|&job| job < jobs));
        }
    }
}
