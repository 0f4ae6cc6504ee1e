//! Witnesses that spend two bits on a variable whose value is 0 or 1.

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

/// A value for every column: 1 for those in `ones`, listed for the `wide` ones, else 0.
#[derive(Clone, Debug)]
pub struct Witness<F> {
    inputs: usize,
    ones: BitVec,
    wide: RankedSet,
    values: Vec<F>,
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
    pub fn join(mut traces: Vec<Trace<F>>, recycled: Option<Self>) -> Self {
        let parts = |recycled: Self| (recycled.ones, recycled.wide.into_bits(), recycled.values);
        let (ones, wide, mut values) = recycled.map(parts).unwrap_or_default();
        let mut public = Trace::default();
        public.any(F::ONE);
        for &input in traces.iter().flat_map(|trace| &trace.inputs) {
            public.any(input);
        }
        let inputs = public.ones.len();
        traces.insert(0, public);

        let join = |mut all: BitVec, of: fn(&Trace<F>) -> &BitVec| {
            all.clear();
            traces.iter().for_each(|trace| all.append(of(trace)));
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
        let mut copies = Vec::with_capacity(traces.len());
        for trace in traces {
            let (part, tail) = rest.split_at_mut(trace.values.len());
            copies.push((part, trace.values));
            rest = tail;
        }
        copies
            .into_par_iter()
            .for_each(|(part, source)| part.copy_from_slice(&source));
        Self {
            inputs,
            ones,
            wide,
            values,
        }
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
