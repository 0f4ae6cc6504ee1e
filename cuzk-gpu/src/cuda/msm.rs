//! A multiplication on its own, and the partial sums that all leave for the host to finish.

use cuzk_ffi::{Bases, CudaError, MsmSize, Scalars, Span, Stream};
use group::Group as _;

use super::gpu::{aligned, take, Gpu, Workspace};
use super::plain::{bytes_of, bytes_of_mut, CudaGroup};
use super::steps::{Msm, Stage, Steps};
use crate::{DeviceError, JobToken};

/// More than the partial sums of sixteen witnesses' multiplications take.
pub(super) const RESULT_BYTES: usize = 8 << 20;

/// Bases and as many scalars.
#[derive(Clone, Copy)]
pub(super) enum Terms<'a, G: CudaGroup> {
    OnHost(&'a [G], &'a [G::Scalar]),
    OnDevice(Span<'a>, Span<'a>),
}

pub(super) fn multiply<G: CudaGroup>(
    gpu: &Gpu,
    terms: Terms<'_, G>,
) -> Result<G::Curve, DeviceError> {
    let (count, uploads) = match terms {
        Terms::OnHost(bases, scalars) => (bases.len(), [bytes_of(bases), bytes_of(scalars)]),
        Terms::OnDevice(bases, _) => (bases.bytes() / size_of::<G>(), [&[][..]; 2]),
    };
    let size = MsmSize {
        curve: G::CURVE,
        total: count,
        step: count.max(1),
        bucket_bytes: usize::MAX,
        run_bytes: 0,
        witnesses: 0,
    };
    let inputs = RESULT_BYTES + aligned(uploads[0].len()) + aligned(uploads[1].len());
    let room = gpu.arena_bytes() + gpu.budget.free() / 2;
    let msm = Msm::plan(&gpu.planner, size, room.saturating_sub(inputs))?;
    let token = JobToken::default();
    let mut lane = gpu.main.lease(&token)?;
    let Workspace {
        stream, mut free, ..
    } = lane.workspace::<G::Scalar>(inputs + msm.plan.scratch_bytes)?;

    let results = take(&mut free, RESULT_BYTES);
    let mut upload = |bytes: &[u8]| {
        let place = take(&mut free, bytes.len());
        stream.upload(place, bytes).map(|()| place)
    };
    let (points, values) = match terms {
        Terms::OnHost(..) => (upload(uploads[0])?, upload(uploads[1])?),
        Terms::OnDevice(points, values) => (points, values),
    };
    let (stage, terms): (Stage, _) = (|t| &mut t.msm_h, (Scalars::Natural(values), 0..count));
    let mut steps = Steps::new(stream, &token, Some(&gpu.express));
    steps.add_terms(
        stage,
        (&msm, free),
        Bases { points, first: 0 },
        terms,
        false,
    )?;
    stream.msm_finish(&msm.size, results, free)?;
    let mut sums = PartialSums::<G>::default();
    sums.download(stream, results, &msm.plan.shifts)?;
    Ok(sums.total())
}

/// Points, each with the power of two that it is multiplied by.
pub(super) struct PartialSums<G: CudaGroup>(Vec<(u32, G::Curve)>);

impl<G: CudaGroup> Default for PartialSums<G> {
    fn default() -> Self {
        Self(vec![(0, G::Curve::identity())])
    }
}

impl<G: CudaGroup> PartialSums<G> {
    /// Waits for the stream, and adds a point from `from` for each shift.
    pub fn download(
        &mut self,
        stream: &Stream,
        from: Span<'_>,
        shifts: &[u32],
    ) -> Result<(), CudaError> {
        let mut sums = vec![G::Curve::identity(); shifts.len()];
        stream.download(bytes_of_mut(&mut sums), from)?;
        self.0.extend(shifts.iter().copied().zip(sums));
        Ok(())
    }

    /// `Σ 2^shift · sum`, by Horner's rule. It needs no device, so it can follow a lease's end.
    pub fn total(mut self) -> G::Curve {
        self.0.sort_by_key(|&(shift, _)| shift);
        let combine = |(high_shift, high): (u32, G::Curve), (shift, sum): (u32, G::Curve)| {
            (
                shift,
                (shift..high_shift).fold(high, |point, _| point.double()) + sum,
            )
        };
        let total = self.0.into_iter().rev().reduce(combine);
        total.map_or_else(G::Curve::identity, |(_, sum)| sum)
    }
}
