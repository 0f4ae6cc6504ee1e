//! Compares a compiled circuit and a witness with the circuit that they stand for.
//!
//! A key made from our own matrices shows only that we agree with ourselves. This comparison is
//! what shows that keys made from the original will fit. It streams, so it needs little memory.

use bellpepper_core::{
    Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable,
};
use ff::PrimeField;

use crate::variables::column_of;
use crate::{CompiledCircuit, Side, SynthError, Witness};

/// The first difference between the original circuit and ours.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Mismatch {
    /// A row has other terms.
    #[error("row {row} of matrix {side:?} differs")]
    Row {
        /// The matrix.
        side: Side,
        /// The row.
        row: usize,
    },
    /// A variable has another value.
    #[error("variable {0:?} has another value")]
    Value(Index),
    /// One side has more rows or variables.
    #[error("the original has {original} {what}, but ours has {ours}")]
    Count {
        /// What was counted.
        what: &'static str,
        /// The count in the original circuit.
        original: usize,
        /// The count in ours.
        ours: usize,
    },
    /// The comparison could not run to its end.
    #[error(transparent)]
    Synth(#[from] SynthError),
}

/// Synthesizes `original` and compares every row and every value with `compiled` and `witness`.
///
/// `progress` is told the number of rows compared so far, now and then.
pub fn check_conformance<F: PrimeField>(
    original: impl Circuit<F>,
    compiled: &CompiledCircuit<F>,
    witness: &Witness<F>,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<(), Mismatch> {
    compiled.check_shape(witness)?;
    let mut comparator = Comparator {
        compiled,
        witness,
        progress,
        instance: 0,
        rows: 0,
        inputs: 1,
        aux: 0,
        mismatch: None,
    };
    let outcome = original.synthesize(&mut comparator);
    for input in 0..comparator.inputs {
        let variable = Variable::new_unchecked(Index::Input(input));
        comparator.enforce(|| "", |lc| lc + variable, |lc| lc, |lc| lc);
    }
    if let Some(mismatch) = comparator.mismatch {
        return Err(mismatch);
    }
    outcome.map_err(SynthError::from)?;
    for (what, original, ours) in [
        ("public variables", comparator.inputs, compiled.inputs()),
        ("auxiliary variables", comparator.aux, compiled.aux()),
        ("rows", comparator.rows, compiled.rows()),
    ] {
        if original != ours {
            return Err(Mismatch::Count {
                what,
                original,
                ours,
            });
        }
    }
    Ok(())
}

struct Comparator<'a, F> {
    compiled: &'a CompiledCircuit<F>,
    witness: &'a Witness<F>,
    progress: &'a (dyn Fn(usize) + Sync),
    instance: usize,
    rows: usize,
    inputs: usize,
    aux: usize,
    mismatch: Option<Mismatch>,
}

impl<F: PrimeField> Comparator<'_, F> {
    /// Variables and rows beyond our counts are not reported here, but by comparing the counts at the end.
    fn compare_value(&mut self, index: Index, value: F) -> Result<Variable, SynthesisError> {
        let variable = Variable::new_unchecked(index);
        let column = column_of(variable, self.compiled.inputs());
        if column < self.compiled.columns() && self.witness.value(column) != value {
            self.mismatch.get_or_insert(Mismatch::Value(index));
        }
        match self.mismatch {
            Some(_) => Err(SynthesisError::Unsatisfiable),
            None => Ok(variable),
        }
    }

    fn compare_row(&mut self, side: Side, original: &LinearCombination<F>) {
        let row = self.rows;
        if row >= self.compiled.rows() {
            return;
        }
        let instances = self.compiled.instances();
        while (instances.get(self.instance + 1)).is_some_and(|next| next.first_row <= row) {
            self.instance += 1;
        }
        let instance = &instances[self.instance];
        let block = &self.compiled.blocks()[instance.block];
        let terms = block.matrix(side).row(row - instance.first_row).iter();
        let coefficients = block.coefficients();
        let mut ours: Vec<_> = terms
            .map(|&t| (instance.column(t), &coefficients[t.coefficient as usize]))
            .collect();
        // A linear combination lists its terms by column.
        ours.sort_unstable_by_key(|&(column, _)| column);
        let theirs = original
            .iter()
            .filter(|(_, value)| !value.is_zero_vartime())
            .map(|(variable, value)| (column_of(variable, self.compiled.inputs()), value));
        if !theirs.eq(ours) {
            self.mismatch.get_or_insert(Mismatch::Row { side, row });
        }
    }
}

impl<F: PrimeField> ConstraintSystem<F> for Comparator<'_, F> {
    type Root = Self;

    fn alloc<V, A, AR>(&mut self, _: A, value: V) -> Result<Variable, SynthesisError>
    where
        V: FnOnce() -> Result<F, SynthesisError>,
    {
        self.aux += 1;
        self.compare_value(Index::Aux(self.aux - 1), value()?)
    }

    fn alloc_input<V, A, AR>(&mut self, _: A, value: V) -> Result<Variable, SynthesisError>
    where
        V: FnOnce() -> Result<F, SynthesisError>,
    {
        self.inputs += 1;
        self.compare_value(Index::Input(self.inputs - 1), value()?)
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, a: LA, b: LB, c: LC)
    where
        LA: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
        LB: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
        LC: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
    {
        self.compare_row(Side::A, &a(LinearCombination::zero()));
        self.compare_row(Side::B, &b(LinearCombination::zero()));
        self.compare_row(Side::C, &c(LinearCombination::zero()));
        self.rows += 1;
        if self.rows.is_multiple_of(1 << 16) {
            (self.progress)(self.rows);
        }
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}
