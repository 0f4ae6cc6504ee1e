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
use rand::rngs::OsRng;
use rayon::prelude::*;

use super::layout::Layout;
use super::NewFile;
use crate::api::config::Task;
use crate::prove::groth16::random_unit;
use crate::{Config, Error};

/// The rows whose polynomials are evaluated together, unless one instance has more.
const ROWS_AT_ONCE: usize = 1 << 22;
/// The points that go to the device, and to the file, together.
const POINTS_AT_ONCE: usize = 1 << 18;

/// A column's polynomials u, v and w at τ.
type Column = [Scalar; 3];

/// The secrets of a key, from which anyone could forge its proofs.
pub(crate) struct Trapdoor {
    tau: Scalar,
    alpha: Scalar,
    beta: Scalar,
    gamma: Scalar,
    over_gamma: Scalar,
    delta: Scalar,
    over_delta: Scalar,
}

struct Setup<'a> {
    shape: &'a KeyShape,
    layout: Layout,
    file: &'a NewFile,
    points: Box<dyn FixedBase>,
    task: Task,
    trapdoor: &'a Trapdoor,
}

/// Writes a whole key to `file`, and returns its verifying key's bytes.
pub(crate) fn generate(
    config: &Config,
    device: &dyn Device,
    shape: &KeyShape,
    file: &NewFile,
) -> Result<Vec<u8>, Error> {
    Trapdoor::random().write_key(config, device, shape, file, None)
}

impl Trapdoor {
    pub fn random() -> Self {
        let (gamma, over_gamma) = random_unit(OsRng);
        let (delta, over_delta) = random_unit(OsRng);
        Self {
            tau: random_unit(OsRng).0,
            alpha: random_unit(OsRng).0,
            beta: random_unit(OsRng).0,
            gamma,
            over_gamma,
            delta,
            over_delta,
        }
    }

    /// Writes a whole key to `file`, and returns its verifying key's bytes. If `l_multipliers` has an
    /// entry for each column, those of the auxiliary variables get the multipliers of the query L.
    pub fn write_key(
        &self,
        config: &Config,
        device: &dyn Device,
        shape: &KeyShape,
        file: &NewFile,
        l_multipliers: Option<&mut [Scalar]>,
    ) -> Result<Vec<u8>, Error> {
        let layout = Layout::of(shape);
        let setup = Setup {
            shape,
            layout,
            file,
            task: config.task("generating the key", layout.point_bytes()),
            points: device.fixed_base(layout.points.iter().sum())?,
            trapdoor: self,
        };
        let inputs = setup.write_variables(l_multipliers)?;
        setup.write_h()?;

        let g1 = |scalars: &[Scalar]| setup.points.multiply(Query::A, scalars);
        let g2 = |scalars: &[Scalar]| setup.points.multiply(Query::BG2, scalars);
        let count = |count: usize| (count as u32).to_be_bytes().to_vec();
        let ic: Vec<Scalar> = inputs
            .iter()
            .map(|column| self.combine(column) * self.over_gamma)
            .collect();
        let verifying = [
            g1(&[self.alpha, self.beta])?,
            g2(&[self.beta, self.gamma])?,
            g1(&[self.delta])?,
            g2(&[self.delta])?,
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

    /// The multipliers of the query H times `scale`, and a zero that pads them to the domain's size.
    pub fn padded_h(&self, n: usize, scale: Scalar) -> Vec<Scalar> {
        let mut values = vec![Scalar::ZERO; n];
        let parts = values[..n - 1].par_chunks_mut(POINTS_AT_ONCE).enumerate();
        parts.for_each(|(part, values)| {
            let multipliers = self.h_multipliers(n, part * POINTS_AT_ONCE);
            for (value, multiplier) in values.iter_mut().zip(multipliers) {
                *value = multiplier * scale;
            }
        });
        values
    }

    /// The vanishing polynomial `t = τⁿ − 1`.
    fn vanishing(&self, n: usize) -> Scalar {
        self.tau.pow_vartime([n as u64]) - Scalar::ONE
    }

    /// `τⁱ·t/δ` for each coefficient of the quotient from `first` on.
    fn h_multipliers(&self, n: usize, first: usize) -> impl Iterator<Item = Scalar> + '_ {
        let start = self.tau.pow_vartime([first as u64]) * self.vanishing(n) * self.over_delta;
        successors(Some(start), |power| Some(power * self.tau))
    }

    /// `βu + αv + w`.
    fn combine(&self, [u, v, w]: &Column) -> Scalar {
        self.beta * u + self.alpha * v + w
    }

    fn l_multiplier(&self, column: &Column) -> Scalar {
        self.combine(column) * self.over_delta
    }
}

impl Setup<'_> {
    fn write(&self, query: Query, first: usize, scalars: &[Scalar]) -> Result<(), Error> {
        let bytes = self.points.multiply(query, scalars)?;
        self.file
            .write_at(self.layout.point_offset(query, first), &bytes)?;
        self.task.advance(bytes.len() as u64);
        Ok(())
    }

    fn write_h(&self) -> Result<(), Error> {
        let n = self.shape.circuit().domain_size();
        let count = self.shape.points(Query::H);
        (0..count)
            .into_par_iter()
            .step_by(POINTS_AT_ONCE)
            .try_for_each(|first| {
                let powers = self.trapdoor.h_multipliers(n, first);
                let scalars: Vec<Scalar> = powers.take(POINTS_AT_ONCE.min(count - first)).collect();
                self.write(Query::H, first, &scalars)
            })
    }

    /// Writes the L, A and B queries, and returns the inputs' columns.
    ///
    /// Instances link only to inputs and to earlier instances. Going backwards, a column is
    /// therefore complete once its own instance has been added.
    fn write_variables(
        &self,
        mut l_multipliers: Option<&mut [Scalar]>,
    ) -> Result<Vec<Column>, Error> {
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
            if let Some(multipliers) = &mut l_multipliers {
                let pairs = multipliers[first..].par_iter_mut().zip(&columns);
                pairs.for_each(|(kept, column)| *kept = self.trapdoor.l_multiplier(column));
            }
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
        let t = self.trapdoor.vanishing(n);
        let n_over_t = Scalar::from(n as u64) * t.invert().unwrap_or(Scalar::ZERO);

        let mut values = vec![Scalar::ZERO; count];
        values
            .par_chunks_mut(ROWS_PER_INVERSION)
            .enumerate()
            .for_each(|(part, values)| {
                // The inverse is (n/t)·τ/ωⁱ − n/t.
                let row = first + part * ROWS_PER_INVERSION;
                let mut term = n_over_t * self.trapdoor.tau * over_omega.pow_vartime([row as u64]);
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
                    Query::L => self.trapdoor.l_multiplier(column),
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
