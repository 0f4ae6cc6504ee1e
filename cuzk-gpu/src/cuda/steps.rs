//! Queues kernels a step at a time. Between steps, cancelled work stops and urgent work goes first.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use cuzk_ffi::{Bases, CudaError, Event, MsmPlan, MsmSize, Scalars, Span, Stream};

use super::gpu::Lane;
use crate::lease::Leased;
use crate::{DeviceError, JobToken, StageTimes};

/// The stage that a step's time counts for.
pub(super) type Stage = fn(&mut StageTimes) -> &mut Duration;

/// A multiplication, planned.
pub(super) struct Msm {
    pub size: MsmSize,
    pub plan: MsmPlan,
}

impl Msm {
    /// Spends on affine sums what else it leaves of `room` bytes.
    pub fn plan(stream: &Stream, mut size: MsmSize, room: usize) -> Result<Self, CudaError> {
        size.run_bytes = 0;
        size.run_bytes = room.saturating_sub(stream.plan_msm(&size)?.scratch_bytes);
        let plan = stream.plan_msm(&size)?;
        Ok(Self { size, plan })
    }
}

pub(super) struct Steps<'a> {
    pub stream: &'a Stream,
    token: &'a JobToken,
    /// The lane that these steps make way for.
    express: Option<&'a Leased<Lane>>,
    /// The steps that may still be running, oldest first.
    running: VecDeque<(Stage, Event, Event)>,
    times: StageTimes,
}

impl<'a> Steps<'a> {
    pub fn new(stream: &'a Stream, token: &'a JobToken, express: Option<&'a Leased<Lane>>) -> Self {
        Self {
            stream,
            token,
            express,
            running: VecDeque::new(),
            times: StageTimes::default(),
        }
    }

    /// Queues kernels behind at most one unfinished step.
    pub fn queue(
        &mut self,
        stage: Stage,
        kernels: impl FnOnce(&Stream) -> Result<(), CudaError>,
    ) -> Result<(), DeviceError> {
        self.catch_up(1)?;
        // An affine stage fills the device for tens of milliseconds, and each of an urgent proof's
        // hundred kernels would wait for one.
        if let Some(express) = self.express {
            express.wait_until_free(self.token)?;
        }
        let start = self.stream.record()?;
        kernels(self.stream)?;
        self.running
            .push_back((stage, start, self.stream.record()?));
        Ok(())
    }

    /// Adds terms to a multiplication's buckets, which are emptied first unless `resume` is set.
    pub fn add_terms(
        &mut self,
        stage: Stage,
        (msm, scratch): (&Msm, Span<'_>),
        bases: Bases<'_>,
        terms: (Scalars<'_>, Range<usize>),
        resume: bool,
    ) -> Result<(), DeviceError> {
        (0..msm.plan.batches).try_for_each(|batch| {
            self.queue(stage, |stream| {
                stream.msm_step(&msm.size, bases, terms.clone(), (batch, resume), scratch)
            })
        })
    }

    /// Waits until at most `ahead` steps are unfinished.
    pub fn catch_up(&mut self, ahead: usize) -> Result<(), DeviceError> {
        let finished = self.running.len().saturating_sub(ahead);
        for (stage, start, end) in self.running.drain(..finished) {
            end.wait()?;
            *stage(&mut self.times) += end.since(&start)?;
        }
        self.token.check()
    }

    /// Waits for all steps, and returns their times.
    pub fn finish(&mut self) -> Result<StageTimes, DeviceError> {
        self.catch_up(0).map(|()| self.times)
    }
}
