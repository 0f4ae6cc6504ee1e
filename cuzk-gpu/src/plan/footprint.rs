//! Where a key's chunks lie for one GPU, and what proving with it then takes.

use super::dimensions::{ByQuery, KeyDimensions, Location};
use super::limits::{BaseForm, Cost, DeviceLimits};
use super::proof::ProofPlan;
use super::query::PlacedKey;
use super::{ArenaTooSmall, BatchPlan, SCALAR_BYTES};
use crate::{Placement, ProofPart, Query};

const MIB: usize = 1 << 20;
/// An arena in which every plan has all that it wants.
const UNLIMITED: usize = 1 << 50;

/// The place of each of a key's chunks, as one device sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyLayout {
    pub(crate) locations: ByQuery<Vec<Location>>,
    /// It is the same on all GPUs, which share the pinned chunks.
    pub(crate) form: BaseForm,
    pub(crate) file_bytes_per_second: f64,
}

impl KeyLayout {
    /// The first `resident` chunks of each query are on the device. Of the others, those among the
    /// last `pinned` are in host memory.
    pub(crate) fn new(
        key: &KeyDimensions,
        resident: &ByQuery<usize>,
        pinned: &ByQuery<usize>,
        file_bytes_per_second: f64,
    ) -> Self {
        let locations = ByQuery::new(|query| {
            let count = key.chunks[query].len();
            let location = |index| match index {
                _ if index < resident[query] => Location::Device,
                _ if count - index <= pinned[query] => Location::Pinned,
                _ => Location::File,
            };
            (0..count).map(location).collect()
        });
        Self {
            locations,
            form: BaseForm::default(),
            file_bytes_per_second,
        }
    }

    /// All chunks in one place.
    pub(crate) fn uniform(key: &KeyDimensions, location: Location) -> Self {
        Self {
            locations: ByQuery::new(|query| vec![location; key.chunks[query].len()]),
            form: BaseForm::default(),
            file_bytes_per_second: f64::INFINITY,
        }
    }

    pub(crate) fn in_form(self, form: BaseForm) -> Self {
        Self { form, ..self }
    }

    pub(crate) fn resident_chunks(&self, query: Query) -> usize {
        self.locations[query].partition_point(|&location| location == Location::Device)
    }

    /// Whether both put every chunk in the same place, and in the same form.
    pub fn has_same_places(&self, other: &Self) -> bool {
        self.locations == other.locations && self.form == other.form
    }

    /// Adds up the chunks in each place.
    pub fn placement(&self, key: &KeyDimensions) -> Placement {
        let mut placement = Placement::default();
        for (query, locations) in self.locations.iter() {
            for (bytes, location) in key.chunk_bytes(query).zip(locations) {
                *match location {
                    Location::Device => &mut placement.device,
                    Location::Pinned => &mut placement.host,
                    Location::File => &mut placement.file,
                } += bytes as u64;
            }
        }
        placement
    }

    pub(crate) fn on<'a>(&'a self, key: &'a KeyDimensions, limits: DeviceLimits) -> PlacedKey<'a> {
        PlacedKey {
            dimensions: key,
            locations: &self.locations,
            form: self.form,
            file_bytes_per_second: self.file_bytes_per_second,
            limits,
        }
    }
}

/// What proving with a key takes, for the witnesses that it is expected to get.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProofFootprint {
    pub arena_bytes: usize,
    /// For each partition.
    pub cost: Cost,
}

impl ProofFootprint {
    /// Plans the expected work: batches if the witnesses are sparse, and otherwise lone partitions.
    pub fn new(key: PlacedKey<'_>, arena_bytes: usize) -> Result<Self, ArenaTooSmall> {
        let dimensions = key.dimensions;
        let plan = |part| ProofPlan::new(key, part, dimensions, None, arena_bytes);
        let lone = plan(ProofPart::Whole)?;
        let mut footprint = Self {
            arena_bytes: lone.arena_bytes(),
            cost: lone.cost,
        };
        let wide_counts = vec![dimensions.most_wide; dimensions.usual_batch];
        let batch = dimensions
            .has_sparse_witnesses()
            .then(|| BatchPlan::first(key, &wide_counts, arena_bytes));
        if let Some(batch) = batch.flatten() {
            let share = Cost {
                seconds: batch.seconds_per_witness(),
                bus_bytes: batch.cost.bus_bytes / batch.witnesses.len(),
                memory_bytes: batch.cost.memory_bytes / batch.witnesses.len(),
            };
            footprint.arena_bytes = footprint.arena_bytes.max(batch.arena_bytes());
            footprint.cost = plan(ProofPart::Quotient)?.cost + share;
        }
        Ok(footprint)
    }

    /// With the whole key on the device, and an arena as large as pays.
    pub fn ideal(key: &KeyDimensions, form: BaseForm, limits: DeviceLimits) -> Self {
        let layout = KeyLayout::uniform(key, Location::Device).in_form(form);
        Self::new(layout.on(key, limits), UNLIMITED).expect("every plan fits an unlimited arena")
    }
}

/// The smallest arena in which a key proves, wherever its chunks are and whatever their form.
pub(crate) fn least_arena_bytes(key: &KeyDimensions, limits: DeviceLimits) -> usize {
    let [one, other] = BaseForm::ALL.map(|form| {
        let layout = KeyLayout::uniform(key, Location::File).in_form(form);
        let plan = ProofPlan::new(layout.on(key, limits), ProofPart::Whole, key, None, 0);
        plan.map_or_else(|ArenaTooSmall(bytes)| bytes, |_| 0)
    });
    one.max(other)
}

/// The most pinned memory that a spilled vector takes with this arena, for any witness of the key.
///
/// A vector spills only if a second one has no room beside the witness, and then all the room that
/// is left takes a part of it.
pub(crate) fn most_spill_bytes(key: &KeyDimensions, arena_bytes: usize) -> usize {
    let vector = key.vector_bytes();
    let witness = key.most_wide * SCALAR_BYTES + key.columns / 3;
    // The partial sums, and the spill's own index and staging buffer.
    let others = 4 * MIB + vector / 32;
    (2 * vector + witness + others)
        .saturating_sub(arena_bytes)
        .min(vector)
}
