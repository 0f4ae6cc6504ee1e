//! A circuit with bits, wide values, long rows and several inputs, in any size.

use bellpepper_core::boolean::Boolean;
use bellpepper_core::num::AllocatedNum;
use bellpepper_core::{Circuit, ConstraintSystem, SynthesisError};
use blstrs::Scalar;

/// Publishes `x`, squares it `rounds` times with each square's bits, and publishes the result.
#[derive(Clone, Copy)]
pub struct Squares {
    pub x: u64,
    pub rounds: usize,
    /// Adds this to the last square that it publishes, which then does not satisfy the circuit.
    pub error: u64,
}

impl Squares {
    pub fn new(x: u64, rounds: usize) -> Self {
        let error = 0;
        Self { x, rounds, error }
    }

    pub fn inputs(self) -> [Scalar; 2] {
        let x = Scalar::from(self.x);
        [x, (0..self.rounds).fold(x, |x, _| x * x)]
    }
}

impl Circuit<Scalar> for Squares {
    fn synthesize<CS: ConstraintSystem<Scalar>>(self, cs: &mut CS) -> Result<(), SynthesisError> {
        let mut x = AllocatedNum::alloc(&mut *cs, || Ok(Scalar::from(self.x)))?;
        x.inputize(&mut *cs)?;
        for _ in 0..self.rounds {
            x = x.square(&mut *cs)?;
            let bits = x.to_bits_le(&mut *cs)?;
            Boolean::xor(&mut *cs, &bits[0], &bits[1])?;
        }
        let result = cs.alloc_input(|| "", || Ok(self.inputs()[1] + Scalar::from(self.error)))?;
        cs.enforce(
            || "the last square is published",
            |lc| lc + x.get_variable(),
            |lc| lc + CS::one(),
            |lc| lc + result,
        );
        Ok(())
    }
}
