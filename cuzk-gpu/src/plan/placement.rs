//! Divides a GPU's memory between the arena and a key, and says where the rest of the key lies.

use super::dimensions::{ByQuery, KeyDimensions, Location};
use super::limits::{Cost, DeviceLimits};
use super::proof::ProofPlan;
use super::query::PlacedKey;
use super::{BatchPlan, Needs};
use crate::{Placement, ProofPart, Query};

/// An arena in which every plan has all that it wants.
const UNLIMITED: usize = 1 << 50;
/// Sparse witnesses are expected in batches of this many, the partitions of a PoRep.
const USUAL_BATCH: usize = 10;
/// The sizes of arenas that are tried beside a key that streams, in eighths of a vector.
const ARENA_EIGHTHS: [usize; 7] = [17, 20, 23, 26, 30, 34, 42];
/// The orders in which queries get the device. The first suits a fast bus, on which H's first step
/// is the longest wait. On a slow one, the others have too little work to hide their crossing.
const DEVICE_ORDERS: [[Query; 4]; 2] = [
    [Query::H, Query::BG2, Query::A, Query::L],
    [Query::BG2, Query::A, Query::L, Query::H],
];

/// The memory that a key may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyBudgets {
    /// The device memory for its circuit, its chunks and the arena together.
    pub device: usize,
    /// The arena without which other keys cannot prove.
    pub others_least_arena: usize,
    /// The arena that other keys have been given. They keep it unless this key then cannot prove.
    pub others_arena: usize,
    /// The most bytes of chunks on the device.
    pub most_resident: usize,
    /// Whether anything less than the whole key on the device, and the best arena, will do.
    pub may_stream: bool,
    /// The host memory for pinned chunks, for a buffer that the others are read through, and for a
    /// spilled vector.
    pub host: usize,
}

/// What proving with a key takes, for the witnesses that it is expected to get.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProvingNeeds {
    pub arena_bytes: usize,
    pub spill_bytes: usize,
    /// For each partition.
    pub cost: Cost,
}

/// Where a key's chunks lie, and what proving then takes.
#[derive(Clone, Debug)]
pub(crate) struct KeyPlan {
    pub locations: ByQuery<Vec<Location>>,
    pub proving: ProvingNeeds,
    /// The size of the arena, which other keys may want larger than this one does.
    pub arena_bytes: usize,
    /// The smallest arena in which the key proves, wherever its chunks are.
    pub least_arena_bytes: usize,
    /// The arena that a resident key is fastest with.
    pub ideal_arena_bytes: usize,
}

impl KeyPlan {
    /// The fastest plan within the budgets. A refusal names a device budget that would do.
    pub fn new(
        key: &KeyDimensions,
        limits: DeviceLimits,
        budgets: KeyBudgets,
    ) -> Result<Self, Needs> {
        let proving = |locations: &ByQuery<Vec<Location>>, arena_bytes| {
            let placed = PlacedKey {
                dimensions: key,
                locations,
                limits,
            };
            ProvingNeeds::new(placed, arena_bytes)
        };
        let everywhere = |location| ByQuery::new(|query| vec![location; key.chunks[query].len()]);
        let least_arena_bytes =
            proving(&everywhere(Location::File), 0).map_or_else(|Needs(bytes)| bytes, |_| 0);
        let ideal = proving(&everywhere(Location::Device), UNLIMITED)?;
        let plan = |locations, proving: ProvingNeeds, kept_arena: usize| Self {
            locations,
            proving,
            arena_bytes: proving.arena_bytes.max(kept_arena),
            least_arena_bytes,
            ideal_arena_bytes: ideal.arena_bytes,
        };

        let key_bytes = Self::bytes_in(key, &everywhere(Location::Device), Location::Device);
        let ideal = plan(
            everywhere(Location::Device),
            ideal,
            budgets.others_arena.max(least_arena_bytes),
        );
        let ideal_bytes = key.circuit_bytes + key_bytes + ideal.arena_bytes;
        if ideal_bytes <= budgets.device && key_bytes <= budgets.most_resident {
            return Ok(ideal);
        }
        if !budgets.may_stream {
            return Err(Needs(ideal_bytes));
        }

        let smallest_arena = least_arena_bytes.max(budgets.others_least_arena);
        let room = budgets.device.saturating_sub(key.circuit_bytes);
        if room < smallest_arena {
            return Err(Needs(key.circuit_bytes + smallest_arena));
        }
        let kept_arena = budgets.others_arena.clamp(smallest_arena, room);
        let mut arenas = Vec::from(ARENA_EIGHTHS.map(|eighths| key.vector_bytes() / 8 * eighths));
        arenas.extend([ideal.arena_bytes, room, room.saturating_sub(key_bytes)]);
        arenas
            .iter_mut()
            .for_each(|arena| *arena = (*arena).clamp(kept_arena, room));
        arenas.sort_unstable();
        arenas.dedup();

        let mut best: Option<Self> = None;
        for arena_bytes in arenas {
            let resident_room = budgets.most_resident.min(room - arena_bytes);
            let mut placements =
                Vec::from(DEVICE_ORDERS.map(|order| Self::resident(key, order, resident_room)));
            placements.dedup();
            for mut locations in placements {
                // A spilled vector crosses the bus more often than any chunk, so it is pinned first.
                let spill_bytes = proving(&locations, arena_bytes)?.spill_bytes;
                Self::pin(
                    key,
                    &mut locations,
                    budgets.host.saturating_sub(spill_bytes),
                );
                let needed = proving(&locations, arena_bytes)?;
                if best
                    .as_ref()
                    .is_none_or(|best| needed.cost.seconds < best.proving.cost.seconds)
                {
                    best = Some(plan(locations, needed, kept_arena));
                }
            }
        }
        best.ok_or(Needs(ideal_bytes))
    }

