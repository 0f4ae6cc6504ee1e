//! Keeps a job's status as its stages start and end, and reports those to the timeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::JobToken;
use parking_lot::Mutex;

use crate::api::timeline::Timeline;
use crate::{Event, JobState, JobStatus, Label, PartitionState, Stage};

pub(crate) struct JobRecord {
    timeline: Option<Timeline>,
    label: Option<Label>,
    status: Mutex<JobStatus>,
}

impl JobRecord {
    pub fn new(timeline: Option<Timeline>, token: &JobToken, label: Option<Label>) -> Arc<Self> {
        let status = Mutex::new(JobStatus {
            number: token.number(),
            priority: token.priority(),
            label: label.clone(),
            admitted: Instant::now(),
            state: JobState::Waiting,
            checking: Duration::ZERO,
            loading: Duration::ZERO,
            queued: Duration::ZERO,
            devices: Default::default(),
            partitions: Vec::new(),
        });
        Arc::new(Self {
            timeline,
            label,
            status,
        })
    }

    pub fn status(&self) -> JobStatus {
        self.status.lock().clone()
    }

    /// Reports the start of the event's stage, and its end when the result is dropped.
    pub fn start(self: &Arc<Self>, mut event: Event) -> StageGuard {
        event.at = Instant::now();
        self.report(event, Duration::ZERO);
        let record = self.clone();
        StageGuard { record, event }
    }

    fn report(&self, event: Event, length: Duration) {
        update(&mut self.status.lock(), &event, length);
        if let Some(observer) = &self.timeline {
            observer(event, self.label.as_ref());
        }
    }
}

/// At the end of a stage, `length` is its duration.
fn update(status: &mut JobStatus, event: &Event, length: Duration) {
    let has_worker = event.worker.is_some();
    match event.stage {
        Stage::Check => status.checking += length,
        Stage::Compile | Stage::LoadKey => status.loading += length,
        Stage::Device => status.devices.extend(event.device),
        _ => {}
    }
    status.state = match (event.stage, event.is_end) {
        _ if status.state == JobState::Proving => JobState::Proving,
        _ if has_worker => {
            let others = status.checking + status.loading;
            status.queued = (event.at - status.admitted).saturating_sub(others);
            JobState::Proving
        }
        (Stage::Check, false) => JobState::Checking,
        (Stage::Compile | Stage::LoadKey, false) => JobState::LoadingKey,
        _ => JobState::Waiting,
    };

    let Some(index) = event.partition else {
        return;
    };
    let count = status.partitions.len().max(index + 1);
    status.partitions.resize_with(count, Default::default);
    let partition = &mut status.partitions[index];
    match (event.stage, event.is_end, event.kernel_time) {
        (Stage::Witness, true, _) => partition.witness_time = Some(length),
        (Stage::Device, true, Some(_)) => partition.device_time = Some(length),
        _ => {}
    }
    partition.state = match (event.stage, event.is_end, event.kernel_time) {
        (Stage::Witness, false, _) if has_worker => PartitionState::Witness,
        (Stage::Witness, true, _) if has_worker => PartitionState::WaitingForDevice,
        (Stage::Device, false, _) => PartitionState::OnDevice,
        (Stage::Device, true, Some(_)) => PartitionState::Done,
        (Stage::Device, true, None) => PartitionState::Failed,
        _ => partition.state,
    };
}

/// A stage that has started. Dropping it reports the stage's end.
pub(crate) struct StageGuard {
    record: Arc<JobRecord>,
    event: Event,
}

impl StageGuard {
    pub fn end_with_kernel_time(mut self, time: Duration) {
        self.event.kernel_time = Some(time);
    }
}

impl Drop for StageGuard {
    fn drop(&mut self) {
        let end = Event {
            at: Instant::now(),
            is_end: true,
            ..self.event
        };
        self.record.report(end, end.at - self.event.at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_whose_witness_is_computed_ahead_waits_until_it_has_a_worker() {
        let token = JobToken::default();
        let mut status = JobRecord::new(None, &token, None).status();
        let mut event = Event::new(&token, Stage::Witness);
        event.partition = Some(0);
        for (is_end, milliseconds) in [(false, 0), (true, 40)] {
            event.is_end = is_end;
            update(&mut status, &event, Duration::from_millis(milliseconds));
            assert_eq!(status.state, JobState::Waiting);
            assert_eq!(status.partitions[0].state, PartitionState::Pending);
        }
        let witness_time = status.partitions[0].witness_time;
        assert_eq!(witness_time, Some(Duration::from_millis(40)));

        (event.stage, event.is_end) = (Stage::Device, false);
        (event.device, event.worker) = (Some(0), Some(1));
        event.at = status.admitted + Duration::from_secs(3);
        update(&mut status, &event, Duration::ZERO);
        assert_eq!(status.state, JobState::Proving);
        assert_eq!(status.partitions[0].state, PartitionState::OnDevice);
        assert_eq!(status.queued, Duration::from_secs(3));
    }
}
