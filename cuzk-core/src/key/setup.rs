//! Makes a key from a throw-away trapdoor, in the notation of <https://eprint.iacr.org/2016/260>.
//!
//! Every point is a known multiple of a generator. The host computes the multipliers, a few
//! instances of the circuit at a time, and the device turns them into points.

use std::collections::HashMap;
use std::iter::successors;

use blstrs::Scalar;
use cuzk_gpu::{root_of_unity, Device, FixedBase, KeyShape, Query};
use cuzk_synth::{Instance, Side};
use ff::{BatchInvert, Field};
use rayon::prelude::*;

use super::layout::Layout;
use super::NewFile;
use crate::config::Task;
use crate::groth16::random_unit;
use crate::{Config, Error};

/// The rows whose polynomials are evaluated together, unless one instance has more.
const ROWS_AT_ONCE: usize = 1 << 22;
/// The points that go to the device, and to the file, together.
const POINTS_AT_ONCE: usize = 1 << 18;

/// A column's polynomials u, v and w at τ.
type Column = [Scalar; 3];

struct Setup<'a> {
    shape: &'a KeyShape,
    layout: Layout,
    file: &'a NewFile,
    points: Box<dyn FixedBase>,
    task: Task,
    tau: Scalar,
    alpha: Scalar,
    beta: Scalar,
    over_delta: Scalar,
    /// The vanishing polynomial `τⁿ − 1`.
    t: Scalar,
}

/// Writes a whole key to `file`, and returns its verifying key's bytes.
pub(crate) fn generate(
    config: &Config,
    device: &dyn Device,
    shape: &KeyShape,
    file: &NewFile,
) -> Result<Vec<u8>, Error> {
    let layout = Layout::of(shape);
    let [(tau, _), (alpha, _), (beta, _), (gamma, over_gamma), (delta, over_delta)] =
        std::array::from_fn(|_| random_unit());
    let setup = Setup {
        shape,
        layout,
        file,
        task: config.task("generating the key", layout.point_bytes()),
        points: device.fixed_base(layout.points.iter().sum())?,
        tau,
        alpha,
        beta,
        over_delta,
        t: tau.pow_vartime([shape.circuit().domain_size() as u64]) - Scalar::ONE,
    };
    let inputs = setup.write_variables()?;
    setup.write_h()?;

    let g1 = |scalars: &[Scalar]| setup.points.multiply(Query::A, scalars);
    let g2 = |scalars: &[Scalar]| setup.points.multiply(Query::BG2, scalars);
    let count = |count: usize| (count as u32).to_be_bytes().to_vec();
    let ic: Vec<Scalar> = inputs
        .iter()
        .map(|column| setup.combine(column) * over_gamma)
        .collect();
    let verifying = [
        g1(&[alpha, beta])?,
        g2(&[beta, gamma])?,
        g1(&[delta])?,
        g2(&[delta])?,
        count(ic.len()),
        g1(&ic)?,
    ]
    .concat();
    file.write_at(0, &verifying)?;
    for query in Query::ALL {
        file.write_at(layout.count_offset(query), &count(shape.points(query)))?;
    }
    Ok(verifying)
}

