//! Random keys and witnesses as numbers.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::plan::dimensions::WideValues;
use crate::plan::examples::Circuit;
use crate::plan::KeyDimensions;
use crate::KeyForm;

/// From one column to 2^27.
pub fn random_key(rng: &mut ChaCha8Rng) -> KeyDimensions {
    let most_columns = 1 << rng.gen_range(0..=27);
    let circuit = Circuit {
        columns: rng.gen_range(most_columns / 2 + 1..=most_columns),
        instances: 1 << rng.gen_range(0..12),
        wide_one_in: [1, 3, 16, 1000][rng.gen_range(0..4)],
        densities: [rng.gen_range(1..=100), 25 * rng.gen_range(0..=4)],
    };
    circuit.key([KeyForm::Stock, KeyForm::Derived][rng.gen_range(0..2)])
}

/// A witness whose wide values are all the columns of one range.
pub struct ClusteredWitness(pub std::ops::Range<usize>);

impl ClusteredWitness {
    pub fn random(columns: usize, rng: &mut ChaCha8Rng) -> Self {
        let start = rng.gen_range(0..=columns) >> rng.gen_range(0..8);
        Self(start..start + (rng.gen_range(0..=columns - start) >> rng.gen_range(0..8)))
    }
}

impl WideValues for ClusteredWitness {
    fn below(&self, column: usize) -> usize {
        column.clamp(self.0.start, self.0.end) - self.0.start
    }
}
