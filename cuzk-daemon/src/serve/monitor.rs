//! Follows the engine's events, and each request's outcome, for the snapshot, the metrics, the
//! history and the logs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::Future;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_client::history::{Outcome, Record};
use cuzk_client::snapshot::{
    self, KeyFiles, Partition, Phase, Process, Queue, Snapshot, Span, State,
};
use cuzk_client::wire::{index, kind_named, KINDS};
use cuzk_core::filecoin::Request;
use cuzk_core::{Event, Stage, Status};
use parking_lot::Mutex;
use tracing_appender::non_blocking::NonBlocking;

use super::history::{shortened_request_id, History};
use super::metrics::Metrics;
use super::output::log_outcome;
use crate::timeline::{stage_names, Label, Log};

const KEPT_SPANS: usize = 400;
/// How many records of each of the history's groups a snapshot has.
const RECENT_RECORDS: usize = 10;

tokio::task_local! {
    static CURRENT_JOB: Arc<JobInfo>;
}

/// What the log, the timeline and the snapshot say about a job.
pub struct JobInfo {
    pub label: Label,
    pub circuit: String,
    pub admitted: Instant,
    partitions: usize,
    waits: Mutex<Waits>,
    devices: Mutex<BTreeSet<usize>>,
}

/// Where a job's time went before its first worker began.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub queued: Duration,
    pub loading: Duration,
    checking: Duration,
}

impl JobInfo {
    pub fn new(id: String, request: &Request) -> Arc<Self> {
        Arc::new(Self {
            label: Label {
                id,
                request_id: shortened_request_id(&request.request_id),
                kind: request.kind,
            },
            circuit: request
                .circuit()
                .map(|circuit| circuit.to_string())
                .unwrap_or_default(),
            admitted: Instant::now(),
            partitions: cuzk_filecoin::partitions(request).unwrap_or_default(),
            waits: Mutex::default(),
            devices: Mutex::default(),
        })
    }

    /// Attributes to this job the events of the job that the engine admits during `admit`.
    pub fn sync_scope<T>(self: &Arc<Self>, admit: impl FnOnce() -> T) -> T {
        CURRENT_JOB.sync_scope(self.clone(), admit)
    }

    /// Like [`Self::sync_scope`], for a job that is admitted while `work` is polled.
    pub async fn scope<F: Future>(self: Arc<Self>, work: F) -> F::Output {
        CURRENT_JOB.scope(self, work).await
    }

    pub fn waits(&self) -> Waits {
        *self.waits.lock()
    }

    /// The devices that have worked on the job.
    pub fn devices(&self) -> Vec<usize> {
        self.devices.lock().iter().copied().collect()
    }
}

/// The parts of a snapshot that neither the engine nor the monitor knows.
pub struct DaemonStatus {
    pub phase: Phase,
    pub queued_bytes: u64,
    pub workers_per_device: usize,
    pub key_files: Vec<KeyFiles>,
}

pub struct Monitor {
    pub metrics: Metrics,
    pub history: History,
    start: Instant,
    state: Mutex<Records>,
}

struct Records {
    log: Log,
    timeline: NonBlocking,
    /// Keyed by the engine's job number.
    jobs: BTreeMap<u64, (Arc<JobInfo>, snapshot::Job)>,
    spans: VecDeque<(u64, Span)>,
    queues: [Queue; 4],
    kernel_seconds: BTreeMap<usize, f64>,
}

impl Monitor {
    pub fn new(timeline: NonBlocking, history: History) -> prometheus::Result<Self> {
        let start = Instant::now();
        let queue = |(_, kind, _): (_, &str, _)| Queue {
            kind: kind.into(),
            ..Queue::default()
        };
        let state = Mutex::new(Records {
            log: Log::new(start),
            timeline,
            jobs: BTreeMap::new(),
            spans: VecDeque::new(),
            queues: KINDS.map(queue),
            kernel_seconds: BTreeMap::new(),
        });
        let monitor = Self {
            metrics: Metrics::new()?,
            history,
            start,
            state,
        };
        for record in monitor.history.running() {
            monitor.finish(Record {
                outcome: Outcome::Failed,
                cause: Some("the daemon was killed or crashed while the job ran".into()),
                ..record
            });
        }
        Ok(monitor)
    }

