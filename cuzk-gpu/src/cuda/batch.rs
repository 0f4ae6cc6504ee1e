//! Multiplies the L, A and B queries with several witnesses, following a `BatchPlan`.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{ColumnRange, ColumnSet, DeviceSlice, DeviceWitness};
use cuzk_synth::Witness;

use super::context::{PendingSums, ProveContext, UnfinishedSums};
use super::msm::PlannedMsm;
use super::plain::bytes_of;
use super::prefetch::{Prefetcher, ReadyStep};
use super::queue::Timed;
use super::witness::upload_set;
use crate::plan::{BatchPlan, BatchedQuery, MOST_PARTIAL_SUMS};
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

/// Takes as many of the first witnesses as the plan is for.
pub(super) fn multiply_batch<'a>(
    mut context: ProveContext<'a>,
    plan: &'a BatchPlan,
    witnesses: &[&'a Witness<Scalar>],
) -> Result<(Vec<UnfinishedSums>, StageTimes), DeviceError> {
    let staging = context.bases.staging;
    let mut batch = Batch {
        ones: context.locate(plan.ones)?,
        witnesses: Vec::new(),
        must_upload: true,
    };
    for (position, (&witness, regions)) in witnesses.iter().zip(&plan.witnesses).enumerate() {
        let words = cast_slice(witness.ones().words());
        let on_device = DeviceWitness {
            ones: batch.ones.elements(position..position + 1, words.len())?,
            wide: ColumnSet {
                words: context.locate(regions.wide_words)?,
                ranks: context.locate(regions.wide_ranks)?,
            },
            values: context.locate(regions.values)?,
            omitted: 0..0,
        };
        staging.upload(context.uploads, on_device.ones, words)?;
        batch.witnesses.push((witness, on_device));
    }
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
    let gathered = plan.gathered.iter().map(|&region| context.locate(region));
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
            for (witness, on_device) in &batch.witnesses {
                upload_set(
                    context.bases.staging,
                    context.uploads,
                    on_device.wide,
                    witness.wide(),
                )?;
            }
        }
        context.queue.submit(Timed::MsmWitness, |stream| {
            let mut witnesses = batch.witnesses.iter().zip(&gathered);
            witnesses.try_for_each(|((_, on_device), &out)| {
                stream.gather_bases(curve, out, bases, &columns, on_device.wide)
            })
        })
    })?;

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

/// An MSM for each witness's wide values.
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

    for (position, ((witness, on_device), &gathered)) in
        batch.witnesses.iter().zip(&plan.gathered).enumerate()
    {
        if batch.must_upload {
            let values = bytes_of(witness.wide_values());
            (context.bases.staging).upload(context.uploads, on_device.values, values)?;
        }
        let gathered = context.locate(gathered)?;
        let points = results.elements(
            position..position + 1,
            MOST_PARTIAL_SUMS * query.jacobian_bytes(),
        )?;
        let queue = &mut context.queue;
        let msm = PlannedMsm::begin(queue, Timed::MsmWitness, curve, &plan.wide, scratch)?;
        msm.add_listed(queue, 0, gathered, |kernels| {
            kernels.recode_witness(on_device, &all_columns, bases, true)
        })?;
        msm.reduce(queue, points)?;
        context.results.push(PendingSums {
            witness: position,
            query,
            points,
            shifts: plan.wide.shifts(),
        });
    }
    Ok(())
}
