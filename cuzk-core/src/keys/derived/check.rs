//! Checks a derived key against its stock key, without a witness that satisfies the circuit.
//!
//! Both keys compute a proof's point C for a random assignment z. A prover's quotient assumes that
//! `c = a∘b`, which is false here, so the stock key's scalars come from the identity that the
//! derived key rests on: `h = INTT(Da∘b + a∘Db − Dc)/n`, with `c = Cz`. Every point that a proof can
//! use gets a random scalar, whereas a real witness would leave about half of them unchecked.

use std::sync::Arc;

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_gpu::{
    collect_large, copy_large, derived_scalars, identities, read_points, Device, Group, JobToken,
    KeyShape, KeySource, Query,
};
use cuzk_synth::{CompiledCircuit, Side, Sink, Trace, Witness};
use ff::{Field, PrimeField};
use group::Group as _;
use rand::Rng;
use rayon::prelude::*;

use super::derivation::Derivation;
use super::file::DerivedKey;
use super::scalars::times_index;
use crate::api::config::Task;
use crate::{DeviceError, Direction, Error};

/// Whether `derived` gives the same proofs as the stock key. A wrong key passes with a probability
/// of about 2^−64.
pub(crate) fn agrees_with_stock_key(
    derivation: &Derivation<'_>,
    derived: &Arc<DerivedKey>,
) -> Result<bool, Error> {
    let &Derivation {
        config,
        device,
        token,
        stock,
        shape,
        reference,
        ..
    } = derivation;
    let circuit = shape.circuit();
    let n = circuit.domain_size();
    // The host's NTTs for each key take about as long as all four multiplications.
    let ntt_work = 4 * n as u64;
    let points = (2 * n - 1 + circuit.aux() + circuit.columns()) as u64;
    let task = config.task(crate::Progress::CHECKING_DERIVED, 2 * ntt_work + points);
    task.advance(0);
    let stock_points = Points {
        shape,
        source: &**stock,
        device,
        token,
        task: &task,
    };
    let derived_points = Points {
        shape: derived.shape(),
        source: &**derived,
        ..stock_points
    };
    let stock_sum = |query, scalars: &[Scalar]| {
        (stock_points.multiply(query, scalars)).map_err(|error| stock.blame(error))
    };
    let derived_sum = |query, scalars: &[Scalar]| {
        (derived_points.multiply(query, scalars)).map_err(|error| derived.blame(error))
    };

    let witness = token.compute(|| random_assignment(circuit));
    let rows = |side| token.compute(|| circuit.evaluate(side, &witness));
    let z: Vec<Scalar> = token.compute(|| {
        let columns = (0..circuit.columns()).into_par_iter();
        collect_large(columns.map(|column| witness.value(column)))
    });
    let mut difference = stock_sum(Query::L, &z[circuit.inputs()..])? - derived_sum(Query::L, &z)?;
    drop(z);

    let mut a = rows(Side::A)?;
    let mut b = rows(Side::B)?;
    let c = rows(Side::C)?;
    drop(witness);
    let h = token.compute(|| stock_scalars(&a, &b, c))?;
    task.advance(ntt_work);
    difference += stock_sum(Query::H, &h[..n - 1])?;
    drop(h);

    let scalars = token.compute(|| {
        reference.subtract_from(circuit, Side::A, &mut a);
        reference.subtract_from(circuit, Side::B, &mut b);
        derived_scalars(a, b)
    });
    task.advance(ntt_work);
    difference -= derived_sum(Query::H, &scalars)?;
    Ok(difference.is_identity().into())
}

/// The constant one, and 64 random bits for every other column.
fn random_assignment(circuit: &CompiledCircuit<Scalar>) -> Witness<Scalar> {
    const VALUES_PER_TRACE: usize = 1 << 16;
    let random = || Scalar::from(rand::thread_rng().gen::<u64>());
    let mut inputs = Trace::default();
    (1..circuit.inputs()).for_each(|_| inputs.input(random()));
    let trace = |first: usize| {
        let mut trace = Trace::default();
        (first..circuit.aux().min(first + VALUES_PER_TRACE)).for_each(|_| trace.field(random()));
        trace
    };
    let mut traces = vec![inputs];
    traces.par_extend(
        (0..circuit.aux())
            .into_par_iter()
            .step_by(VALUES_PER_TRACE)
            .map(trace),
    );
    Witness::from_traces(traces)
}

/// `INTT(Da∘b + a∘Db − Dc)/n`.
fn stock_scalars(a: &[Scalar], b: &[Scalar], c: Vec<Scalar>) -> Result<Vec<Scalar>, DeviceError> {
    let interpolate = |mut values: Vec<Scalar>| {
        cuzk_gpu::ntt_on_cpu(&mut values, Direction::Inverse).map(|()| values)
    };
    let mut h = interpolate(derived_scalars(copy_large(a), copy_large(b)))?;
    let over_n = Scalar::TWO_INV.pow_vartime([u64::from(a.len().ilog2())]);
    let terms = h.par_iter_mut().zip(times_index(interpolate(c)?));
    terms.for_each(|(h, dc)| *h = (*h - dc) * over_n);
    Ok(h)
}

/// The points of one of the two keys.
#[derive(Clone, Copy)]
struct Points<'a> {
    shape: &'a KeyShape,
    source: &'a dyn KeySource,
    device: &'a dyn Device,
    token: &'a JobToken,
    task: &'a Task,
}

impl Points<'_> {
    /// A query times the scalars, read and multiplied in parts that take little device memory.
    fn multiply(&self, query: Query, scalars: &[Scalar]) -> Result<G1Projective, DeviceError> {
        const POINTS_PER_MSM: usize = 1 << 20;
        let mut bases: Vec<G1Affine> = identities(scalars.len().min(POINTS_PER_MSM));
        let mut sum = G1Projective::identity();
        for (part, scalars) in scalars.chunks(POINTS_PER_MSM).enumerate() {
            self.token.check()?;
            let bases = &mut bases[..scalars.len()];
            let first = part * POINTS_PER_MSM;
            (self.token).compute(|| read_points(self.shape, self.source, query, first, bases))?;
            sum += G1Affine::on(self.device).msm(self.token, bases, scalars)?;
            self.task.advance(scalars.len() as u64);
        }
        Ok(sum)
    }
}
