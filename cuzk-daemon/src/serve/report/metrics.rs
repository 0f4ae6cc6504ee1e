//! Prometheus metrics. No label contains text from a client, so their number is bounded.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::time::Duration;

use cuzk_client::snapshot::{
    Derivation, DerivationState, Device, KeyFiles, LoadedKey, Phase, Queue, Snapshot,
};
use cuzk_client::wire::KINDS;
use cuzk_core::Stage;
use parking_lot::Mutex;
use prometheus::{
    exponential_buckets, CounterVec, GaugeVec, HistogramOpts, HistogramVec, IntCounter, Opts,
    Registry, Result, TextEncoder,
};

use crate::engine::timeline::stage_names;

/// How many recent proofs of each kind the summary of durations covers.
const RECENT_PROOFS: usize = 1000;
const SUMMARY: &str = "cuzk_proof_duration_seconds";

/// The metrics that cannot be derived from a snapshot.
pub struct Metrics {
    pub refused: IntCounter,
    stages: HistogramVec,
    durations: Mutex<[VecDeque<Duration>; 4]>,
}

type Rows = Vec<(Vec<String>, f64)>;

/// One scrape's metrics.
struct Scrape(Registry);

impl Scrape {
    fn gauges(&self, name: &str, help: &str, labels: &[&str], rows: Rows) -> Result<()> {
        let family = GaugeVec::new(Opts::new(name, help), labels)?;
        rows.iter()
            .for_each(|(labels, value)| family.with_label_values(labels).set(*value));
        self.0.register(Box::new(family))
    }

    fn counters(&self, name: &str, help: &str, labels: &[&str], rows: Rows) -> Result<()> {
        let family = CounterVec::new(Opts::new(name, help), labels)?;
        rows.iter()
            .for_each(|(labels, value)| family.with_label_values(labels).inc_by(*value));
        self.0.register(Box::new(family))
    }

    fn gauge(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.gauges(name, help, &[], vec![(Vec::new(), value)])
    }

    fn counter(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.counters(name, help, &[], vec![(Vec::new(), value)])
    }

    fn jobs(&self, queues: &[Queue]) -> Result<()> {
        let sum = |of: fn(&Queue) -> u64| queues.iter().map(of).sum::<u64>() as f64;
        let by_kind = |of: fn(&Queue) -> u64| {
            let row = |(queue, kind): (_, (_, _, &str))| (vec![kind.2.into()], of(queue) as f64);
            queues.iter().zip(KINDS).map(row).collect()
        };
        let kind = &["proof_kind"];
        self.counter(
            "cuzk_proofs_completed_total",
            "Proofs returned",
            sum(|q| q.completed),
        )?;
        self.counter(
            "cuzk_proofs_failed_total",
            "Jobs that failed",
            sum(|q| q.failed),
        )?;
        self.counters(
            "cuzk_proofs_completed",
            "Proofs returned",
            kind,
            by_kind(|q| q.completed),
        )?;
        self.counters(
            "cuzk_proofs_failed",
            "Jobs that failed",
            kind,
            by_kind(|q| q.failed),
        )?;
        self.counters(
            "cuzk_proofs_cancelled_total",
            "Jobs cancelled or abandoned",
            kind,
            by_kind(|q| q.cancelled),
        )?;
        self.counters(
            "cuzk_proofs_refused_total",
            "Requests that were not admitted, for any reason",
            kind,
            by_kind(|q| q.refused),
        )?;
        self.counters(
            "cuzk_proofs_late_total",
            "Requests that missed their caller's deadline, or the chain's",
            kind,
            by_kind(|q| q.late),
        )?;
        self.gauge(
            "cuzk_queue_depth",
            "Jobs of which no partition has started",
            sum(|q| q.pending.into()),
        )?;
        self.gauge(
            "cuzk_running_jobs",
            "Other unfinished jobs",
            sum(|q| q.in_progress.into()),
        )
    }

