//! Row evaluation on the host.

use ff::PrimeField;
use rayon::prelude::*;

use crate::yield_hook::yield_point;
use crate::{reserve_in_huge_pages, CompiledCircuit, Instance, Side, SynthError, Witness};

/// Rows are cheap, so a task takes at least this many.
const ROWS_PER_TASK: usize = 1 << 10;

impl<F: PrimeField> CompiledCircuit<F> {
    /// The product of a matrix with the witness, padded with zeros to the domain's size.
    pub fn evaluate(&self, side: Side, witness: &Witness<F>) -> Result<Vec<F>, SynthError> {
        self.check_shape(witness)?;
        let mut values = Vec::new();
        reserve_in_huge_pages(&mut values, self.domain_size());
        for instance in self.instances() {
            let rows = self.rows_of(instance);
            values.par_extend(rows.map(|row| self.row_value(instance, side, row, witness)));
        }
        values.resize(self.domain_size(), F::ZERO);
        Ok(values)
    }

    /// The first row in which `a · b ≠ c`, if there is one.
    pub fn first_unsatisfied_row(&self, witness: &Witness<F>) -> Result<Option<usize>, SynthError> {
        self.check_shape(witness)?;
        Ok(self.instances().iter().find_map(|instance| {
            let row = self.rows_of(instance).find_first(|&row| {
                let [a, b, c] = Side::ALL.map(|side| self.row_value(instance, side, row, witness));
                a * b != c
            })?;
            Some(instance.first_row + row)
        }))
    }

    fn rows_of(&self, instance: &Instance) -> impl IndexedParallelIterator<Item = usize> {
        let rows = self.blocks()[instance.block].rows();
        (0..rows).into_par_iter().with_min_len(ROWS_PER_TASK)
    }

    #[inline]
    fn row_value(&self, instance: &Instance, side: Side, row: usize, witness: &Witness<F>) -> F {
        if row.is_multiple_of(ROWS_PER_TASK) {
            yield_point();
        }
        let block = &self.blocks()[instance.block];
        let mut sum = F::ZERO;
        for &term in block.matrix(side).row(row) {
            let column = instance.column(term);
            if witness.ones().get(column) {
                sum += &block.coefficients()[term.coefficient as usize];
            } else if let Some(rank) = witness.wide().rank(column) {
                block.accumulate(&mut sum, term, &witness.wide_values()[rank]);
            }
        }
        sum
    }
}