    /// Remembers, counts and logs what has become of a request.
    pub fn finish(&self, mut record: Record) {
        self.history.add(&mut record);
        if let Some(kind) = record.kind.as_deref().and_then(kind_named) {
            let queue = &mut self.state.lock().queues[index(kind)];
            queue.late += u64::from(record.late);
            match record.outcome {
                Outcome::Completed => queue.completed += 1,
                Outcome::Cancelled => queue.cancelled += 1,
                Outcome::Refused => queue.refused += 1,
                Outcome::Failed | Outcome::Running => queue.failed += 1,
            }
        }
        log_outcome(&record);
    }

    /// Takes in one of the engine's events.
    pub fn observe(&self, event: Event) {
        let records = &mut *self.state.lock();
        let now = (event.at - self.start).as_secs_f64();
        if event.stage == Stage::Job && !event.is_end {
            if let Ok(info) = CURRENT_JOB.try_with(Arc::clone) {
                let view = view(&info, now);
                records.jobs.insert(event.job, (info, view));
            }
        }
        let job = records.jobs.get_mut(&event.job);
        let label = job.as_ref().map(|(info, _)| &info.label);
        let (lines, length) = records.log.lines(&event, label);
        // This writer never blocks or fails: it drops lines when its queue is full.
        let _ = records.timeline.write_all(lines.as_bytes());
        if let Some(length) = length {
            self.metrics.add_stage(event.stage, length);
        }
        if let Some((device, time)) = event.device.zip(event.kernel_time) {
            *records.kernel_seconds.entry(device).or_default() += time.as_secs_f64();
        }

        let Some((info, view)) = job else { return };
        update_progress(info, view, &event, length.unwrap_or_default());
        update_spans(&mut records.spans, view, &event, now);
        if event.stage == Stage::Job && event.is_end {
            records.jobs.remove(&event.job);
        }
    }

    /// Joins the monitor's records with the engine's status and the daemon's.
    pub fn snapshot(&self, status: Status, daemon: DaemonStatus) -> Snapshot {
        let process = Process::own();
        let recent = self.history.recent(RECENT_RECORDS);
        let records = self.state.lock();
        let mut queues = records.queues.to_vec();
        for (info, view) in records.jobs.values() {
            let queue = &mut queues[index(info.label.kind)];
            if view.has_started() {
                queue.in_progress += 1;
            } else {
                queue.pending += 1;
            }
        }
        let devices = status
            .devices
            .into_iter()
            .enumerate()
            .map(|(index, device)| snapshot::Device {
                ordinal: device.memory.map(|memory| memory.ordinal),
                description: device.description,
                fault: device.fault,
                memory_total: device.memory.map_or(0, |memory| memory.total),
                memory_budget: device.memory.map_or(0, |memory| memory.budget),
                memory_used: device.memory.map_or(0, |memory| memory.used),
                kernel_seconds: records
                    .kernel_seconds
                    .get(&index)
                    .copied()
                    .unwrap_or_default(),
            });
        let skipped = (status.skipped_devices.into_iter()).map(|gpu| snapshot::SkippedDevice {
            ordinal: gpu.ordinal,
            reason: gpu.reason,
        });
        let keys = status.keys.into_iter().map(|key| snapshot::Key {
            circuit: key.name,
            form: key.form.to_string(),
            device: key.device,
            device_bytes: key.placement.device,
            host_bytes: key.placement.host,
            file_bytes: key.placement.file,
            in_use: key.in_use,
            kept: key.kept,
            idle_seconds: if key.in_use {
                0.0
            } else {
                key.idle.as_secs_f64()
            },
        });
        Snapshot {
            version: env!("CARGO_PKG_VERSION").into(),
            phase: daemon.phase,
            uptime: self.start.elapsed().as_secs_f64(),
            process,
            host_memory_used: status.host_memory_used,
            host_memory_budget: status.host_memory_budget,
            queued_bytes: daemon.queued_bytes,
            workers_per_device: daemon.workers_per_device,
            queues,
            devices: devices.collect(),
            skipped_devices: skipped.collect(),
            keys: keys.collect(),
            jobs: records
                .jobs
                .values()
                .map(|(_, view)| view.clone())
                .collect(),
            spans: records.spans.iter().map(|(_, span)| span.clone()).collect(),
            key_files: daemon.key_files,
            recent,
        }
    }
}

/// Opens or closes the span of a worker's stage. `now` is in seconds since the daemon's start.
fn update_spans(spans: &mut VecDeque<(u64, Span)>, view: &snapshot::Job, event: &Event, now: f64) {
    let Some((device, worker)) = event.device.zip(event.worker) else {
        return;
    };
    if event.is_end {
        let is_own = |(job, span): &&mut (u64, Span)| {
            (*job, span.device, span.worker) == (event.job, device, worker)
        };
        if let Some((_, span)) = spans.iter_mut().rfind(is_own) {
            span.end = Some(now);
        }
        return;
    }
    let span = Span {
        job: view.id.clone(),
        kind: view.kind.clone(),
        stage: stage_names(event.stage).0.into(),
        partition: event.partition,
        device,
        worker,
        start: now,
        end: None,
    };
    spans.push_back((event.job, span));
    spans.drain(..spans.len().saturating_sub(KEPT_SPANS));
}

