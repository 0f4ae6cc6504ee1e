//! Times the kernels that compete, on made-up data in the main lane's arena.
//!
//! Each takes a lease of its own, so that an urgent proof waits for no more than one of them.

use std::time::{Duration, Instant};

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_ffi::{DeviceSlice, TwiddleMatrices};

use super::gpu::Gpu;
use super::msm::PlannedMsm;
use super::plain::curve_of;
use super::queue::{KernelQueue, Timed};
use super::quotient::convolve;
use crate::plan::{aligned, timed_msm, Convolution, MOST_PARTIAL_SUMS, SCALAR_BYTES};
use crate::{BaseForm, ByKernel, DeviceError, JobToken, Query, Timing};

/// The first round also loads the kernels, so there are always two. A third follows if those took less
/// than this.
const TIME_FOR_THIRD_ROUND: Duration = Duration::from_secs(1);

/// Each kernel's best time.
pub(super) fn time_kernels(gpu: &Gpu, token: &JobToken) -> Result<Timing, DeviceError> {
    let mut timer = Timer {
        gpu,
        token,
        spent: Duration::ZERO,
    };
    let best = timer.round()?.best(timer.round()?);
    Ok(match timer.spent < TIME_FOR_THIRD_ROUND {
        true => best.best(timer.round()?),
        false => best,
    })
}

struct Timer<'a> {
    gpu: &'a Gpu,
    token: &'a JobToken,
    /// The time for which it has held the lane.
    spent: Duration,
}

impl Timer<'_> {
    fn round(&mut self) -> Result<Timing, DeviceError> {
        let copy_seconds = self.seconds(|queue, memory, _| {
            let (to, from) = memory.split_at(memory.bytes() / 2)?;
            queue.submit(Timed::Rows, |stream| stream.copy(to, from))
        })?;
        let plain_ntts = self.convolution(None)?;
        let tensor_ntts = match &self.gpu.twiddle_matrices {
            Some(matrices) => self.convolution(Some(matrices))?,
            None => plain_ntts,
        };
        Ok(Timing {
            memory_bytes_per_second: Timing::ARENA_BYTES as f64 / copy_seconds,
            seconds: ByKernel {
                affine: self.msm(BaseForm::Weierstrass)?,
                projective: self.msm(BaseForm::Hessian)?,
                plain_ntts,
                tensor_ntts,
            },
        })
    }

    fn convolution(&mut self, matrices: Option<&TwiddleMatrices>) -> Result<f64, DeviceError> {
        self.seconds(|queue, vector, roots| {
            queue.submit(Timed::Ntt, |stream| {
                convolve(stream, Convolution::Derivative, vector, roots, matrices)
            })
        })
    }

    /// The bases are not on the curve, which changes no addition's time.
    fn msm(&mut self, form: BaseForm) -> Result<f64, DeviceError> {
        let plan = timed_msm(form, self.gpu.limits());
        self.seconds(|queue, memory, _| {
            let (bases, rest) = memory.split_at(Timing::TERMS * size_of::<G1Affine>())?;
            let (scalars, rest) = rest.split_at(Timing::TERMS * SCALAR_BYTES)?;
            let (results, scratch) =
                rest.split_at(aligned(MOST_PARTIAL_SUMS * size_of::<G1Projective>()))?;
            let msm =
                PlannedMsm::begin(queue, Timed::MsmH, curve_of(Query::H, form), &plan, scratch)?;
            msm.add_all(queue, 0, bases, scalars, 0..Timing::TERMS, 0)?;
            msm.reduce(queue, results)
        })
    }

    /// The device's time for what `submit` queues. That is given the scrambled memory and the roots.
    fn seconds(
        &mut self,
        submit: impl for<'a> FnOnce(
            &mut KernelQueue<'a>,
            DeviceSlice<'a>,
            DeviceSlice<'a>,
        ) -> Result<(), DeviceError>,
    ) -> Result<f64, DeviceError> {
        let Self { gpu, token, spent } = self;
        gpu.on_main_lane(Timing::ARENA_BYTES, token, |lane| {
            let start = Instant::now();
            let memory = lane.arena.slice().get(0..Timing::ARENA_BYTES)?;
            lane.compute.scramble(memory)?;
            let mut queue = KernelQueue::new(&lane.compute, token, Some(&gpu.express));
            submit(&mut queue, memory, lane.roots.get::<Scalar>())?;
            let times = queue.finish()?;
            *spent += start.elapsed();
            Ok(times.total().as_secs_f64())
        })
    }
}
