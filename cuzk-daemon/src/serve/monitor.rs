//! Follows the engine's events, for the snapshot, the metrics and the `TIMELINE` log.

use std::collections::{BTreeMap, VecDeque};
use std::future::Future;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::timeline::{stage_names, Label, Log};
use cuzk_client::snapshot::{self, Partition, Phase, Process, Queue, Snapshot, Span, State};
use cuzk_client::wire::await_proof_response::Status as JobStatus;
use cuzk_client::wire::{index, KINDS};
use cuzk_core::filecoin::Request;
use cuzk_core::{Event, Stage, Status};
use parking_lot::Mutex;
use tracing_appender::non_blocking::NonBlocking;

use super::metrics::Metrics;

const KEPT_SPANS: usize = 400;
const MAX_REQUEST_ID_CHARS: usize = 200;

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
}

/// Where a job's time went before its first witness began.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub queued: Duration,
    pub loading: Duration,
    checking: Duration,
}

impl JobInfo {
    /// The client's name for the request, cut to a length that can be logged.
    pub fn request_id(request: &Request) -> String {
        request
            .request_id
            .chars()
            .take(MAX_REQUEST_ID_CHARS)
            .collect()
    }

    pub fn new(id: String, request: &Request) -> Arc<Self> {
        Arc::new(Self {
            label: Label {
                id,
                request_id: Self::request_id(request),
                kind: request.kind,
            },
            circuit: request
                .circuit()
                .map(|circuit| circuit.to_string())
                .unwrap_or_default(),
            admitted: Instant::now(),
            partitions: cuzk_filecoin::partitions(request).unwrap_or_default(),
            waits: Mutex::default(),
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
}

/// The parts of a snapshot that neither the engine nor the monitor knows.
pub struct DaemonStatus {
    pub phase: Phase,
    pub queued_bytes: u64,
    pub workers_per_device: usize,
}

pub struct Monitor {
    pub metrics: Metrics,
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
    pub fn new(timeline: NonBlocking) -> prometheus::Result<Self> {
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
        Ok(Self {
            metrics: Metrics::new()?,
            start,
            state,
        })
    }

    /// Counts a job that has ended with this status.
    pub fn count_ended(&self, job: &JobInfo, status: JobStatus) {
        let kind = index(job.label.kind);
        let queue = &mut self.state.lock().queues[kind];
        match status {
            JobStatus::Completed => {
                queue.completed += 1;
                self.metrics.add_proof(kind, job.admitted.elapsed());
            }
            JobStatus::Cancelled => queue.cancelled += 1,
            _ => queue.failed += 1,
        }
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
        partitions: (0..info.partitions).map(partition).collect(),
    }
}

/// Updates a job's waits and its partitions' states. At the end of a stage, `length` is its duration.
fn update_progress(info: &JobInfo, view: &mut snapshot::Job, event: &Event, length: Duration) {
    let waits = &mut *info.waits.lock();
    match event.stage {
        Stage::Check => waits.checking += length,
        Stage::Compile | Stage::LoadKey => waits.loading += length,
        Stage::Witness if !view.has_started() => {
            waits.queued =
                (event.at - info.admitted).saturating_sub(waits.checking + waits.loading);
        }
        _ => {}
    }
    let Some(partition) = event
        .partition
        .and_then(|index| view.partitions.get_mut(index))
    else {
        return;
    };
    let milliseconds = Some(length.as_millis() as u64);
    match (event.stage, event.is_end, event.kernel_time) {
        (Stage::Witness, false, _) => partition.state = State::Synthesizing,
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
