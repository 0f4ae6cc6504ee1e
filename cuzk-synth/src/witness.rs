//! Witnesses that spend two bits on a variable whose value is 0 or 1.

use std::iter::{once, repeat_n};

use bellpepper_core::{
    Circuit, ConstraintSystem, Index, LinearCombination, SynthesisError, Variable,
};
use ff::PrimeField;
use rayon::prelude::*;

use crate::{BitVec, RankedSet, SynthError};

/// Receives a circuit's values in the order in which it allocates them.
pub trait Sink<F> {
    /// The next `count` auxiliary variables, at most 64, are the lowest bits of `bits`.
    fn bits(&mut self, bits: u64, count: u32);
    /// The next auxiliary variable.
    fn field(&mut self, value: F);
    /// The next public input.
    fn input(&mut self, value: F);
}

/// A sink that keeps nothing, for running a trace only for its result.
#[derive(Clone, Copy, Debug, Default)]
pub struct Discard;

impl<F> Sink<F> for Discard {
    fn bits(&mut self, _: u64, _: u32) {}
    fn field(&mut self, _: F) {}
    fn input(&mut self, _: F) {}
}

/// The values of consecutive variables of a circuit. As a constraint system it takes any gadget's values.
#[derive(Clone, Debug, Default)]
pub struct Trace<F> {
    inputs: Vec<F>,
    ones: BitVec,
    wide: BitVec,
    values: Vec<F>,
}

impl<F: PrimeField> Trace<F> {
    /// Appends a variable of unknown kind, as a bit if it is one.
    fn any(&mut self, value: F) {
        if value.is_zero_vartime() {
            self.bits(0, 1);
        } else if value == F::ONE {
            self.bits(1, 1);
        } else {
            self.field(value);
        }
    }
}

impl<F> Sink<F> for Trace<F> {
    #[inline]
    fn bits(&mut self, bits: u64, count: u32) {
        self.ones.push(bits, count);
        self.wide.push(0, count);
    }

    #[inline]
    fn field(&mut self, value: F) {
        self.ones.push(0, 1);
        self.wide.push(1, 1);
        self.values.push(value);
    }

    fn input(&mut self, value: F) {
        self.inputs.push(value);
    }
}

impl<F: PrimeField> ConstraintSystem<F> for Trace<F> {
    type Root = Self;

    fn alloc<V, A, AR>(&mut self, _: A, value: V) -> Result<Variable, SynthesisError>
    where
        V: FnOnce() -> Result<F, SynthesisError>,
    {
        self.any(value()?);
        Ok(Variable::new_unchecked(Index::Aux(self.ones.len() - 1)))
    }

    fn alloc_input<V, A, AR>(&mut self, _: A, value: V) -> Result<Variable, SynthesisError>
    where
        V: FnOnce() -> Result<F, SynthesisError>,
    {
        self.inputs.push(value()?);
        Ok(Variable::new_unchecked(Index::Input(self.inputs.len())))
    }

    fn enforce<A, AR, LA, LB, LC>(&mut self, _: A, _: LA, _: LB, _: LC)
    where
        LA: FnOnce(LinearCombination<F>) -> LinearCombination<F>,
    {
    }

    fn push_namespace<NR, N>(&mut self, _: N) {}

    fn pop_namespace(&mut self) {}

    fn get_root(&mut self) -> &mut Self {
        self
    }
}

/// The columns of consecutive instances of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceColumns {
    /// The first column of the first instance.
    pub first: usize,
    /// The number of columns that each instance has.
    pub per_instance: usize,
    /// The number of instances.
    pub instances: usize,
}

impl InstanceColumns {
    /// The first column of an instance.
    pub fn start_of(&self, instance: usize) -> usize {
        self.first + instance * self.per_instance
    }
}

/// Says that a witness ends in copies of one instance's values, as a short WindowPoSt partition does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Padding {
    /// All instances, the copies included.
    pub columns: InstanceColumns,
    /// The number of instances before the one that is repeated.
    pub distinct: usize,
}

/// A value for every column: 1 for those in `ones`, listed for the `wide` ones, else 0.
#[derive(Clone, Debug)]
pub struct Witness<F> {
    inputs: usize,
    ones: BitVec,
    wide: RankedSet,
    values: Vec<F>,
    padding: Option<Padding>,
}

impl<F: PrimeField> Witness<F> {
    /// Runs any circuit's own gadgets for their values.
    pub fn synthesize(circuit: impl Circuit<F>) -> Result<Self, SynthError> {
        let mut trace = Trace::default();
        circuit.synthesize(&mut trace)?;
        Ok(Self::from_traces(vec![trace]))
    }

    /// Joins the traces of consecutive parts of a circuit.
    pub fn from_traces(traces: Vec<Trace<F>>) -> Self {
        Self::join(traces, None)
    }

