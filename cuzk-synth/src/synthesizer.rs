//! The constraint system that runs a whole circuit's own gadgets for their values.
//!
//! It says that it is a witness generator, so that gadgets which have a path for that build no linear
//! combinations. neptune's Poseidon is several times as fast on it.

use std::cell::OnceCell;

use bellpepper_core::{ConstraintSystem, LinearCombination, SynthesisError, Variable};
use ff::PrimeField;

use crate::Trace;

pub(crate) struct Synthesizer<F> {
    trace: Trace<F>,
    /// The auxiliary variables that follow the trace's. A gadget writes them in place, and they are packed
    /// when the next is allocated.
    unpacked: Vec<F>,
    /// The constant one, and the public inputs.
    inputs: Vec<F>,
    /// All auxiliary variables, if a gadget has asked for them since they last changed.
    all_aux: OnceCell<Vec<F>>,
}

impl<F: PrimeField> Synthesizer<F> {
    pub fn into_trace(mut self) -> Trace<F> {
        self.pack();
        self.trace.inputs = self.inputs.split_off(1);
        self.trace
    }

    #[inline]
    fn pack(&mut self) {
        self.all_aux.take();
        if !self.unpacked.is_empty() {
            self.unpacked
                .drain(..)
                .for_each(|value| self.trace.any(value));
        }
    }
}

impl<F: PrimeField> ConstraintSystem<F> for Synthesizer<F> {
    type Root = Self;

    fn new() -> Self {
        Self {
            trace: Trace::default(),
            unpacked: Vec::new(),
            inputs: vec![F::ONE],
            all_aux: OnceCell::new(),
        }
    }

    fn alloc<V, A, AR>(&mut self, name: A, value: V) -> Result<Variable, SynthesisError>
    where
        V: FnOnce() -> Result<F, SynthesisError>,
        A: FnOnce() -> AR,
        AR: Into<String>,
    {
        self.pack();
        self.trace.alloc(name, value)
    }

    fn alloc_input<V, A, AR>(&mut self, _: A, value: V) -> Result<Variable, SynthesisError>
    where
        V: FnOnce() -> Result<F, SynthesisError>,
    {
        self.inputs.push(value()?);
        Ok(Variable::new_unchecked(bellpepper_core::Index::Input(
            self.inputs.len() - 1,
        )))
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

    fn is_witness_generator(&self) -> bool {
        true
    }

    fn extend_inputs(&mut self, inputs: &[F]) {
        self.inputs.extend(inputs);
    }

    fn extend_aux(&mut self, aux: &[F]) {
        self.allocate_empty_aux(aux.len()).copy_from_slice(aux);
    }

    fn allocate_empty(&mut self, aux: usize, inputs: usize) -> (&mut [F], &mut [F]) {
        self.pack();
        self.unpacked.resize(aux, F::ZERO);
        let first_input = self.inputs.len();
        self.inputs.resize(first_input + inputs, F::ZERO);
        (&mut self.unpacked, &mut self.inputs[first_input..])
    }

    fn allocate_empty_inputs(&mut self, count: usize) -> &mut [F] {
        self.allocate_empty(0, count).1
    }

    fn allocate_empty_aux(&mut self, count: usize) -> &mut [F] {
        self.allocate_empty(count, 0).0
    }

    fn inputs_slice(&self) -> &[F] {
        &self.inputs
    }

    fn aux_slice(&self) -> &[F] {
        self.all_aux.get_or_init(|| {
            let Trace {
                ones, wide, values, ..
            } = &self.trace;
            let mut values = values.iter().copied();
            let packed =
                (0..ones.len()).filter_map(|index| match (wide.get(index), ones.get(index)) {
                    (true, _) => values.next(),
                    (false, true) => Some(F::ONE),
                    (false, false) => Some(F::ZERO),
                });
            packed.chain(self.unpacked.iter().copied()).collect()
        })
    }
}

#[cfg(test)]
mod tests {
    use bellpepper_core::num::AllocatedNum;
    use bellperson::util_cs::witness_cs::WitnessCS;
    use blstrs::Scalar;
    use generic_array::typenum::U2;
    use neptune::circuit2::poseidon_hash_allocated;
    use neptune::poseidon::PoseidonConstants;

    use super::*;
    use crate::Witness;

    fn values(trace: Trace<Scalar>) -> Vec<Scalar> {
        let witness = Witness::from_traces(vec![trace]);
        (0..witness.inputs() + witness.aux())
            .map(|column| witness.value(column))
            .collect()
    }

    #[test]
    fn poseidon_gives_the_values_of_its_constraints() {
        fn hash_twice(cs: &mut impl ConstraintSystem<Scalar>) {
            let constants = PoseidonConstants::<Scalar, U2>::new();
            let mut value = AllocatedNum::alloc(&mut *cs, || Ok(Scalar::from(1))).unwrap();
            for _ in 0..2 {
                value = poseidon_hash_allocated(&mut *cs, vec![value; 2], &constants).unwrap();
            }
            value.inputize(cs).unwrap();
        }
        let (mut fast, mut simple) = (Synthesizer::new(), Trace::default());
        hash_twice(&mut fast);
        hash_twice(&mut simple);
        assert_eq!(values(fast.into_trace()), values(simple));
    }

    #[test]
    fn it_behaves_as_bellpersons_witness_generator() {
        fn run(
            cs: &mut impl ConstraintSystem<Scalar>,
        ) -> Vec<(Variable, Vec<Scalar>, Vec<Scalar>)> {
            let [zero, one, wide] = [0, 1, 7].map(Scalar::from);
            let mut seen = Vec::new();
            for _ in 0..2 {
                cs.extend_aux(&[one, wide, zero]);
                let aux = cs.alloc(|| "", || Ok(wide)).unwrap();
                seen.push((aux, cs.inputs_slice().to_vec(), cs.aux_slice().to_vec()));
                cs.extend_inputs(&[wide]);
                let (aux, inputs) = cs.allocate_empty(3, 2);
                (aux[1], inputs[1]) = (wide + one, one);
                let input = cs.alloc_input(|| "", || Ok(wide)).unwrap();
                seen.push((input, cs.inputs_slice().to_vec(), cs.aux_slice().to_vec()));
            }
            seen
        }
        let (mut ours, mut theirs) = (Synthesizer::new(), WitnessCS::new());
        assert_eq!(run(&mut ours), run(&mut theirs));
        let all = [theirs.inputs_slice(), theirs.aux_slice()].concat();
        assert_eq!(values(ours.into_trace()), all);
    }
}
