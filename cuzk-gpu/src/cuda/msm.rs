//! Follows the plan of one MSM, and finishes its partial sums on the host.

use std::ops::Range;

use cuzk_ffi::{
    Accumulation, CudaError, Curve, DeviceSlice, Extent, Msm, MsmLayout, Stream, WindowBatch,
};
use group::Group as _;

use super::gpu::Gpu;
use super::plain::{bytes_of_mut, CudaGroup};
use super::queue::{KernelQueue, Timed};
use crate::plan::{aligned, MsmDemand, MsmPlan, Region, MOST_PARTIAL_SUMS};
use crate::{DeviceError, JobToken};

/// Waking a thread takes about 0.2 ms, so the caller of an MSM that is shorter than this stays awake.
const LONGEST_SPIN_SECONDS: f64 = 10e-3;

/// A planned MSM in its scratch memory.
pub(super) struct PlannedMsm<'a> {
    plan: &'a MsmPlan,
    pub kernels: Msm<'a>,
    timed: Timed,
}

impl<'a> PlannedMsm<'a> {
    /// Empties the buckets.
    pub fn begin<'q: 'a>(
        queue: &mut KernelQueue<'q>,
        timed: Timed,
        curve: Curve,
        plan: &'a MsmPlan,
        scratch: DeviceSlice<'a>,
    ) -> Result<Self, DeviceError> {
        let extent = |Region { offset, bytes }| Extent { offset, bytes };
        let parts = plan.scratch();
        let layout = MsmLayout {
            curve,
            witnesses: plan.demand.witnesses as u32,
            windows: plan.windows.count as u32,
            outputs: plan.demand.outputs as u32,
            output_bases: plan.demand.output_bases as u32,
            log_strip: plan.log_strip() as u32,
            step_terms: plan.demand.step_terms,
            multiprocessors: plan.shape.limits.multiprocessors as u32,
            run_threads: plan.run_threads() as u32,
            counters: extent(parts.counters),
            planes: extent(parts.planes),
            listed_bases: extent(parts.listed_bases),
            entries: extent(parts.entries),
            sort: extent(parts.sort),
            bucket_ends: extent(parts.bucket_ends),
            head_sums: extent(parts.head_sums),
            head_keys: extent(parts.head_keys),
            buckets: extent(parts.buckets),
            strip_sums: extent(parts.strip_sums),
            tails: extent(parts.tails),
            run_sums: extent(parts.run_sums),
            numerators: extent(parts.numerators),
        };
        let kernels = Msm {
            stream: queue.stream,
            layout,
            scratch,
        };
        queue.submit(timed, |_| kernels.empty_buckets())?;
        Ok(Self {
            plan,
            kernels,
            timed,
        })
    }