fn view(info: &JobInfo, admitted: f64) -> snapshot::Job {
    let partition = |index| Partition {
        index,
        ..Partition::default()
    };
    snapshot::Job {
        id: info.label.id.clone(),
        request_id: info.label.request_id.clone(),
        kind: KINDS[index(info.label.kind)].1.into(),
        circuit: info.circuit.clone(),
        admitted,
        state: "waiting".into(),
        partitions: (0..info.partitions).map(partition).collect(),
    }
}

/// Updates a job's waits, devices and states. At the end of a stage, `length` is its duration.
fn update_progress(info: &JobInfo, view: &mut snapshot::Job, event: &Event, length: Duration) {
    // A job whose witnesses are computed ahead, with no worker, is still waiting.
    let is_proving = event.worker.is_some();
    let waits = &mut *info.waits.lock();
    match event.stage {
        Stage::Check => waits.checking += length,
        Stage::Compile | Stage::LoadKey => waits.loading += length,
        _ if is_proving && !view.has_started() => {
            waits.queued =
                (event.at - info.admitted).saturating_sub(waits.checking + waits.loading);
        }
        _ => {}
    }
    if event.stage == Stage::Device {
        info.devices.lock().extend(event.device);
    }
    view.state = match (event.stage, event.is_end) {
        _ if is_proving || view.has_started() => "proving",
        (Stage::Check, false) => "checking",
        (Stage::Compile | Stage::LoadKey, false) => "loading key",
        _ => "waiting",
    }
    .into();
    let Some(partition) = event
        .partition
        .and_then(|index| view.partitions.get_mut(index))
    else {
        return;
    };
    let milliseconds = Some(length.as_millis() as u64);
    match (event.stage, event.is_end, event.kernel_time) {
        (Stage::Witness, true, _) if !is_proving => partition.synth_ms = milliseconds,
        (Stage::Witness, false, _) if is_proving => partition.state = State::Synthesizing,
        (Stage::Witness, true, _) => {
            partition.state = State::SynthDone;
            partition.synth_ms = milliseconds;
        }
        (Stage::Device, false, _) => partition.state = State::Gpu,
        (Stage::Device, true, Some(_)) => {
            partition.state = State::Done;
            partition.gpu_ms = milliseconds;
        }
        (Stage::Device, true, None) => partition.state = State::Failed,
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use cuzk_core::{Config, DeviceChoice, Engine};

    use super::*;

    /// Only an engine can make an event, so this takes the first of a request that it cannot prove.
    async fn some_event(mut request: Request) -> Event {
        let (sender, events) = std::sync::mpsc::channel();
        let config = Config::default().device(DeviceChoice::Cpu);
        let engine = Engine::new(config.timeline(move |event| _ = sender.send(event))).unwrap();
        request.vanilla_proofs.clear();
        engine.prove_filecoin(request).await.unwrap_err();
        events.try_recv().unwrap()
    }

    #[tokio::test]
    async fn a_job_whose_witness_is_computed_ahead_waits_until_it_has_a_worker() {
        let request = Request::sample("wpost-2k".parse().unwrap(), 1);
        let info = JobInfo::new("job".into(), &request);
        let mut view = view(&info, 0.0);
        let mut event = some_event(request).await;
        (event.stage, event.partition) = (Stage::Witness, Some(0));
        for (is_end, milliseconds) in [(false, 0), (true, 40)] {
            event.is_end = is_end;
            update_progress(
                &info,
                &mut view,
                &event,
                Duration::from_millis(milliseconds),
            );
            assert_eq!((&*view.state, view.has_started()), ("waiting", false));
        }
        assert_eq!(view.partitions[0].synth_ms, Some(40));

        (event.stage, event.is_end) = (Stage::Device, false);
        (event.device, event.worker) = (Some(0), Some(1));
        event.at = info.admitted + Duration::from_secs(3);
        update_progress(&info, &mut view, &event, Duration::ZERO);
        assert_eq!(
            (&*view.state, view.partitions[0].state),
            ("proving", State::Gpu)
        );
        assert_eq!(info.waits().queued, Duration::from_secs(3));
    }
}
