//! Proves one partition, following its plan.

use blstrs::Scalar;
use cuzk_ffi::{DeviceSlice, DeviceWitness};
use cuzk_synth::Witness;

use super::context::{PendingSums, ProveContext, UnfinishedSums};
use super::msm::PlannedMsm;
use super::plain::bytes_of;
use super::prefetch::{Prefetcher, ReadyStep};
use super::queue::Timed;
use super::quotient::{compute_h_scalars, derivative_scale};
use super::witness::{locate_witness, upload_witness};
use crate::plan::{ProofPlan, QueryPlan, WitnessSource, MOST_PARTIAL_SUMS, SCALAR_BYTES};
use crate::{DeviceError, KeyForm, Query, StageTimes};

/// `upload_buffer` has the witness already if the plan says so.
pub(super) fn prove_partition<'a>(
    mut context: ProveContext<'a>,
    plan: &'a ProofPlan,
    witness: &'a Witness<Scalar>,
    upload_buffer: DeviceSlice<'a>,
) -> Result<(Vec<UnfinishedSums>, StageTimes), DeviceError> {
    let compute = context.queue.stream;
    let values = bytes_of(witness.wide_values());
    std::thread::scope(|scope| {
        let bases = context.bases;
        let prefetch =
            |query: &'a QueryPlan| Prefetcher::start(scope, bases, &query.steps, values, compute);

        // 1. Upload the witness.
        let on_device = match plan.witness {
            WitnessSource::UploadBuffer(regions) => locate_witness(upload_buffer, regions)?,
            WitnessSource::Arena(regions) => {
                let mut first = regions;
                if plan.uploads_values_in_steps() {
                    first.values = Default::default();
                }
                let make_way = || bases.make_way();
                upload_witness(
                    bases.staging,
                    compute,
                    bases.arena,
                    first,
                    witness,
                    make_way,
                )?;
                locate_witness(bases.arena, regions)?
            }
        };

        // 2. Multiply the queries L, A and B with it.
        for query in &plan.witness_queries {
            multiply_witness(&mut context, query, prefetch(query)?, &on_device)?;
        }

        if let Some(quotient) = &plan.quotient {
            let early_prefetcher = quotient.prefetches_h.then(|| prefetch(&quotient.h));
            // 3. Evaluate the rows, and transform them into the scalars of H.
            let scalars = compute_h_scalars(&mut context, quotient, &on_device, values)?;
            // 4. Multiply H with those.
            let prefetcher = early_prefetcher.unwrap_or_else(|| prefetch(&quotient.h))?;
            multiply_h(&mut context, &quotient.h, prefetcher, scalars)?;
        }

        // 5. Collect the partial sums.
        context.collect(1)
    })
}

/// The bases of the witness's ones are summed, and those of its wide values take an MSM.
fn multiply_witness<'a>(
    context: &mut ProveContext<'a>,
    plan: &'a QueryPlan,
    prefetcher: Prefetcher<'a>,
    witness: &DeviceWitness<'_>,
) -> Result<(), DeviceError> {
    let query = plan.steps.query;
    let curve = context.curve(query);
    let scratch = context.locate(plan.scratch)?;
    let block_sums = context.locate(plan.block_sums)?;
    let (partial_sums, bit_sums) = context
        .locate(plan.results)?
        .split_at(MOST_PARTIAL_SUMS * query.jacobian_bytes())?;

    let has_terms = plan.msm.demand.step_terms > 0;
    let msm = has_terms.then(|| {
        PlannedMsm::begin(
            &mut context.queue,
            Timed::MsmWitness,
            curve,
            &plan.msm,
            scratch,
        )
    });
    let msm = msm.transpose()?;
    prefetcher.for_each_step(
        |number,
         ReadyStep {
             step,
             bases,
             values,
         }| {
            let columns = context.columns(query, step);
            let bit_sum = bit_sums.elements(number..number + 1, query.jacobian_bytes())?;
            context.queue.submit(Timed::MsmWitness, |stream| {
                stream.bit_sum(curve, bit_sum, bases, &columns, witness.ones, block_sums)
            })?;
            let Some(msm) = &msm else {
                return Ok(());
            };
            let witness = match step.streamed_values.is_empty() {
                true => witness.clone(),
                false => DeviceWitness {
                    values,
                    omitted: 0..step.streamed_values.start,
                    ..*witness
                },
            };
            msm.add_listed(&mut context.queue, number, bases, |kernels| {
                kernels.recode_witness(&witness, &columns, step.points.len(), 0)
            })
        },
    )?;

    let shifts = vec![0; plan.steps.steps.len()];
    context.results.push(PendingSums {
        witness: 0,
        query,
        points: bit_sums,
        shifts,
    });
    if let Some(msm) = msm {
        msm.reduce(&mut context.queue, partial_sums)?;
        context.results.push(PendingSums {
            witness: 0,
            query,
            points: partial_sums,
            shifts: plan.msm.shifts(),
        });
    }
    Ok(())
}

/// A stock key's scalars are coefficients in bit-reversed order. A derived key's are in the order of
/// the rows, and many are zero.
fn multiply_h<'a>(
    context: &mut ProveContext<'a>,
    plan: &'a QueryPlan,
    prefetcher: Prefetcher<'a>,
    scalars: DeviceSlice<'_>,
) -> Result<(), DeviceError> {
    let dimensions = &context.bases.reader.dimensions;
    let log_n = dimensions.domain_size.ilog2();
    let scratch = context.locate(plan.scratch)?;
    let points = context.locate(plan.results)?;
    let curve = context.curve(Query::H);
    let queue = &mut context.queue;

    let msm = PlannedMsm::begin(queue, Timed::MsmH, curve, &plan.msm, scratch)?;
    prefetcher.for_each_step(
        |number, ReadyStep { step, bases, .. }| match dimensions.form {
            KeyForm::Stock => {
                msm.add_all(queue, number, bases, scalars, step.points.clone(), log_n)
            }
            KeyForm::Derived => msm.add_listed(queue, number, bases, |kernels| {
                let own = scalars.elements(step.points.clone(), SCALAR_BYTES)?;
                kernels.recode_nonzero(own, &derivative_scale(log_n).to_bytes_le())
            }),
        },
    )?;
    msm.reduce(queue, points)?;
    context.results.push(PendingSums {
        witness: 0,
        query: Query::H,
        points,
        shifts: plan.msm.shifts(),
    });
    Ok(())
}
