//! Filecoin's keys and a card's memory as numbers, for the tests of the planner and of what follows its plans.

use super::dimensions::Chunk;
use super::{ByQuery, DeviceLimits, FixedMemory, GpuProfile, KeyDimensions};
use crate::{KeyForm, Query};

/// A circuit with about as many rows as columns, whose queries are spread evenly over those.
pub(super) struct Circuit {
    pub columns: usize,
    pub instances: usize,
    pub wide_one_in: usize,
    /// The share of the columns, in per cent, that A and B have bases for.
    pub densities: [usize; 2],
}

impl Circuit {
    pub fn key(&self, form: KeyForm) -> KeyDimensions {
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
            usual_batch: 10,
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
        ("wpost-32g", 125_300_000, 2349, 1, [80, 73]),
        ("wpost-64g", 129_900_000, 2300, 1, [80, 73]),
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

/// One of [`production`], by its name.
///
/// # Panics
///
/// If none has that name.
pub fn key(name: &str) -> KeyDimensions {
    let found = production().into_iter().find(|(known, _)| known == name);
    found.expect("the tests name only keys that exist").1
}

/// A card that has this much free before the program starts, with an H100's large CUDA context.
pub fn card(limits: DeviceLimits, free_bytes: usize) -> GpuProfile {
    let context_bytes = (800 << 20) + FixedMemory::MARGIN;
    let fixed = FixedMemory::for_budget(free_bytes.saturating_sub(context_bytes));
    GpuProfile {
        limits,
        fixed_bytes: context_bytes + fixed.bytes(),
        small_arena_bytes: fixed.small_arena_bytes,
        allowed_bytes: free_bytes,
        attainable_bytes: free_bytes,
        peak_attainable_bytes: free_bytes,
    }
}
