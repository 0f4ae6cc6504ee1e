//! Compilation, row evaluation and the conformance check, on a small repeating circuit.

use bellpepper_core::{Circuit, ConstraintSystem, Index, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_synth::{
    check_conformance, CompiledCircuit, Import, Mismatch, Repetition, Side, SynthError, Witness,
};
use ff::{Field, PrimeField};

const STEPS: usize = 5;

/// Allocates `x_i = i + first`, then for each step publishes `y_i = (factor · x_i + 1) · x_i`.
#[derive(Clone, Copy)]
struct Steps {
    first: u64,
    factor: u64,
    /// Makes this step's `y` wrong.
    cheat: Option<usize>,
}

const HONEST: Steps = Steps {
    first: 0,
    factor: 3,
    cheat: None,
};

impl<F: PrimeField> Circuit<F> for Steps {
    fn synthesize<CS: ConstraintSystem<F>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let value = |i: usize| F::from(i as u64 + self.first);
        let xs = (0..STEPS).map(|i| cs.alloc(|| "x", || Ok(value(i))));
        let xs = xs.collect::<Result<Vec<_>, _>>()?;
        let factor = F::from(self.factor);
        for (i, &x) in xs.iter().enumerate() {
            let mut cs = cs.namespace(|| format!("step {i}"));
            let error = F::from(u64::from(self.cheat == Some(i)));
            let product = (factor * value(i) + F::ONE) * value(i) + error;
            let y = cs.alloc(|| "y", || Ok(product))?;
            let public = cs.alloc_input(|| "public", || Ok(product))?;
            let one = CS::one();
            cs.enforce(|| "", |l| l + (factor, x) + one, |l| l + x, |l| l + y);
            cs.enforce(|| "", |l| l + y - public, |l| l + one + y - y, |l| l);
        }
        Ok(())
    }
}

fn own_x(import: Import) -> Variable {
    match import.variable.get_unchecked() {
        Index::Aux(_) => Variable::new_unchecked(Index::Aux(import.copy)),
        Index::Input(_) => import.variable,
    }
}

fn repeated<F: PrimeField>(
    count: usize,
    import: &dyn Fn(Import) -> Variable,
) -> Result<CompiledCircuit<F>, SynthError> {
    let repetition = Repetition {
        first: "step 0",
        second: "step 1",
        count,
        import,
    };
    CompiledCircuit::compile_repeated(HONEST, &repetition)
}

fn conforms_and_evaluates<F: PrimeField>() {
    let witness = Witness::<F>::synthesize(HONEST).unwrap();
    let whole = CompiledCircuit::compile(HONEST).unwrap();
    for circuit in [whole, repeated(STEPS, &own_x).unwrap()] {
        check_conformance(HONEST, &circuit, &witness, &|_| ()).unwrap();
        assert_eq!(circuit.first_unsatisfied_row(&witness).unwrap(), None);
        let a = [1, 0, 4, 0, 7, 0, 10, 0, 13, 0, 1, 0, 4, 14, 30, 52].map(F::from);
        assert_eq!(circuit.evaluate(Side::A, &witness).unwrap(), a);
        // The constant and the five x; the y cancel.
        let b: Vec<usize> = circuit.density(Side::B).bits().ones().collect();
        assert_eq!(b, [0, 6, 7, 8, 9, 10]);
    }
}

#[test]
fn whole_and_repeated_compilation_match_the_circuit_in_any_field() {
    conforms_and_evaluates::<Scalar>();
    conforms_and_evaluates::<pasta_curves::Fp>();
    conforms_and_evaluates::<pasta_curves::Fq>();
}

#[test]
fn a_repeated_block_is_stored_once() {
    let circuit = repeated::<Scalar>(STEPS, &own_x).unwrap();
    assert_eq!(circuit.blocks()[1].rows(), 2);
    assert_eq!(circuit.rows(), 2 * STEPS + 1 + STEPS);
}

#[test]
fn the_first_unsatisfied_row_is_named() {
    let circuit = repeated::<Scalar>(STEPS, &own_x).unwrap();
    let cheat = Some(3);
    let witness = Witness::synthesize(Steps { cheat, ..HONEST }).unwrap();
    assert_eq!(circuit.first_unsatisfied_row(&witness).unwrap(), Some(6));
}

#[test]
fn conformance_notices_a_wrong_import_coefficient_or_value() {
    let witness = Witness::<Scalar>::synthesize(HONEST).unwrap();
    let check = |original, circuit: &_| {
        let mismatch: Mismatch =
            check_conformance(original, circuit, &witness, &|_| ()).unwrap_err();
        mismatch.to_string()
    };
    let same_x = repeated(STEPS, &|import| import.variable).unwrap();
    assert_eq!(check(HONEST, &same_x), "row 2 of matrix A differs");

    let right = repeated(STEPS, &own_x).unwrap();
    let factor = 4;
    let first = 1;
    let other_factor = check(Steps { factor, ..HONEST }, &right);
    assert_eq!(other_factor, "row 0 of matrix A differs");
    let other_values = check(Steps { first, ..HONEST }, &right);
    assert_eq!(other_values, "variable Aux(0) has another value");
}

#[test]
fn a_witness_of_another_circuit_is_refused_with_the_counts() {
    let witness = Witness::<Scalar>::synthesize(HONEST).unwrap();
    let shorter = repeated(STEPS - 1, &own_x).unwrap();
    assert_eq!(
        shorter.evaluate(Side::A, &witness).unwrap_err().to_string(),
        "the witness has 6 public and 10 auxiliary variables, but the circuit has 5 and 9"
    );
}

#[test]
fn variables_that_do_not_exist_are_refused() {
    struct Forged;
    impl Circuit<Scalar> for Forged {
        fn synthesize<CS: ConstraintSystem<Scalar>>(
            self,
            cs: &mut CS,
        ) -> Result<(), SynthesisError> {
            cs.alloc(|| "", || Ok(Scalar::ONE))?;
            let forged = Variable::new_unchecked(Index::Aux(7));
            cs.enforce(|| "", |l| l + forged, |l| l, |l| l);
            Ok(())
        }
    }
    let error = CompiledCircuit::compile(Forged).unwrap_err();
    assert!(matches!(
        error,
        SynthError::UnknownVariable { index: 7, .. }
    ));
    let error =
        repeated::<Scalar>(STEPS, &|_| Variable::new_unchecked(Index::Aux(99))).unwrap_err();
    assert!(matches!(
        error,
        SynthError::UnknownVariable { index: 99, .. }
    ));
}
