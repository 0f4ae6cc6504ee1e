//! Multiplies the L, A and B queries with several witnesses, following a `BatchPlan`.

use std::ops::Range;

use blstrs::Scalar;
use cuzk_ffi::{ColumnRange, ColumnSet, CudaError, DeviceSlice, DeviceWitness};
use cuzk_synth::Witness;

use super::context::{PendingSums, ProveContext, UnfinishedSums};
use super::msm::PlannedMsm;
use super::prefetch::{Prefetcher, ReadyStep};
use super::queue::Timed;
use super::staging::Upload;
use super::witness::uploads_of;
use crate::plan::{BatchPlan, BatchedQuery};
use crate::{DeviceError, StageTimes};

/// The witnesses on the host and their memory on the device.
struct Batch<'a> {
    /// The bitmaps of all witnesses' ones.
    ones: DeviceSlice<'a>,
    witnesses: Vec<(&'a Witness<Scalar>, DeviceWitness<'a>)>,
    /// Whether the wide columns and values are still to be uploaded. The first query does that as it
    /// needs them, while earlier kernels run.
    must_upload: bool,
}

impl Batch<'_> {
    /// Uploads what `select` takes from the uploads of each witness at these positions.
    fn upload<const N: usize>(
        &self,
        context: &ProveContext<'_>,
        positions: Range<usize>,
        select: impl Fn([Upload<'_>; 4]) -> [Upload<'_>; N],
    ) -> Result<(), DeviceError> {
        let witnesses = self.witnesses[positions].iter();
        let uploads =
            witnesses.flat_map(|(witness, on_device)| select(uploads_of(witness, on_device)));
        let bases = context.bases;
        let make_way = || bases.make_way();
        bases
            .staging
            .upload_all(context.uploads, &Vec::from_iter(uploads), &make_way)
    }
}

/// The bases that are gathered for the witnesses at these positions.
fn gathered_for<'a>(
    context: &ProveContext<'a>,
    plan: &BatchedQuery,
    positions: Range<usize>,
) -> Result<DeviceSlice<'a>, CudaError> {
    let each = plan.wide.demand.output_bases * plan.steps.query.point_bytes();
    context.locate(plan.gathered)?.elements(positions, each)
}

/// Takes as many of the first witnesses as the plan is for.
pub(super) fn multiply_batch<'a>(
    mut context: ProveContext<'a>,
    plan: &'a BatchPlan,
    witnesses: &[&'a Witness<Scalar>],
) -> Result<(Vec<UnfinishedSums>, StageTimes), DeviceError> {
    let mut batch = Batch {
        ones: context.locate(plan.ones)?,
        witnesses: Vec::new(),
        must_upload: true,
    };
    for (position, (&witness, regions)) in witnesses.iter().zip(&plan.witnesses).enumerate() {
        let bytes = size_of_val(witness.ones().words());
        let on_device = DeviceWitness {
            ones: batch.ones.elements(position..position + 1, bytes)?,
            wide: ColumnSet {
                words: context.locate(regions.wide_words)?,
                ranks: context.locate(regions.wide_ranks)?,
            },
            values: context.locate(regions.values)?,
            omitted: 0..0,
        };
        batch.witnesses.push((witness, on_device));
    }
    batch.upload(&context, 0..batch.witnesses.len(), |[ones, ..]| [ones])?;
    std::thread::scope(|scope| {
        for query in &plan.queries {
            let prefetcher = Prefetcher::start(
                scope,
                context.bases,
                &query.steps,
                &[],
                context.queue.stream,
            )?;
            sum_patterns_and_gather(&mut context, query, prefetcher, &batch)?;
            multiply_gathered(&mut context, query, &batch)?;
            batch.must_upload = false;
        }
        context.collect(batch.witnesses.len())
    })
}