    /// Gives the device to the queries in this order, and leaves the other chunks in the file.
    fn resident(key: &KeyDimensions, order: [Query; 4], mut room: usize) -> ByQuery<Vec<Location>> {
        let mut locations = ByQuery::new(|query| vec![Location::File; key.chunks[query].len()]);
        for query in order {
            for (bytes, location) in key.chunk_bytes(query).zip(&mut locations[query]) {
                let Some(rest) = room.checked_sub(bytes) else {
                    break;
                };
                (*location, room) = (Location::Device, rest);
            }
        }
        locations
    }

    /// Pins chunks that are in the file, those of H first, since every partition reads them.
    fn pin(key: &KeyDimensions, locations: &mut ByQuery<Vec<Location>>, room: usize) {
        // One buffer for the chunks that stay in the file, and one for those of the next key, which
        // could otherwise be loaded only by evicting this one.
        let mut room = room.saturating_sub(2 * key.largest_chunk_bytes());
        for query in Query::PROVING {
            for (bytes, location) in key.chunk_bytes(query).zip(&mut locations[query]) {
                if *location == Location::File && bytes <= room {
                    (*location, room) = (Location::Pinned, room - bytes);
                }
            }
        }
    }

    fn bytes_in(
        key: &KeyDimensions,
        locations: &ByQuery<Vec<Location>>,
        wanted: Location,
    ) -> usize {
        let chunks = locations
            .iter()
            .flat_map(|(query, locations)| key.chunk_bytes(query).zip(locations));
        chunks
            .filter(|(_, &location)| location == wanted)
            .map(|(bytes, _)| bytes)
            .sum()
    }

    /// Adds up the chunks in each location.
    pub fn placement(key: &KeyDimensions, locations: &ByQuery<Vec<Location>>) -> Placement {
        let bytes = |location| Self::bytes_in(key, locations, location) as u64;
        Placement {
            device: bytes(Location::Device),
            host: bytes(Location::Pinned),
            file: bytes(Location::File),
        }
    }
}

impl ProvingNeeds {
    /// Plans the expected work: batches if the witnesses are sparse, and otherwise lone partitions.
    pub fn new(key: PlacedKey<'_>, arena_bytes: usize) -> Result<Self, Needs> {
        let dimensions = key.dimensions;
        let plan = |part| ProofPlan::new(key, part, dimensions, None, arena_bytes);
        let lone = plan(ProofPart::Whole)?;
        let mut needed = Self {
            arena_bytes: lone.arena_bytes(),
            spill_bytes: lone.spill_bytes(),
            cost: lone.cost,
        };
        let wide_counts = [dimensions.most_wide; USUAL_BATCH];
        let batch = dimensions
            .has_sparse_witnesses()
            .then(|| BatchPlan::first(key, &wide_counts, arena_bytes));
        if let Some(batch) = batch.flatten() {
            let share = Cost {
                seconds: batch.seconds_per_witness(),
                bus_bytes: batch.cost.bus_bytes / batch.witnesses.len(),
            };
            needed.arena_bytes = needed.arena_bytes.max(batch.arena_bytes());
            needed.cost = plan(ProofPart::Quotient)?.cost + share;
        }
        Ok(needed)
    }
}