    /// Joins the traces of consecutive parts of a circuit, reusing the memory of a `recycled` witness
    /// if there is one.
    pub fn join(traces: Vec<Trace<F>>, recycled: Option<Self>) -> Self {
        Self::join_padded(traces, 0, recycled)
    }

    /// Like [`Self::join`], with this many further copies of the last trace.
    pub fn join_padded(traces: Vec<Trace<F>>, copies: usize, recycled: Option<Self>) -> Self {
        let memory = |recycled: Self| (recycled.ones, recycled.wide.into_bits(), recycled.values);
        let (ones, wide, mut values) = recycled.map(memory).unwrap_or_default();
        let padded = || (traces.iter()).chain(repeat_n(traces.last(), copies).flatten());
        let mut public = Trace::default();
        public.any(F::ONE);
        for &input in padded().flat_map(|trace| &trace.inputs) {
            public.any(input);
        }
        let inputs = public.ones.len();
        let parts: Vec<_> = once(&public).chain(padded()).collect();

        let join = |mut all: BitVec, of: fn(&Trace<F>) -> &BitVec| {
            all.clear();
            parts.iter().for_each(|trace| all.append(of(trace)));
            all
        };
        let (ones, wide) = rayon::join(
            || join(ones, |t| &t.ones),
            || RankedSet::new(join(wide, |t| &t.wide)),
        );

        // The vector is filled in parallel because touching gigabytes of fresh pages is most of the cost.
        values.clear();
        values.par_extend((0..wide.count()).into_par_iter().map(|_| F::ZERO));
        let mut rest = values.as_mut_slice();
        let mut places = Vec::with_capacity(parts.len());
        for trace in &parts {
            let (place, tail) = rest.split_at_mut(trace.values.len());
            places.push(place);
            rest = tail;
        }
        (places.into_par_iter().zip(parts))
            .for_each(|(place, trace)| place.copy_from_slice(&trace.values));

        let per_instance = traces.last().map_or(0, |trace| trace.ones.len());
        let is_uniform = traces.iter().all(|trace| trace.ones.len() == per_instance);
        let padding = (copies > 0 && per_instance > 0 && is_uniform).then(|| Padding {
            columns: InstanceColumns {
                first: inputs,
                per_instance,
                instances: traces.len() + copies,
            },
            distinct: traces.len() - 1,
        });
        traces.into_par_iter().for_each(drop);
        Self {
            inputs,
            ones,
            wide,
            values,
            padding,
        }
    }

    /// How it was padded, if it was and its traces were equally long.
    pub fn padding(&self) -> Option<Padding> {
        self.padding
    }

    /// Writes a padded witness as a sum. The first result is the repeated instance's values. The
    /// second is what is left when those are subtracted from every instance, so it is zero in the
    /// repeated one and in its copies.
    pub fn split_padding(&self) -> Option<(Vec<F>, Self)> {
        let Padding { columns, distinct } = self.padding?;
        let end = columns.start_of(distinct);
        let repeated = end..end + columns.per_instance;
        let repeated: Vec<F> = repeated.map(|column| self.value(column)).collect();
        let difference = |column: usize| match column.checked_sub(columns.first) {
            Some(offset) => self.value(column) - repeated[offset % columns.per_instance],
            None => self.value(column),
        };
        let rest = Self {
            inputs: self.inputs,
            ones: BitVec::zeros(self.ones.len()),
            wide: RankedSet::new(BitVec::with_ones(0..end, self.ones.len())),
            values: (0..end).into_par_iter().map(difference).collect(),
            padding: None,
        };
        Some((repeated, rest))
    }

    /// The approximate number of bytes that it occupies.
    pub fn bytes(&self) -> usize {
        Self::bytes_for(self.ones.len(), self.values.capacity())
    }

    /// The approximate number of bytes of any witness with this many columns and wide values.
    pub fn bytes_for(columns: usize, wide: usize) -> usize {
        columns / 3 + wide * size_of::<F>()
    }

    /// The number of public variables, with the constant one.
    pub fn inputs(&self) -> usize {
        self.inputs
    }

    /// The number of auxiliary variables.
    pub fn aux(&self) -> usize {
        self.ones.len() - self.inputs
    }

    /// The public inputs as a verifier takes them, without the constant one.
    pub fn public_inputs(&self) -> Vec<F> {
        (1..self.inputs).map(|column| self.value(column)).collect()
    }

    /// The value of a column.
    pub fn value(&self, column: usize) -> F {
        match self.wide.rank(column) {
            Some(rank) => self.values[rank],
            None if self.ones.get(column) => F::ONE,
            None => F::ZERO,
        }
    }

    /// The columns stored as the bit 1.
    pub fn ones(&self) -> &BitVec {
        &self.ones
    }

    /// The columns stored as field elements.
    pub fn wide(&self) -> &RankedSet {
        &self.wide
    }

    /// The values of the [`Self::wide`] columns, in order.
    pub fn wide_values(&self) -> &[F] {
        &self.values
    }
}