impl Setup<'_> {
    /// `βu + αv + w`.
    fn combine(&self, [u, v, w]: &Column) -> Scalar {
        self.beta * u + self.alpha * v + w
    }

    fn write(&self, query: Query, first: usize, scalars: &[Scalar]) -> Result<(), Error> {
        let bytes = self.points.multiply(query, scalars)?;
        self.file
            .write_at(self.layout.point_offset(query, first), &bytes)?;
        self.task.advance(bytes.len() as u64);
        Ok(())
    }

    /// `τⁱ·t/δ` for each coefficient of the quotient.
    fn write_h(&self) -> Result<(), Error> {
        let count = self.shape.points(Query::H);
        (0..count)
            .into_par_iter()
            .step_by(POINTS_AT_ONCE)
            .try_for_each(|first| {
                let start = self.tau.pow_vartime([first as u64]) * self.t * self.over_delta;
                let powers = successors(Some(start), |power| Some(power * self.tau));
                let scalars: Vec<Scalar> = powers.take(POINTS_AT_ONCE.min(count - first)).collect();
                self.write(Query::H, first, &scalars)
            })
    }

    /// Writes the L, A and B queries, and returns the inputs' columns.
    ///
    /// Instances link only to inputs and to earlier instances. Going backwards, a column is
    /// therefore complete once its own instance has been added.
    fn write_variables(&self) -> Result<Vec<Column>, Error> {
        let circuit = self.shape.circuit();
        let mut linked: HashMap<usize, Column> = HashMap::new();
        let mut rest = circuit.instances();
        while let Some(last) = rest.last() {
            let start = rest.partition_point(|i| i.first_row + ROWS_AT_ONCE <= last.first_row);
            let (earlier, group) = rest.split_at(start);
            rest = earlier;

            let (own, links): (Vec<_>, Vec<_>) = group.par_iter().map(|i| self.evaluate(i)).unzip();
            for (instance, columns) in group.iter().zip(links) {
                for (&link, column) in instance.links.iter().zip(&columns) {
                    add(linked.entry(link as usize).or_default(), column);
                }
            }
            let mut columns: Vec<Column> = own.into_par_iter().flatten().collect();
            let first = group[0].first_column;
            for (index, column) in linked.extract_if(|&index, _| index >= first) {
                add(&mut columns[index - first], &column);
            }
            self.write_columns(first, &columns)?;
        }
        let input = |index| linked.remove(&index).unwrap_or_default();
        let inputs: Vec<Column> = (0..circuit.inputs()).map(input).collect();
        self.write_columns(0, &inputs)?;
        Ok(inputs)
    }

    /// What an instance's rows add to its own columns, and to those that it links to.
    fn evaluate(&self, instance: &Instance) -> (Vec<Column>, Vec<Column>) {
        let block = &self.shape.circuit().blocks()[instance.block];
        let weights = self.lagrange(instance.first_row, block.rows());
        let sums = Side::ALL
            .par_iter()
            .map(|&side| block.column_sums(side, &weights));
        let (own, linked): (Vec<_>, Vec<_>) = sums.unzip();
        let zip = |sides: Vec<Vec<Scalar>>| {
            let columns = (0..sides[0].len()).into_par_iter();
            columns
                .map(|i| [sides[0][i], sides[1][i], sides[2][i]])
                .collect()
        };
        (zip(own), zip(linked))
    }

    /// The Lagrange polynomials of `count` rows from `first`, at τ: `t·ωⁱ / n(τ − ωⁱ)`.
    fn lagrange(&self, first: usize, count: usize) -> Vec<Scalar> {
        const ROWS_PER_INVERSION: usize = 1 << 12;
        let n = self.shape.circuit().domain_size();
        let omega: Scalar = root_of_unity(n.ilog2());
        let over_omega = omega.pow_vartime([n as u64 - 1]);
        let n_over_t = Scalar::from(n as u64) * self.t.invert().unwrap_or(Scalar::ZERO);

        let mut values = vec![Scalar::ZERO; count];
        values
            .par_chunks_mut(ROWS_PER_INVERSION)
            .enumerate()
            .for_each(|(part, values)| {
                // The inverse is (n/t)·τ/ωⁱ − n/t.
                let row = first + part * ROWS_PER_INVERSION;
                let mut term = n_over_t * self.tau * over_omega.pow_vartime([row as u64]);
                for value in values.iter_mut() {
                    *value = term - n_over_t;
                    term *= over_omega;
                }
                values.iter_mut().batch_invert();
            });
        values
    }

    fn write_columns(&self, first: usize, columns: &[Column]) -> Result<(), Error> {
        let inputs = self.shape.circuit().inputs();
        if let Some(position) = columns
            .par_iter()
            .position_first(|c| *c == Column::default())
        {
            let index = (first + position).saturating_sub(inputs);
            return Err(Error::Unconstrained { index });
        }
        let parts = columns.par_chunks(POINTS_AT_ONCE).enumerate();
        parts.try_for_each(|(part, columns)| {
            let first = first + part * POINTS_AT_ONCE;
            Query::ALL.into_par_iter().try_for_each(|query| {
                let Some(density) = self.shape.density(query) else {
                    return Ok(());
                };
                let multiplier = |(_, column): (usize, &Column)| match query {
                    Query::L => self.combine(column) * self.over_delta,
                    Query::A => column[0],
                    _ => column[1],
                };
                let present = (first..)
                    .zip(columns)
                    .filter(|&(index, _)| density.bits().get(index));
                let scalars: Vec<Scalar> = present.map(multiplier).collect();
                self.write(query, density.count_below(first), &scalars)
            })
        })
    }
}

fn add(sum: &mut Column, other: &Column) {
    sum.iter_mut()
        .zip(other)
        .for_each(|(sum, other)| *sum += other);
}
