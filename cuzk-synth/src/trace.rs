//! The values of a part of a circuit, in the order in which it allocates them.

use bellpepper_core::{ConstraintSystem, Index, LinearCombination, SynthesisError, Variable};
use ff::PrimeField;

use crate::BitVec;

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
    pub(crate) inputs: Vec<F>,
    pub(crate) ones: BitVec,
    pub(crate) wide: BitVec,
    pub(crate) values: Vec<F>,
}

impl<F: PrimeField> Trace<F> {
    /// Appends a variable of unknown kind, as a bit if it is one.
    pub(crate) fn any(&mut self, value: F) {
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