    fn devices(&self, now: &Snapshot) -> Result<()> {
        let each = |of: fn(&Device) -> f64| {
            let devices = now.devices.iter().enumerate();
            devices
                .map(|(index, device)| (vec![index.to_string()], of(device)))
                .collect()
        };
        let device = &["device"];
        self.gauge(
            "cuzk_gpu_workers",
            "Workers of all devices",
            (now.workers_per_device * now.devices.len()) as f64,
        )?;
        self.gauges(
            "cuzk_device_in_service",
            "0 after a failed self-test",
            device,
            each(|d| d.fault.is_none().into()),
        )?;
        self.gauges(
            "cuzk_device_memory_used_bytes",
            "Taken of a GPU's budget",
            device,
            each(|d| d.memory_used as f64),
        )?;
        self.gauges(
            "cuzk_device_memory_budget_bytes",
            "A GPU's budget",
            device,
            each(|d| d.memory_budget as f64),
        )?;
        self.counters(
            "cuzk_device_kernel_seconds_total",
            "Its rate is the device's use",
            device,
            each(|d| d.kernel_seconds),
        )?;
        self.gauge(
            "cuzk_skipped_devices",
            "GPUs that were found but cannot be used",
            now.skipped_devices.len() as f64,
        )
    }

    fn keys(&self, keys: &[LoadedKey]) -> Result<()> {
        // While the daemon switches to a derived key, a circuit has two keys on one device.
        let mut places = BTreeMap::<_, f64>::new();
        let mut forms = Vec::new();
        for key in keys {
            let labels =
                |last: &str| vec![key.circuit.clone(), key.device.to_string(), last.into()];
            for (place, bytes) in [
                ("device", key.device_bytes),
                ("host", key.host_bytes),
                ("file", key.file_bytes),
            ] {
                *places.entry(labels(place)).or_default() += bytes as f64;
            }
            forms.push((labels(&key.form), 1.0));
        }
        self.gauges(
            "cuzk_key_bytes",
            "Where loaded keys are",
            &["circuit", "device", "place"],
            places.into_iter().collect(),
        )?;
        self.gauges(
            "cuzk_key_info",
            "Whether each loaded key is the stock or the derived one",
            &["circuit", "device", "key"],
            forms,
        )
    }

    fn key_files(&self, files: &[KeyFiles]) -> Result<()> {
        let each = |holds: fn(&KeyFiles) -> bool| {
            let row = |files: &KeyFiles| (vec![files.circuit.clone()], holds(files).into());
            files.iter().map(row).collect()
        };
        self.gauges(
            "cuzk_key_missing",
            "1 if a circuit that the machine is meant to prove has no key files",
            &["circuit"],
            each(|files| files.missing),
        )?;
        self.gauges(
            "cuzk_key_unusable",
            "1 if a circuit's key files are there but cannot be loaded",
            &["circuit"],
            each(|files| files.problem.is_some()),
        )?;
        self.gauges(
            "cuzk_key_files_stalled",
            "1 while the file system of a circuit's key does not answer",
            &["circuit"],
            each(|files| files.stalled_seconds.is_some()),
        )
    }

    fn derivations(&self, derivations: &[Derivation]) -> Result<()> {
        let states = |one: &Derivation| {
            let labels = |state: DerivationState| vec![one.circuit.clone(), state.name().into()];
            DerivationState::ALL.map(|state| (labels(state), (state == one.state).into()))
        };
        self.gauges(
            "cuzk_key_derivation",
            "1 for the state of each key that the daemon derives",
            &["circuit", "state"],
            derivations.iter().flat_map(states).collect(),
        )?;
        let progress = |one: &Derivation| (vec![one.circuit.clone()], one.progress);
        self.gauges(
            "cuzk_key_derivation_progress",
            "How far that has come, from 0 to 1",
            &["circuit"],
            derivations.iter().map(progress).collect(),
        )
    }

