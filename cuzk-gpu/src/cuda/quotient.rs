//! Follows a sequence of row evaluations and NTTs from `plan::quotient`.

use blstrs::Scalar;
use cuzk_ffi::{CudaError, DeviceSlice, DeviceWitness, Stream, TwiddleMatrices};
use ff::Field;

use super::circuit::RowOutput;
use super::context::ProveContext;
use super::plain::bytes_of;
use super::queue::Timed;
use super::spill::{restore, spill};
use crate::math::roots::{inverse_power_of_two, quotient_scales};
use crate::plan::{
    Combination, Convolution, QuotientPlan, QuotientStep, RowEvaluation, RowMode, Vector,
    SCALAR_BYTES,
};
use crate::DeviceError;

/// What a derived key's scalars must still be multiplied by: the kernels leave `Da` times `n/2^32`.
/// On a domain of one row every derivative is zero, and no kernel runs that could make it so.
pub(super) fn derivative_scale(log_n: u32) -> Scalar {
    match log_n {
        0 => Scalar::ZERO,
        _ => Scalar::from(1 << 32) * inverse_power_of_two::<Scalar>(log_n),
    }
}

/// Returns the vector with the scalars of H. `values` are the witness's wide values on the host.
pub(super) fn compute_h_scalars<'a>(
    context: &mut ProveContext<'a>,
    plan: &QuotientPlan,
    witness: &DeviceWitness<'_>,
    values: &[u8],
) -> Result<DeviceSlice<'a>, DeviceError> {
    let log_n = context.bases.reader.dimensions.domain_size.ilog2();
    let [x, y, z] = plan.vectors.map(|region| context.locate(region));
    let transforms = Transforms {
        vectors: [x?, y?, z?],
        roots: context.roots,
        log_n,
        scales: quotient_scales(log_n),
    };
    let [x, y, z] = transforms.vectors;
    let roots = transforms.roots;
    let twiddle_matrices = context.twiddle_matrices.filter(|_| plan.uses_tensor_cores);
    let get = |vector| transforms.get(vector);
    let interpolate = |stream: &Stream, out, values, factor, on_coset| match twiddle_matrices {
        Some(matrices) => matrices.interpolate(stream, out, values, factor, roots, on_coset),
        None => stream.interpolate(out, values, factor, roots, on_coset),
    };

    let mut kept_bytes = 0;
    for &step in plan.steps {
        let queue = &mut context.queue;
        match step {
            QuotientStep::Rows(evaluations) => {
                evaluate_rows(context, plan, evaluations, &transforms, witness, values)?
            }
            QuotientStep::Interpolate(vector) => queue.submit(Timed::Ntt, |stream| {
                interpolate(stream, get(vector), get(vector), None, false)
            })?,
            QuotientStep::InterpolateProduct => queue.submit(Timed::Ntt, |stream| {
                interpolate(stream, z, x, Some(y), false)
            })?,
            QuotientStep::InterpolateOnCoset(factor) => queue.submit(Timed::Ntt, |stream| {
                interpolate(stream, x, x, factor.map(get), true)
            })?,
            QuotientStep::Convolve(convolution, vector) => queue.submit(Timed::Ntt, |stream| {
                convolve(stream, convolution, get(vector), roots, twiddle_matrices)
            })?,
            QuotientStep::DivideWith(c) => queue.submit(Timed::Ntt, |stream| {
                transforms.divide(stream, x, [x, get(c)])
            })?,
            QuotientStep::Spill => kept_bytes = spill(context, &plan.spill, x)?,
            QuotientStep::Restore(combination) => {
                let combine = |stream: &Stream, x, spilled| match combination {
                    Combination::Product => stream.multiply(x, spilled),
                    Combination::Sum => stream.add(x, spilled),
                    Combination::Quotient => transforms.divide(stream, x, [spilled, x]),
                };
                restore(context, &plan.spill, x, kept_bytes, combine)?
            }
        }
    }
    Ok(x)
}

/// On the tensor cores if their matrices are given, and else with two plain NTTs.
pub(super) fn convolve(
    stream: &Stream,
    convolution: Convolution,
    vector: DeviceSlice<'_>,
    roots: DeviceSlice<'_>,
    twiddle_matrices: Option<&TwiddleMatrices>,
) -> Result<(), CudaError> {
    if let Some(matrices) = twiddle_matrices {
        return match convolution {
            Convolution::ToCoset => matrices.extend_to_coset(stream, vector, roots),
            Convolution::Derivative => matrices.differentiate(stream, vector, roots),
        };
    }
    match convolution {
        Convolution::ToCoset => stream.extend_to_coset(vector, roots),
        Convolution::Derivative => stream.differentiate(vector, roots),
    }
}

/// The vectors, and the constants that their kernels take.
struct Transforms<'a> {
    vectors: [DeviceSlice<'a>; 3],
    roots: DeviceSlice<'a>,
    log_n: u32,
    /// The factors of d and of c in the quotient.
    scales: [Scalar; 2],
}

impl<'a> Transforms<'a> {
    fn get(&self, vector: Vector) -> DeviceSlice<'a> {
        self.vectors[vector as usize]
    }

    fn divide(
        &self,
        stream: &Stream,
        out: DeviceSlice<'_>,
        d_and_c: [DeviceSlice<'_>; 2],
    ) -> Result<(), CudaError> {
        let scales = [bytes_of(&self.scales[..1]), bytes_of(&self.scales[1..])];
        stream.quotient(out, d_and_c, scales, self.log_n, self.roots)
    }
}

/// A streamed witness's values are uploaded for one group of instances at a time.
fn evaluate_rows(
    context: &mut ProveContext<'_>,
    plan: &QuotientPlan,
    evaluations: &[RowEvaluation],
    transforms: &Transforms<'_>,
    witness: &DeviceWitness<'_>,
    values: &[u8],
) -> Result<(), DeviceError> {
    let circuit = context.circuit;
    let evaluate =
        |stream: &Stream, instances: std::ops::Range<usize>, witness: &DeviceWitness<'_>| {
            evaluations
                .iter()
                .try_for_each(|&RowEvaluation(side, mode, vector)| {
                    let rows = transforms.get(vector);
                    let (factor, other_factor) = match mode {
                        RowMode::Write => (None, None),
                        RowMode::Multiply => (Some(rows), None),
                        RowMode::MultiplyAndAdd(other) => (Some(rows), Some(transforms.get(other))),
                    };
                    circuit.evaluate(
                        stream,
                        side,
                        instances.clone(),
                        witness,
                        RowOutput {
                            rows,
                            factor,
                            other_factor,
                        },
                    )
                })
        };
    let Some(groups) = &plan.row_groups else {
        return context.queue.submit(Timed::Rows, |stream| {
            evaluate(stream, circuit.all_instances(), witness)
        });
    };

    let stream = context.queue.stream;
    let buffer = context.locate(groups.buffer)?;
    let linked_bytes = groups.linked_values * SCALAR_BYTES;
    let staging = context.bases.staging;
    staging.upload(stream, buffer, &values[..linked_bytes])?;
    for (instances, ranks) in &groups.groups {
        let own_values = &values[ranks.start * SCALAR_BYTES..ranks.end * SCALAR_BYTES];
        staging.upload(stream, buffer.split_at(linked_bytes)?.1, own_values)?;
        let part = DeviceWitness {
            values: buffer,
            omitted: groups.linked_values..ranks.start,
            ..*witness
        };
        context.queue.submit(Timed::Rows, |stream| {
            evaluate(stream, instances.clone(), &part)
        })?;
    }
    Ok(())
}
