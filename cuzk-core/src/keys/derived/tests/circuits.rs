//! Random circuits of a prefix and copies of one block, with witnesses that satisfy them.

use bellpepper_core::{Circuit, ConstraintSystem, LinearCombination, SynthesisError, Variable};
use blstrs::Scalar;
use cuzk_gpu::{KeyShape, Reference};
use cuzk_synth::{CompiledCircuit, Repetition, Witness};
use ff::Field;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The values of the variables that no row determines.
#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Bits from this seed, the same in every copy.
    RepeatedBits(u64),
    /// Bits from this seed, others in every copy.
    Bits(u64),
    /// Any elements of the field.
    Dense(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct RandomCircuit {
    /// Chooses the matrices.
    pub seed: u64,
    /// The number of products in the prefix, and in each copy.
    pub products: [usize; 2],
    pub copies: usize,
    /// Whether A and B have only small coefficients of free variables, so that bits give small rows.
    pub small_rows: bool,
    pub values: Values,
}

type Known = (Variable, Scalar);

impl RandomCircuit {
    /// Domains of 1 to 64 rows.
    pub fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        Self {
            seed,
            products: [rng.gen_range(0..4), rng.gen_range(1..6)],
            copies: rng.gen_range(0..4),
            small_rows: rng.gen(),
            values: Values::Bits(0),
        }
    }

    /// Of 32 rows, with every kind of coefficient.
    pub fn medium() -> Self {
        Self {
            products: [2, 4],
            copies: 3,
            small_rows: false,
            ..Self::new(1)
        }
    }

    pub fn shape(self) -> KeyShape {
        let repetition = Repetition {
            first: "copy 0",
            second: "copy 1",
            count: self.copies,
            import: &|import| import.variable,
        };
        let circuit = match self.copies {
            0 => CompiledCircuit::compile(self),
            _ => CompiledCircuit::compile_repeated(self, &repetition),
        };
        KeyShape::new(circuit.unwrap())
    }

    pub fn witness(self, values: Values) -> Witness<Scalar> {
        Witness::synthesize(Self { values, ..self }).unwrap()
    }

    fn value(&self, stretch: usize, index: usize) -> Scalar {
        let rng = |seed: u64, stretch: usize| {
            ChaCha8Rng::seed_from_u64(seed << 32 | (stretch << 16 | index) as u64)
        };
        match self.values {
            Values::RepeatedBits(seed) => Scalar::from(rng(seed, stretch.min(1)).gen_range(0..2)),
            Values::Bits(seed) => Scalar::from(rng(seed, stretch).gen_range(0..2)),
            Values::Dense(seed) => Scalar::random(rng(seed, stretch)),
        }
    }

    /// Stretch 0 is the prefix. Each product comes with a free variable, and some are public.
    /// Returns the variables that later rows may use.
    fn stretch<CS: ConstraintSystem<Scalar>>(
        &self,
        cs: &mut CS,
        stretch: usize,
        mut known: Vec<Known>,
    ) -> Result<Vec<Known>, SynthesisError> {
        let block = stretch.min(1);
        let mut rng = ChaCha8Rng::seed_from_u64(2 * self.seed + block as u64);
        let allocate = |cs: &mut CS, public: bool, value: Scalar| match public {
            true => cs.alloc_input(|| "", || Ok(value)).map(|v| (v, value)),
            false => cs.alloc(|| "", || Ok(value)).map(|v| (v, value)),
        };
        for index in 0..self.products[block] {
            let free = allocate(cs, rng.gen_ratio(1, 4), self.value(stretch, index))?;
            known.push(free);
            let (a, a_value) = combination(&mut rng, &known, self.small_rows);
            let (b, b_value) = combination(&mut rng, &known, self.small_rows);
            let (c, c_value) = combination(&mut rng, &known, false);
            // The free variable occurs at least here, with a coefficient that nothing cancels.
            let weight = Scalar::random(&mut rng);
            let rest = a_value * b_value - c_value - weight * free.1;
            let result = allocate(cs, rng.gen_ratio(1, 4), rest)?;
            let c = c + (weight, free.0) + result.0;
            cs.enforce(|| "", |_| a, |_| b, |_| c);
            if !self.small_rows {
                known.push(result);
            }
        }
        Ok(known)
    }
}

/// A row of up to five terms, and its value.
fn combination(
    rng: &mut ChaCha8Rng,
    known: &[Known],
    small: bool,
) -> (LinearCombination<Scalar>, Scalar) {
    let mut terms = LinearCombination::zero();
    let mut sum = Scalar::ZERO;
    for _ in 0..rng.gen_range(0..6) {
        let magnitude = match rng.gen_range(0..if small { 2 } else { 5 }) {
            0 => Scalar::ONE,
            1 => Scalar::from(rng.gen_range(2..20)),
            2 => Scalar::from(2).pow_vartime([rng.gen_range(1..40)]) + Scalar::ONE,
            3 => Scalar::from(2).pow_vartime([rng.gen_range(1..255)]),
            _ => Scalar::random(&mut *rng),
        };
        let coefficient = if rng.gen() { magnitude } else { -magnitude };
        let &(variable, value) = known.choose(rng).unwrap();
        terms = terms + (coefficient, variable);
        sum += coefficient * value;
    }
    (terms, sum)
}

impl Circuit<Scalar> for RandomCircuit {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let shared = self.stretch(cs, 0, vec![(CS::one(), Scalar::ONE)])?;
        for copy in 0..self.copies {
            let mut cs = cs.namespace(|| format!("copy {copy}"));
            self.stretch(&mut cs, 1 + copy, shared.clone())?;
        }
        Ok(())
    }
}

/// Any bytes, with zeros, ones and the extremes common.
pub fn random_reference(shape: &KeyShape, seed: u64) -> Reference {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    Reference::from_fn(shape.circuit(), || {
        let any = rng.gen();
        *[0, 1, -1, i8::MIN, i8::MAX, any].choose(&mut rng).unwrap()
    })
}
