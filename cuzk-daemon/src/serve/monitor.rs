//! Follows the engine's events, for the snapshot, the metrics and the `TIMELINE` log.

use std::collections::{BTreeMap, VecDeque};
use std::future::Future;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use cuzk_core::filecoin::Request;
use cuzk_core::{Event, Stage, Status};
use cuzk_daemon::snapshot::{self, Partition, Phase, Process, Queue, Snapshot, Span, State};
use cuzk_daemon::timeline::{stage_names, Label, Log};
use cuzk_daemon::wire::await_proof_response::Status as Ending;
use cuzk_daemon::wire::{index, KINDS};
use cuzk_gpu::lock;

use super::metrics::Metrics;
use super::output::Lines;
use super::Daemon;

const KEPT_SPANS: usize = 400;
const LONGEST_NAME: usize = 200;

tokio::task_local! {
    static CURRENT: Arc<Tracked>;
}

/// A job as people know it.
pub struct Tracked {
    pub label: Label,
    pub circuit: String,
    pub admitted: Instant,
    partitions: usize,
    waits: Mutex<Waits>,
}

/// What preceded a job's first witness.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub queued: Duration,
    pub loading: Duration,
    checking: Duration,
}

impl Tracked {
    pub fn name(request: &Request) -> String {
        request.request_id.chars().take(LONGEST_NAME).collect()
    }

    pub fn new(id: String, request: &Request) -> Arc<Self> {
        let (request_id, kind) = (Self::name(request), request.kind);
        Arc::new(Self {
            label: Label {
                id,
                request_id,
                kind,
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

    /// Has the engine's job that `work` starts count as this one.
    pub async fn around<F: Future>(self: Arc<Self>, work: F) -> F::Output {
        CURRENT.scope(self, work).await
    }

    pub fn waits(&self) -> Waits {
        *lock(&self.waits)
    }
}

pub struct Monitor {
    pub metrics: Metrics,
    start: Instant,
    timeline: Lines,
    state: Mutex<Records>,
}

struct Records {
    log: Log,
    /// By the engine's numbers.
    jobs: BTreeMap<u64, (Arc<Tracked>, snapshot::Job)>,
    spans: VecDeque<(u64, Span)>,
    queues: [Queue; 4],
    kernel_seconds: BTreeMap<usize, f64>,
}

impl Monitor {
    pub fn new(timeline: Lines) -> prometheus::Result<Self> {
        let start = Instant::now();
        let queue = |(_, kind, _): (_, &str, _)| Queue {
            kind: kind.into(),
            ..Queue::default()
        };
        let state = Mutex::new(Records {
            log: Log::new(start),
            jobs: BTreeMap::new(),
            spans: VecDeque::new(),
            queues: KINDS.map(queue),
            kernel_seconds: BTreeMap::new(),
        });
        Ok(Self {
            metrics: Metrics::new()?,
            start,
            timeline,
            state,
        })
    }

    pub fn count(&self, job: &Tracked, ending: Ending) {
        let kind = index(job.label.kind);
        let queue = &mut lock(&self.state).queues[kind];
        match ending {
            Ending::Completed => {
                queue.completed += 1;
                self.metrics.add_proof(kind, job.admitted.elapsed());
            }
            Ending::Cancelled => queue.cancelled += 1,
            _ => queue.failed += 1,
        }
    }

    pub fn observe(&self, event: Event) {
        let (records, now) = (
            &mut *lock(&self.state),
            (event.at - self.start).as_secs_f64(),
        );
        if let (Stage::Job, false, Ok(tracked)) =
            (event.stage, event.is_end, CURRENT.try_with(Arc::clone))
        {
            let view = view(&tracked, now);
            records.jobs.insert(event.job, (tracked, view));
        }
        let job = records.jobs.get_mut(&event.job);
        let (lines, length) = records
            .log
            .lines(&event, job.as_ref().map(|(tracked, _)| &tracked.label));
        self.timeline.send(lines.into());
        if let Some(length) = length {
            self.metrics.add_stage(event.stage, length);
        }
        if let Some((device, time)) = event.device.zip(event.kernel_time) {
            *records.kernel_seconds.entry(device).or_default() += time.as_secs_f64();
        }

        let Some((tracked, view)) = job else { return };
        follow(tracked, view, &event, length.unwrap_or_default());
        if let Some((device, worker)) = event.device.zip(event.worker) {
            let spans = &mut records.spans;
            if event.is_end {
                let own = |(job, span): &&mut (u64, Span)| {
                    (*job, span.device, span.worker) == (event.job, device, worker)
                };
                spans
                    .iter_mut()
                    .rfind(own)
                    .into_iter()
                    .for_each(|(_, span)| span.end = Some(now));
            } else {
                let (job, kind, stage) = (
                    view.id.clone(),
                    view.kind.clone(),
                    stage_names(event.stage).0.into(),
                );
                let span = Span {
                    job,
                    kind,
                    stage,
                    partition: event.partition,
                    device,
                    worker,
                    start: now,
                    end: None,
                };
                spans.push_back((event.job, span));
                spans.drain(..spans.len().saturating_sub(KEPT_SPANS));
            }
        }
        if event.stage == Stage::Job && event.is_end {
            records.jobs.remove(&event.job);
        }
    }
}

fn view(tracked: &Tracked, admitted: f64) -> snapshot::Job {
    let partition = |index| Partition {
        index,
        ..Partition::default()
    };
    snapshot::Job {
        id: tracked.label.id.clone(),
        request_id: tracked.label.request_id.clone(),
        kind: KINDS[index(tracked.label.kind)].1.into(),
        circuit: tracked.circuit.clone(),
        admitted,
        partitions: (0..tracked.partitions).map(partition).collect(),
    }
}

/// Moves a job's waits and its partitions' states on. `length` is that of a stage that ends.
fn follow(tracked: &Tracked, view: &mut snapshot::Job, event: &Event, length: Duration) {
    let waits = &mut *lock(&tracked.waits);
    match event.stage {
        Stage::Check => waits.checking += length,
        Stage::Compile | Stage::LoadKey => waits.loading += length,
        Stage::Witness if !view.has_started() => {
            waits.queued =
                (event.at - tracked.admitted).saturating_sub(waits.checking + waits.loading);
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
            (partition.state, partition.synth_ms) = (State::SynthDone, milliseconds)
        }
        (Stage::Device, false, _) => partition.state = State::Gpu,
        (Stage::Device, true, Some(_)) => {
            (partition.state, partition.gpu_ms) = (State::Done, milliseconds)
        }
        (Stage::Device, true, None) => partition.state = State::Failed,
        _ => {}
    }
}

impl Daemon {
    pub fn snapshot(&self) -> Snapshot {
        let (status, process, phase): (Status, _, Phase) =
            (self.engine.status(), Process::own(), *self.phase.borrow());
        let records = lock(&self.monitor.state);
        let mut queues = records.queues.to_vec();
        for (tracked, view) in records.jobs.values() {
            let queue = &mut queues[index(tracked.label.kind)];
            *if view.has_started() {
                &mut queue.in_progress
            } else {
                &mut queue.pending
            } += 1;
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
        let keys = status.keys.into_iter().map(|key| snapshot::Key {
            circuit: key.name,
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
            phase,
            uptime: self.monitor.start.elapsed().as_secs_f64(),
            process,
            host_memory_used: status.host_memory_used,
            host_memory_budget: status.host_memory_budget,
            queued_bytes: self.room.used(),
            workers_per_device: self.settings.workers,
            queues,
            devices: devices.collect(),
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
