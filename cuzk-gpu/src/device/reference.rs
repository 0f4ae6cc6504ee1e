//! The reference rows of a derived key.

use blstrs::Scalar;
use cuzk_synth::{Block, CompiledCircuit, Side, SynthError, Term, Witness};
use ff::Field;
use rayon::prelude::*;

/// The vectors α and β that proving with a derived key subtracts from the rows of A and of B.
///
/// Every instance of a block has the same reference, so it is stored once for each block. Any
/// reference gives the same proof; the more rows of a witness equal it, the faster the proof is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reference {
    /// For each block of the circuit, α and β with one small integer for each of its rows.
    blocks: Vec<[Vec<i8>; 2]>,
}

impl Reference {
    /// The reference that is zero in every row.
    pub fn zero(circuit: &CompiledCircuit<Scalar>) -> Self {
        Self::from_fn(circuit, || 0)
    }

    /// Takes its values from `next`: for each block in turn, its rows of A and then those of B.
    pub fn from_fn(circuit: &CompiledCircuit<Scalar>, mut next: impl FnMut() -> i8) -> Self {
        let sides = |block: &Block<Scalar>| {
            [Side::A, Side::B].map(|_| (0..block.rows()).map(|_| next()).collect())
        };
        Self {
            blocks: circuit.blocks().iter().map(sides).collect(),
        }
    }

    /// The rows of a typical witness, in the first instance of each block. A value that is not a
    /// small integer becomes zero.
    pub fn from_sample(
        circuit: &CompiledCircuit<Scalar>,
        sample: &Witness<Scalar>,
    ) -> Result<Self, SynthError> {
        circuit.check_shape(sample)?;
        let mut reference = Self::zero(circuit);
        for (index, sides) in reference.blocks.iter_mut().enumerate() {
            let block = &circuit.blocks()[index];
            let Some(instance) = circuit.instances().iter().find(|i| i.block == index) else {
                continue;
            };
            let product = |&term: &Term| {
                block.coefficients()[term.coefficient as usize]
                    * sample.value(instance.column(term))
            };
            for (rows, side) in sides.iter_mut().zip([Side::A, Side::B]) {
                rows.par_iter_mut().enumerate().for_each(|(row, value)| {
                    let sum = block.matrix(side).row(row).iter().map(product).sum();
                    *value = small_integer(sum).unwrap_or(0);
                });
            }
        }
        Ok(reference)
    }

    /// The reference for one matrix of a block. Matrix C has none.
    pub fn rows(&self, block: usize, side: Side) -> &[i8] {
        let sides = self.blocks.get(block);
        let rows = sides.and_then(|sides| sides.get(side as usize));
        rows.map_or(&[], Vec::as_slice)
    }

    /// All values, in the order in which [`Self::from_fn`] takes them.
    pub fn values(&self) -> impl Iterator<Item = i8> + '_ {
        self.blocks.iter().flatten().flatten().copied()
    }

    /// Whether the reference for a matrix is zero in every row.
    pub fn is_zero(&self, side: Side) -> bool {
        (0..self.blocks.len()).all(|block| self.rows(block, side).iter().all(|&value| value == 0))
    }

    /// The reference for a matrix in every row of the domain.
    pub fn on_domain(&self, circuit: &CompiledCircuit<Scalar>, side: Side) -> Vec<i8> {
        let mut values = Vec::with_capacity(circuit.domain_size());
        for instance in circuit.instances() {
            values.resize(instance.first_row, 0);
            values.extend_from_slice(self.rows(instance.block, side));
        }
        values.resize(circuit.domain_size(), 0);
        values
    }

    /// Subtracts the reference for a matrix from that matrix's rows, which span the domain.
    pub fn subtract_from(
        &self,
        circuit: &CompiledCircuit<Scalar>,
        side: Side,
        rows: &mut [Scalar],
    ) {
        let pairs = rows.par_iter_mut().zip(self.on_domain(circuit, side));
        pairs.for_each(|(row, value)| *row -= Self::scalar(value));
    }

    /// A reference's value as an element of the field.
    pub fn scalar(value: i8) -> Scalar {
        match value {
            0 => Scalar::ZERO,
            1 => Scalar::ONE,
            2.. => Scalar::from(u64::from(value.unsigned_abs())),
            _ => -Scalar::from(u64::from(value.unsigned_abs())),
        }
    }
}

/// The signed byte that stands for a value, if there is one.
pub(crate) fn small_integer(value: Scalar) -> Option<i8> {
    let [low, high @ ..] = (value + Scalar::from(128)).to_bytes_le();
    (high == [0; 31]).then_some(low.wrapping_sub(128).cast_signed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_values_of_a_signed_byte_are_small() {
        for value in i8::MIN..=i8::MAX {
            assert_eq!(small_integer(Reference::scalar(value)), Some(value));
        }
        assert_eq!(Reference::scalar(-128), -Scalar::from(128));
        for value in [Scalar::from(128), -Scalar::from(129), Scalar::from(1 << 40)] {
            assert_eq!(small_integer(value), None);
        }
    }
}
