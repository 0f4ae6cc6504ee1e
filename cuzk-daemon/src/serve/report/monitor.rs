//! Follows the engine's events, and each request's outcome, for the snapshot, the metrics, the
//! history and the logs.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use cuzk_client::history::{Outcome, Record};
use cuzk_client::snapshot::{
    self, Derivation, KeyFiles, Partition, Phase, Process, Queue, Snapshot, Span,
};
use cuzk_client::wire::{index, KINDS};
use cuzk_core::filecoin::Request;
use cuzk_core::{Event, JobState, JobStatus, PartitionState, Status};
use parking_lot::Mutex;
use tracing_appender::non_blocking::NonBlocking;

use super::history::{as_lost, shortened_request_id, History};
use super::metrics::Metrics;
use super::outcome_log::log_outcome;
use crate::engine::timeline::{stage_names, Label, Log};

const KEPT_SPANS: usize = 400;
/// How many records of each of the history's groups a snapshot has.
const RECENT_RECORDS: usize = 10;

/// What the log, the timeline and the snapshot call a job. The engine's job carries it as its label.
pub struct JobInfo {
    pub label: Label,
    pub circuit: String,
    pub admitted: Instant,
    partitions: usize,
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
        })
    }
}

/// The parts of a snapshot that neither the engine nor the monitor knows.
pub struct DaemonStatus {
    pub phase: Phase,
    pub post_problems: Vec<String>,
    pub queued_bytes: u64,
    pub held_calls: u64,
    pub workers_per_device: usize,
    pub key_files: Vec<KeyFiles>,
    pub derivations: Vec<Derivation>,
}

pub struct Monitor {
    pub metrics: Metrics,
    pub history: History,
    start: Instant,
    /// The same moment in RFC 3339.
    started: String,
    host: String,
    state: Mutex<Records>,
}

struct Records {
    log: Log,
    timeline: NonBlocking,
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
            spans: VecDeque::new(),
            queues: KINDS.map(queue),
            kernel_seconds: BTreeMap::new(),
        });
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let monitor = Self {
            metrics: Metrics::new()?,
            history,
            start,
            started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            host: host.trim().into(),
            state,
        };
        let lost = monitor.history.running().into_iter().map(as_lost);
        lost.for_each(|record| monitor.finish(record));
        Ok(monitor)
    }

    /// Remembers, counts and logs what has become of a request.
    pub fn finish(&self, mut record: Record) {
        self.history.add(&mut record);
        if let Some(kind) = record.proof_kind() {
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
    pub fn observe(&self, event: Event, label: Option<&cuzk_core::Label>) {
        let records = &mut *self.state.lock();
        let label = label.and_then(|label| Some(&label.get::<JobInfo>()?.label));
        let (lines, length) = records.log.lines(&event, label);
        // This writer never blocks or fails: it drops lines when its queue is full.
        let _ = records.timeline.write_all(lines.as_bytes());
        if let Some(length) = length {
            self.metrics.add_stage(event.stage, length);
        }
        if let Some((device, time)) = event.device.zip(event.kernel_time) {
            *records.kernel_seconds.entry(device).or_default() += time.as_secs_f64();
        }
        if let Some(label) = label {
            let now = (event.at - self.start).as_secs_f64();
            update_spans(&mut records.spans, label, &event, now);
        }
    }

    /// Joins the monitor's records with the engine's status and the daemon's.
    pub fn snapshot(&self, status: Status, daemon: DaemonStatus) -> Snapshot {
        let process = Process::own();
        let history = self.history.summary(RECENT_RECORDS);
        let records = self.state.lock();
        let mut queues = records.queues.to_vec();
        let mut jobs = Vec::new();
        for job in &status.running {
            let Some(info) = job.label.as_ref().and_then(|label| label.get::<JobInfo>()) else {
                continue;
            };
            let view = view(info, job, self.start);
            let queue = &mut queues[index(info.label.kind)];
            if view.has_started() {
                queue.in_progress += 1;
            } else {
                queue.pending += 1;
            }
            jobs.push(view);
        }
        let devices = status
            .devices
            .into_iter()
            .enumerate()
            .map(|(index, device)| snapshot::Device {
                ordinal: device.memory.map(|memory| memory.ordinal),
                profile: (device.profile).and_then(|profile| serde_json::to_value(profile).ok()),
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
            reason: gpu.reason.to_string(),
        });
        let keys = status.keys.into_iter().map(|key| snapshot::LoadedKey {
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
            build: crate::version::build(),
            host: self.host.clone(),
            started: self.started.clone(),
            phase: daemon.phase,
            post_problems: daemon.post_problems,
            uptime: self.start.elapsed().as_secs_f64(),
            process,
            host_memory_used: status.host_memory_used,
            host_memory_budget: status.host_memory_budget,
            queued_bytes: daemon.queued_bytes,
            held_calls: daemon.held_calls,
            workers_per_device: daemon.workers_per_device,
            queues,
            devices: devices.collect(),
            skipped_devices: skipped.collect(),
            keys: keys.collect(),
            jobs,
            spans: records.spans.iter().map(|(_, span)| span.clone()).collect(),
            key_files: daemon.key_files,
            derivations: daemon.derivations,
            recent: history.recent,
            earlier_records: history.earlier_records,
            history_problem: history.problem,
            speeds: history.speeds,
            post_trouble: history.post_trouble,
        }
    }
}

/// Opens or closes the span of a worker's stage. `now` is in seconds since the daemon's start.
fn update_spans(spans: &mut VecDeque<(u64, Span)>, label: &Label, event: &Event, now: f64) {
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
        job: label.id.clone(),
        kind: KINDS[index(label.kind)].1.into(),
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

/// A job as the snapshot shows it. `start` is the daemon's.
fn view(info: &JobInfo, job: &JobStatus, start: Instant) -> snapshot::Job {
    let milliseconds = |time: Duration| time.as_millis() as u64;
    let partition = |index: usize| {
        let status = job.partitions.get(index).copied().unwrap_or_default();
        Partition {
            index,
            state: match status.state {
                PartitionState::Pending => snapshot::PartitionState::Pending,
                PartitionState::Witness => snapshot::PartitionState::Synthesizing,
                PartitionState::WaitingForDevice => snapshot::PartitionState::SynthDone,
                PartitionState::OnDevice => snapshot::PartitionState::Gpu,
                PartitionState::Done => snapshot::PartitionState::Done,
                PartitionState::Failed => snapshot::PartitionState::Failed,
            },
            synth_ms: status.witness_time.map(milliseconds),
            gpu_ms: status.device_time.map(milliseconds),
        }
    };
    let state = match job.state {
        JobState::Waiting => "waiting",
        JobState::Checking => "checking",
        JobState::LoadingKey => "loading key",
        JobState::Proving => "proving",
    };
    snapshot::Job {
        id: info.label.id.clone(),
        request_id: info.label.request_id.clone(),
        kind: KINDS[index(info.label.kind)].1.into(),
        circuit: info.circuit.clone(),
        admitted: (job.admitted - start).as_secs_f64(),
        state: state.into(),
        partitions: (0..info.partitions).map(partition).collect(),
    }
}
