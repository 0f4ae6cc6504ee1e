//! Witnesses that spend two bits on a variable whose value is 0 or 1.

use std::iter::{once, repeat_n};
use std::mem::take;

use bellpepper_core::{Circuit, ConstraintSystem};
use ff::PrimeField;
use rayon::prelude::*;

use crate::huge_pages::reserve_in_huge_pages;
use crate::synthesizer::Synthesizer;
use crate::{BitVec, RankedSet, Sink, SynthError, Trace};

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
        let mut synthesizer = Synthesizer::new();
        circuit.synthesize(&mut synthesizer)?;
        Ok(Self::from_traces(vec![synthesizer.into_trace()]))
    }

    /// Joins the traces of consecutive parts of a circuit.
    pub fn from_traces(traces: Vec<Trace<F>>) -> Self {
        Self::join(traces, None)
    }

    /// Joins the traces of consecutive parts of a circuit, reusing the memory of a `recycled` witness
    /// if there is one.
    pub fn join(traces: Vec<Trace<F>>, recycled: Option<Self>) -> Self {
        let mut public = Trace::default();
        public.any(F::ONE);
        for &input in traces.iter().flat_map(|trace| &trace.inputs) {
            public.any(input);
        }
        let parts: Vec<_> = once(&public).chain(&traces).collect();
        let lengths = || parts.iter().map(|trace| trace.values.len());
        let (bitmaps, mut values) = Self::allocate(recycled, lengths().sum());
        (split(&mut values, lengths()).into_par_iter().zip(&parts))
            .for_each(|(place, trace)| place.copy_from_slice(&trace.values));
        let witness = Self::with_bitmaps_of(&parts, bitmaps, values);
        traces.into_par_iter().for_each(drop);
        witness
    }

    /// The witness of a circuit that consists of instances of one block. `trace` is called in parallel
    /// for those from 0 to `last`, and this many `copies` of the last one follow.
    ///
    /// Unlike [`Self::join`], this holds the wide values only once. They take gigabytes in a
    /// WindowPoSt, where touching fresh pages costs as much as hashing. Every input counts as wide.
    ///
    /// # Panics
    ///
    /// If the traces differ in their numbers of inputs or of wide values.
    pub fn from_instances<E: Send>(
        last: usize,
        copies: usize,
        recycled: Option<Self>,
        trace: impl Fn(usize, &mut Trace<F>) -> Result<(), E> + Sync,
    ) -> Result<Self, E> {
        let mut repeated = Trace::default();
        trace(last, &mut repeated)?;
        let instances = last + 1 + copies;
        let inputs = instances * repeated.inputs.len();
        let lengths = repeat_n(repeated.values.len(), instances);
        let (bitmaps, mut values) =
            Self::allocate(recycled, inputs + lengths.clone().sum::<usize>());

        let mut places = split(&mut values[inputs..], lengths);
        (places.split_off(last).into_par_iter())
            .for_each(|place| place.copy_from_slice(&repeated.values));
        let trace_into = |buffer: &mut Vec<F>, (instance, place): (usize, &mut [F])| {
            let mut own = Trace::default();
            buffer.clear();
            buffer.reserve(place.len());
            own.values = take(buffer);
            trace(instance, &mut own)?;
            *buffer = take(&mut own.values);
            place.copy_from_slice(buffer);
            Ok(own)
        };
        let distinct = places.into_par_iter().enumerate();
        let distinct: Vec<_> = distinct.map_init(Vec::new, trace_into).collect();
        let distinct = distinct.into_iter().collect::<Result<Vec<_>, E>>()?;
        let traces = || distinct.iter().chain(repeat_n(&repeated, 1 + copies));

        let mut public = Trace::default();
        public.bits(1, 1);
        for &input in traces().flat_map(|trace| &trace.inputs) {
            public.field(input);
        }
        values[..inputs].copy_from_slice(&public.values);
        let parts: Vec<_> = once(&public).chain(traces()).collect();
        Ok(Self::with_bitmaps_of(&parts, bitmaps, values))
    }

    /// The memory of a new witness: two bitmaps and `wide` values, all of which are to be overwritten.
    fn allocate(recycled: Option<Self>, wide: usize) -> ([BitVec; 2], Vec<F>) {
        let memory = |old: Self| ([old.ones, old.wide.into_bits()], old.values);
        let (bitmaps, mut values) = recycled.map(memory).unwrap_or_default();
        // Old values that stay need no writing, but growing would copy them.
        values.truncate(if wide <= values.capacity() { wide } else { 0 });
        let missing = wide - values.len();
        reserve_in_huge_pages(&mut values, missing);
        // The vector is filled in parallel because touching fresh pages is most of the cost.
        values.par_extend((0..missing).into_par_iter().map(|_| F::ZERO));
        (bitmaps, values)
    }

    /// The first of the parts is that of the public variables. `values` are those of all parts.
    fn with_bitmaps_of(parts: &[&Trace<F>], [ones, wide]: [BitVec; 2], values: Vec<F>) -> Self {
        let join = |mut all: BitVec, of: fn(&Trace<F>) -> &BitVec| {
            all.clear();
            parts.iter().for_each(|trace| all.append(of(trace)));
            all
        };
        let (ones, wide) = rayon::join(
            || join(ones, |t| &t.ones),
            || RankedSet::new(join(wide, |t| &t.wide)),
        );
        Self {
            inputs: parts[0].ones.len(),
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

/// Consecutive parts of `values` with these lengths.
fn split<F>(mut values: &mut [F], lengths: impl Iterator<Item = usize>) -> Vec<&mut [F]> {
    let next = |length| {
        let (part, rest) = take(&mut values).split_at_mut(length);
        values = rest;
        part
    };
    lengths.map(next).collect()
}

#[cfg(test)]
mod tests {
    use blstrs::Scalar;

    use super::*;

    /// Its inputs include 0 and 1, which a joined witness stores as bits.
    fn instance(index: usize, trace: &mut Trace<Scalar>) {
        let index = index as u64;
        trace.input(index.into());
        for step in 0..40 {
            trace.bits(index * step, 3);
            trace.field((index + step).into());
        }
        trace.input((index + 7).into());
    }

    fn all_values(witness: &Witness<Scalar>) -> Vec<Scalar> {
        let columns = 0..witness.inputs() + witness.aux();
        columns.map(|column| witness.value(column)).collect()
    }

    #[test]
    fn instances_traced_in_place_equal_their_joined_traces() {
        let mut recycled = None;
        for (last, copies) in [(9, 0), (0, 0), (0, 4), (30, 2), (2, 1)] {
            let trace = |index: usize| {
                let mut trace = Trace::default();
                instance(index.min(last), &mut trace);
                trace
            };
            let joined = Witness::from_traces((0..=last + copies).map(trace).collect());
            let in_place = Witness::from_instances(last, copies, recycled, |index, trace| {
                instance(index, trace);
                Ok::<_, ()>(())
            });
            let in_place = in_place.unwrap();
            assert_eq!(all_values(&in_place), all_values(&joined));
            assert_eq!(in_place.inputs(), joined.inputs());
            recycled = Some(in_place);
        }
    }

    #[test]
    fn an_instance_that_fails_is_reported() {
        for bad in [0, 3, 5] {
            let outcome = Witness::from_instances(5, 1, None, |index, trace| {
                instance(index, trace);
                (index != bad).then_some(()).ok_or(index)
            });
            assert_eq!(outcome.unwrap_err(), bad);
        }
    }
}
