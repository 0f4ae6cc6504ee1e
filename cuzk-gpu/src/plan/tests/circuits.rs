//! Devices, keys and witnesses as numbers.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

use crate::plan::dimensions::{Chunk, WideValues};
use crate::plan::{ByQuery, DeviceLimits, KeyDimensions};
use crate::{KeyForm, Query};

pub const H100: DeviceLimits = DeviceLimits {
    multiprocessors: 132,
    shared_bytes: 227 << 10,
    hertz: 1.98e9,
    bus_bytes_per_second: 45e9,
};
pub const RTX_3080: DeviceLimits = DeviceLimits {
    multiprocessors: 68,
    shared_bytes: 99 << 10,
    hertz: 1.71e9,
    bus_bytes_per_second: 24e9,
};
pub const RTX_2080_TI: DeviceLimits = DeviceLimits {
    multiprocessors: 68,
    shared_bytes: 64 << 10,
    hertz: 1.545e9,
    bus_bytes_per_second: 12e9,
};

/// A circuit with about as many rows as columns, whose queries are spread evenly over those.
struct Circuit {
    columns: usize,
    instances: usize,
    wide_one_in: usize,
    /// The share of the columns, in per cent, that A and B have bases for.
    densities: [usize; 2],
}

impl Circuit {
    fn key(&self, form: KeyForm) -> KeyDimensions {
        let columns = self.columns;
        let domain_size = columns.next_power_of_two();
        let inputs = columns.min(300);
        let is_stock = usize::from(form == KeyForm::Stock);
        let chunks = |query| match query {
            Query::H => Chunk::cut(domain_size - is_stock, |index| index),
            Query::L => Chunk::cut(columns, |column| column.saturating_sub(is_stock * inputs)),
            Query::A => Chunk::cut(columns, |column| column * self.densities[0] / 100),
            _ => Chunk::cut(columns, |column| column * self.densities[1] / 100),
        };
        let first_column = |instance| inputs + instance * (columns - inputs) / self.instances;
        KeyDimensions {
            form,
            domain_size,
            columns,
            most_wide: columns / self.wide_one_in,
            chunks: ByQuery::new(chunks),
            instance_columns: (0..=self.instances).map(first_column).collect(),
            linked_columns: inputs,
            circuit_bytes: 36 * (columns / self.instances) + columns * 9 / 16,
        }
    }
}

/// Filecoin's 32 and 64 GiB circuits, by their counts, and the derived keys of the sparse ones.
pub fn production() -> Vec<(String, KeyDimensions)> {
    let circuits = [
        ("porep-32g", 130_169_893, 18, 48, [100, 25]),
        ("porep-64g", 131_900_000, 18, 48, [100, 25]),
        ("snap-32g", 81_000_000, 86, 16, [100, 27]),
        ("snap-64g", 84_000_000, 86, 16, [100, 27]),
        ("wpost-32g", 125_300_000, 2349, 1, [75, 50]),
        ("wpost-64g", 129_900_000, 2300, 1, [75, 50]),
        ("winning-32g", 372_000, 66, 1, [75, 50]),
    ];
    let mut keys = Vec::new();
    for (name, columns, instances, wide_one_in, densities) in circuits {
        let circuit = Circuit {
            columns,
            instances,
            wide_one_in,
            densities,
        };
        keys.push((name.to_owned(), circuit.key(KeyForm::Stock)));
        if wide_one_in > 1 && name.ends_with("32g") {
            keys.push((format!("{name}, derived"), circuit.key(KeyForm::Derived)));
        }
    }
    keys
}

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

    /// Half of these witnesses have no ones after their wide values.
    fn used_words(&self) -> Option<usize> {
        self.0
            .end
            .is_multiple_of(2)
            .then(|| self.0.end.div_ceil(64))
    }
}