    /// Adds the terms that `recode` lists, whose number is known only once it has run.
    pub fn add_listed(
        &self,
        queue: &mut KernelQueue<'_>,
        step: usize,
        bases: DeviceSlice<'_>,
        recode: impl FnOnce(&Msm<'_>) -> Result<(), CudaError>,
    ) -> Result<(), DeviceError> {
        queue.submit(self.timed, |_| recode(&self.kernels))?;
        self.add_recoded(queue, step, bases, self.kernels.listed_terms()?)
    }

    /// Adds a term for each of `bases`, with the scalars `range`. Unless `reversed_bits` is 0, those
    /// lie in bit-reversed order.
    pub fn add_all(
        &self,
        queue: &mut KernelQueue<'_>,
        step: usize,
        bases: DeviceSlice<'_>,
        scalars: DeviceSlice<'_>,
        range: Range<usize>,
        reversed_bits: u32,
    ) -> Result<(), DeviceError> {
        queue.submit(self.timed, |_| {
            self.kernels.recode(scalars, range.clone(), reversed_bits)
        })?;
        self.add_recoded(queue, step, bases, range.len())
    }

    fn add_recoded(
        &self,
        queue: &mut KernelQueue<'_>,
        step: usize,
        bases: DeviceSlice<'_>,
        terms: usize,
    ) -> Result<(), DeviceError> {
        for windows in self.plan.batches().filter(|_| terms > 0) {
            let batch = WindowBatch {
                first: windows.start as u32,
                count: windows.len() as u32,
                terms,
                is_listed: self.plan.demand.lists_terms,
            };
            let accumulation = self.accumulation(step, terms, windows);
            queue.submit(self.timed, |_| {
                self.kernels.add_windows(bases, batch, accumulation)
            })?;
            if self.plan.is_long_batch(terms * batch.count as usize) {
                queue.finish()?;
            }
        }
        Ok(())
    }

    /// How this many terms of a step are added to the buckets of some windows.
    pub fn accumulation(&self, step: usize, terms: usize, windows: Range<usize>) -> Accumulation {
        let has_content = step > 0;
        let planned = self.plan.accumulation(terms, windows, has_content);
        Accumulation {
            runs: planned.runs as u32,
            run_length: planned.run_length as u32,
            segments: planned.segments as u32,
            sort_tile: planned.sort_tile as u32,
            has_content,
        }
    }

    /// Reduces the buckets to partial sums at the start of `out`.
    pub fn reduce(
        self,
        queue: &mut KernelQueue<'_>,
        out: DeviceSlice<'_>,
    ) -> Result<(), DeviceError> {
        queue.submit(self.timed, |_| self.kernels.reduce(out))
    }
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
        from: DeviceSlice<'_>,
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

/// The bases or the scalars of an MSM.
#[derive(Clone, Copy)]
pub(super) enum Operand<'a> {
    OnHost(&'a [u8]),
    OnDevice(DeviceSlice<'a>),
}

/// An MSM that is no part of a proof, with as many scalars as bases. It may borrow half of the memory that
/// is free.
pub(super) fn multiply<G: CudaGroup>(
    gpu: &Gpu,
    bases: Operand<'_>,
    scalars: Operand<'_>,
    token: &JobToken,
) -> Result<G::Curve, DeviceError> {
    let count = match bases {
        Operand::OnHost(bytes) => bytes.len(),
        Operand::OnDevice(slice) => slice.bytes(),
    } / size_of::<G>();
    let results_bytes = aligned(MOST_PARTIAL_SUMS * size_of::<G::Curve>());
    let [bases_bytes, scalars_bytes] = [bases, scalars].map(|operand| match operand {
        Operand::OnHost(bytes) => aligned(bytes.len()),
        Operand::OnDevice(_) => 0,
    });
    let taken = results_bytes + bases_bytes + scalars_bytes;
    let demand = MsmDemand::in_one_step(size_of::<G>() / 2, count);
    let mut plan = MsmPlan::new(demand, gpu.limits(), usize::MAX);
    if taken + plan.scratch().bytes > gpu.arena_bytes() {
        let room = gpu.arena_bytes() + gpu.memory.available()? / 2;
        plan = MsmPlan::new(demand, gpu.limits(), room.saturating_sub(taken));
    }

    let sums = gpu.on_main_lane(taken + plan.scratch().bytes, token, |lane| {
        let stream = &lane.compute;
        let (results, rest) = lane.arena.slice().split_at(results_bytes)?;
        let (bases_room, rest) = rest.split_at(bases_bytes)?;
        let (scalars_room, scratch) = rest.split_at(scalars_bytes)?;
        let [bases, scalars] =
            [(bases, bases_room), (scalars, scalars_room)].map(|(operand, room)| match operand {
                Operand::OnHost(bytes) => gpu.staging.upload(stream, room, bytes).map(|()| room),
                Operand::OnDevice(slice) => Ok(slice),
            });
        let (bases, scalars) = (bases?, scalars?);
        let mut queue = KernelQueue::new(stream, token, Some(&gpu.express));
        let msm = PlannedMsm::begin(&mut queue, Timed::MsmH, G::CURVE, &plan, scratch)?;
        msm.add_all(&mut queue, 0, bases, scalars, 0..count, 0)?;
        msm.reduce(&mut queue, results)?;
        if plan.cost.seconds < LONGEST_SPIN_SECONDS {
            stream.spin()?;
        }
        let mut sums = PartialSums::<G>::default();
        sums.download(stream, results, &plan.shifts())?;
        Ok(sums)
    })?;
    Ok(sums.total())
}
