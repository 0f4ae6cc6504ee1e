//! Submits kernels a few at a time. In between, cancelled work stops and urgent work goes first.

use std::collections::VecDeque;

use cuzk_ffi::{CudaError, Event, Stream};

use super::lane::Lane;
use crate::device::lease::Leased;
use crate::{DeviceError, JobToken, StageTimes};

/// The field of [`StageTimes`] that some kernels' time counts for.
#[derive(Clone, Copy)]
pub(super) enum Timed {
    Rows,
    Ntt,
    MsmH,
    MsmWitness,
}

pub(super) struct KernelQueue<'a> {
    pub stream: &'a Stream,
    token: &'a JobToken,
    /// The lane that these kernels make way for.
    express: Option<&'a Leased<Lane>>,
    /// The start and the end of each submission that may still be running, oldest first.
    running: VecDeque<(Timed, Event, Event)>,
    times: StageTimes,
}

impl<'a> KernelQueue<'a> {
    pub fn new(stream: &'a Stream, token: &'a JobToken, express: Option<&'a Leased<Lane>>) -> Self {
        Self {
            stream,
            token,
            express,
            running: VecDeque::new(),
            times: StageTimes::default(),
        }
    }

    /// Queues kernels behind at most one unfinished submission.
    pub fn submit(
        &mut self,
        timed: Timed,
        kernels: impl FnOnce(&Stream) -> Result<(), CudaError>,
    ) -> Result<(), DeviceError> {
        self.wait_until_only(1)?;
        self.make_way()?;
        let start = self.stream.record()?;
        kernels(self.stream)?;
        self.running
            .push_back((timed, start, self.stream.record()?));
        Ok(())
    }

    /// Pauses for as long as an urgent proof runs. A large MSM's runs fill the device for tens of
    /// milliseconds, and each of that proof's hundred kernels would otherwise wait for one.
    fn make_way(&self) -> Result<(), DeviceError> {
        (self.express).map_or(Ok(()), |express| express.wait_until_free(self.token))
    }

    /// Waits for all kernels, and returns their times.
    pub fn finish(&mut self) -> Result<StageTimes, DeviceError> {
        self.wait_until_only(0).map(|()| self.times)
    }

    fn wait_until_only(&mut self, unfinished: usize) -> Result<(), DeviceError> {
        let finished = self.running.len().saturating_sub(unfinished);
        for (timed, start, end) in self.running.drain(..finished) {
            end.wait()?;
            *match timed {
                Timed::Rows => &mut self.times.rows,
                Timed::Ntt => &mut self.times.ntt,
                Timed::MsmH => &mut self.times.msm_h,
                Timed::MsmWitness => &mut self.times.msm_witness,
            } += end.since(&start)?;
        }
        self.token.check()
    }
}

/// Even after a failure, queued kernels still use the arena and the caller's upload buffer.
impl Drop for KernelQueue<'_> {
    fn drop(&mut self) {
        // If this fails, the context is poisoned and runs nothing any more.
        let _ = self.stream.record().and_then(|end| end.wait());
    }
}
