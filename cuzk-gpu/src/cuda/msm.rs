//! Multiplications that are queued now and read later.

use std::marker::PhantomData;

use cuzk_ffi::{BaseOrder, CudaError, MsmPlan, Set, Span, Stream};
use group::Group as _;

use super::lease::take;
use super::plain::{bytes_of_mut, CudaGroup};

/// More than the partial sums of all of a proof's multiplications take.
pub(super) const RESULT_BYTES: usize = 1 << 20;

/// A multiplication of a known size. One of no terms needs no kernel.
pub(super) struct Msm<G>(Option<MsmPlan>, PhantomData<G>);

/// Partial sums on the device, and the power of two that each is multiplied by.
pub(super) struct Pending<'a, G> {
    sums: Span<'a>,
    shifts: Vec<u32>,
    group: PhantomData<G>,
}

impl<G: CudaGroup> Msm<G> {
    pub fn plan(stream: &Stream, count: usize) -> Result<Self, CudaError> {
        let plan = (count > 0).then(|| stream.plan_msm(G::CURVE, count));
        Ok(Self(plan.transpose()?, PhantomData))
    }

    pub fn scratch_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |plan| plan.scratch_bytes)
    }

    pub fn queue<'a>(
        &self,
        stream: &Stream,
        results: &mut Span<'a>,
        bases: (Span<'_>, BaseOrder<'_>),
        scalars: Span<'_>,
        scratch: Span<'_>,
    ) -> Result<Pending<'a, G>, CudaError> {
        let Some(plan) = &self.0 else {
            return Ok(Pending::new(results, Vec::new()));
        };
        let pending = Pending::new(results, plan.shifts.clone());
        stream.msm(G::CURVE, pending.sums, bases, scalars, scratch)?;
        Ok(pending)
    }
}

impl<'a, G: CudaGroup> Pending<'a, G> {
    fn new(results: &mut Span<'a>, shifts: Vec<u32>) -> Self {
        Self {
            sums: take(results, shifts.len() * size_of::<G::Curve>()),
            shifts,
            group: PhantomData,
        }
    }

    /// Queues the sum of the bases whose columns are set in `ones`.
    pub fn bit_sum(
        stream: &Stream,
        results: &mut Span<'a>,
        bases: (Span<'_>, Set<'_>),
        ones: Span<'_>,
        scratch: Span<'_>,
    ) -> Result<Self, CudaError> {
        let pending = Self::new(results, vec![0]);
        stream.bit_sum(G::CURVE, pending.sums, bases, ones, scratch)?;
        Ok(pending)
    }

    /// Waits for the stream. The rest needs no device, so it can follow the lease's release.
    pub fn download(self, stream: &Stream) -> Result<PartialSums<G>, CudaError> {
        let mut sums = vec![G::Curve::identity(); self.shifts.len()];
        stream.download(bytes_of_mut(&mut sums), self.sums)?;
        Ok(PartialSums(self.shifts.into_iter().zip(sums).collect()))
    }
}

pub(super) struct PartialSums<G: CudaGroup>(Vec<(u32, G::Curve)>);

impl<G: CudaGroup> PartialSums<G> {
    /// `Σ 2^shift · sum`, by Horner's rule.
    pub fn total(mut self) -> G::Curve {
        self.0.push((0, G::Curve::identity()));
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