    fn host(&self, now: &Snapshot) -> Result<()> {
        let build = now.build.clone();
        let labels = vec![
            build.version,
            build.commit.unwrap_or_default(),
            build.cuda.unwrap_or_default(),
            build.architectures.join(","),
        ];
        self.gauges(
            "cuzk_build_info",
            "Which program runs",
            &["version", "commit", "cuda", "architectures"],
            vec![(labels, 1.0)],
        )?;
        self.gauge("cuzk_uptime_seconds", "Since the start", now.uptime)?;
        self.gauge(
            "cuzk_oldest_job_seconds",
            "The age of the oldest job that waits or runs",
            now.jobs
                .first()
                .map_or(0.0, |job| now.uptime - job.admitted),
        )?;
        self.gauge(
            "cuzk_ready",
            "1 while health says SERVING",
            (now.phase == Phase::Serving && now.post_problems.is_empty()).into(),
        )?;
        self.gauge(
            "cuzk_post_problems",
            "The reasons why a PoSt that this machine is meant to prove would fail",
            now.post_problems.len() as f64,
        )?;
        self.gauge(
            "cuzk_queued_bytes",
            "Requests that are received, wait or run",
            now.queued_bytes as f64,
        )?;
        self.gauge(
            "cuzk_held_calls",
            "Calls that wait for their key, for room or for the next daemon",
            now.held_calls as f64,
        )?;
        self.gauge(
            "cuzk_host_memory_used_bytes",
            "Taken of the host's budget",
            now.host_memory_used as f64,
        )?;
        self.gauge(
            "cuzk_host_memory_budget_bytes",
            "The host's budget",
            now.host_memory_budget as f64,
        )?;
        self.gauge(
            "process_resident_memory_bytes",
            "Resident memory",
            now.process.resident_bytes as f64,
        )?;
        self.counter(
            "process_cpu_seconds_total",
            "User and system time",
            now.process.cpu_seconds,
        )
    }
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let stages = HistogramOpts::new("cuzk_stage_seconds", "The length of each stage");
        Ok(Self {
            refused: IntCounter::new(
                "cuzk_requests_refused_total",
                "Calls refused for lack of room",
            )?,
            stages: HistogramVec::new(
                stages.buckets(exponential_buckets(1.0 / 256.0, 2.0, 18)?),
                &["stage"],
            )?,
            durations: Mutex::default(),
        })
    }

    pub fn add_stage(&self, stage: Stage, length: Duration) {
        self.stages
            .with_label_values(&[stage_names(stage).0])
            .observe(length.as_secs_f64());
    }

    pub fn add_proof(&self, kind: usize, length: Duration) {
        let recent = &mut self.durations.lock()[kind];
        recent.push_back(length);
        recent.drain(..recent.len().saturating_sub(RECENT_PROOFS));
    }

    pub fn text(&self, now: &Snapshot) -> Result<String> {
        let scrape = Scrape(Registry::new());
        scrape.0.register(Box::new(self.refused.clone()))?;
        scrape.0.register(Box::new(self.stages.clone()))?;
        scrape.jobs(&now.queues)?;
        scrape.devices(now)?;
        scrape.keys(&now.keys)?;
        scrape.key_files(&now.key_files)?;
        scrape.derivations(&now.derivations)?;
        scrape.host(now)?;
        let mut text = TextEncoder::new().encode_to_string(&scrape.0.gather())?;

        // The prometheus crate has no summary type, so this one is built by hand.
        let _ = writeln!(
            text,
            "# HELP {SUMMARY} The last {RECENT_PROOFS} proofs\n# TYPE {SUMMARY} summary"
        );
        for (recent, (.., kind)) in self.durations.lock().iter().zip(KINDS) {
            let sum = recent.iter().sum::<Duration>().as_secs_f64();
            let _ = writeln!(text, "{SUMMARY}_sum{{proof_kind=\"{kind}\"}} {sum}");
            let _ = writeln!(
                text,
                "{SUMMARY}_count{{proof_kind=\"{kind}\"}} {}",
                recent.len()
            );
        }
        Ok(text)
    }
}