/// The one pass over the query's bases.
fn sum_patterns_and_gather<'a>(
    context: &mut ProveContext<'a>,
    plan: &'a BatchedQuery,
    prefetcher: Prefetcher<'a>,
    batch: &Batch<'_>,
) -> Result<(), DeviceError> {
    let query = plan.steps.query;
    let curve = context.curve(query);
    let scratch = context.locate(plan.scratch)?;
    let gathered = (0..batch.witnesses.len()).map(|at| gathered_for(context, plan, at..at + 1));
    let gathered = gathered.collect::<Result<Vec<_>, _>>()?;

    let msm = PlannedMsm::begin(
        &mut context.queue,
        Timed::MsmWitness,
        curve,
        &plan.patterns,
        scratch,
    )?;
    prefetcher.for_each_step(|number, ReadyStep { step, bases, .. }| {
        let columns = context.columns(query, step);
        let accumulation = msm.accumulation(number, step.points.len(), 0..1);
        context.queue.submit(Timed::MsmWitness, |_| {
            msm.kernels
                .add_patterns(bases, &columns, batch.ones, accumulation)
        })?;
        if batch.must_upload && number == 0 {
            let all = 0..batch.witnesses.len();
            batch.upload(context, all, |[_, words, ranks, _]| [words, ranks])?;
        }
        context.queue.submit(Timed::MsmWitness, |stream| {
            let mut witnesses = batch.witnesses.iter().zip(&gathered);
            witnesses.try_for_each(|((_, on_device), &out)| {
                stream.gather_bases(curve, out, bases, &columns, on_device.wide)
            })
        })
    })?;
    if batch.must_upload {
        batch.upload(context, 0..plan.wide.demand.outputs, |[.., values]| {
            [values]
        })?;
    }

    let sums = context.locate(plan.results)?;
    msm.reduce(&mut context.queue, sums)?;
    for witness in 0..batch.witnesses.len() {
        let points = sums.elements(witness..witness + 1, query.jacobian_bytes())?;
        context.results.push(PendingSums {
            witness,
            query,
            points,
            shifts: vec![0],
        });
    }
    Ok(())
}

/// Multiplies the wide values, of as many witnesses at a time as their MSM has outputs.
fn multiply_gathered<'a>(
    context: &mut ProveContext<'a>,
    plan: &'a BatchedQuery,
    batch: &Batch<'_>,
) -> Result<(), DeviceError> {
    let query = plan.steps.query;
    let scratch = context.locate(plan.scratch)?;
    let (_, results) = context
        .locate(plan.results)?
        .split_at(batch.witnesses.len() * query.jacobian_bytes())?;
    let all_columns = ColumnRange {
        density: context.circuit.density(query),
        words: 0..context.bases.reader.dimensions.words(),
        first_base: 0,
    };
    let curve = context.curve(query);
    let bases = context.bases.reader.shape.points(query);

    let (count, outputs) = (batch.witnesses.len(), plan.wide.demand.outputs);
    let shifts = plan.wide.shifts();
    let output_bytes = shifts.len() * query.jacobian_bytes();

    for first in (0..count).step_by(outputs) {
        let positions = first..count.min(first + outputs);
        if batch.must_upload && first > 0 {
            batch.upload(context, positions.clone(), |[.., values]| [values])?;
        }
        let gathered = gathered_for(context, plan, positions.clone())?;
        let queue = &mut context.queue;
        let msm = PlannedMsm::begin(queue, Timed::MsmWitness, curve, &plan.wide, scratch)?;
        msm.add_listed(queue, 0, gathered, |kernels| {
            let mut witnesses = (0..).zip(&batch.witnesses[positions.clone()]);
            witnesses.try_for_each(|(output, (_, on_device))| {
                kernels.recode_witness(on_device, &all_columns, bases, output)
            })
        })?;
        msm.reduce(
            queue,
            results.elements(first..first + outputs, output_bytes)?,
        )?;
        for position in positions {
            context.results.push(PendingSums {
                witness: position,
                query,
                points: results.elements(position..position + 1, output_bytes)?,
                shifts: shifts.clone(),
            });
        }
    }
    Ok(())
}
