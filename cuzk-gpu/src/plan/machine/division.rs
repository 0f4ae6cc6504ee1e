//! Divides one GPU's memory between its arena, chunks of keys, and other programs.

use rayon::prelude::*;

use super::admission::{in_order_of_names, Admission, Gpu};
use super::inputs::{ArenaSize, Demand};
use super::ranking::{Holdings, ResidentOrder};
use crate::plan::footprint::ProofFootprint;

const GIB: usize = 1 << 30;
/// The sizes of arenas that are tried beside a key that streams, in eighths of a vector.
const ARENA_EIGHTHS: [usize; 7] = [17, 20, 23, 26, 30, 34, 42];
/// The room for other programs, of which the first that costs little is left. Curio's tree building
/// runs well in the largest.
const ROOM_FOR_OTHERS: [usize; 3] = [10 * GIB, 6 * GIB, 3 * GIB];
/// The share of the GPU's time that leaving room may cost.
const COST_OF_ROOM: f64 = 0.08;

#[derive(Clone)]
pub(super) struct Division {
    pub arena: ArenaSize,
    pub resident: Holdings,
    /// The bytes that are read from files although deadlines have no time for that.
    late_bytes: usize,
    /// The GPU's time that the expected work takes, as a multiple of what there is.
    load: f64,
}

impl Division {
    pub fn best(admission: &Admission<'_>, gpu: &Gpu, leaves_room: bool) -> Self {
        let profile = gpu.profile;
        let search = Search::new(admission, gpu);
        if !leaves_room {
            return search.within(profile.attainable_bytes);
        }
        let peak = profile.peak_attainable_bytes.max(profile.attainable_bytes);
        let with_all = search.within(peak);
        let with_room = ROOM_FOR_OTHERS.iter().find_map(|&room| {
            let budget = peak
                .checked_sub(room)
                .filter(|&budget| search.fits(budget))?;
            let division = search.within(budget);
            let costs_little = division.late_bytes <= with_all.late_bytes
                && division.load <= with_all.load + COST_OF_ROOM * with_all.load.max(1.0);
            costs_little.then_some((budget, division))
        });
        match with_room.unwrap_or((peak, with_all)) {
            (budget, division) if budget <= profile.attainable_bytes => division,
            _ => search.within(profile.attainable_bytes),
        }
    }
}

/// Each GPU is planned as if it alone decided what is pinned, and as if all spilled as much as it.
struct Search<'a> {
    admission: &'a Admission<'a>,
    gpu: &'a Gpu,
    /// For each key, what its deadline needs and the host cannot pin.
    urgent_bytes: Vec<usize>,
    most_spill_bytes: usize,
}

impl<'a> Search<'a> {
    fn new(admission: &'a Admission<'a>, gpu: &'a Gpu) -> Self {
        let mut urgent_bytes = admission.deadline_bytes.clone();
        let mut host_room = admission.host_room_for_chunks();
        for index in in_order_of_names(admission.keys, 0..urgent_bytes.len()) {
            let pinned = urgent_bytes[index].min(host_room);
            host_room -= pinned;
            urgent_bytes[index] -= pinned;
            // Chunks do not fill the host's room to the last byte.
            if urgent_bytes[index] > 0 {
                urgent_bytes[index] += admission.keys[index].dimensions.largest_chunk_bytes();
            }
        }
        let share_of_spare = admission.spare_host_bytes() / admission.gpu_count();
        Self {
            admission,
            gpu,
            urgent_bytes,
            most_spill_bytes: gpu.least_spill_bytes + share_of_spare,
        }
    }

    fn fits(&self, budget: usize) -> bool {
        self.may_have_arena(self.gpu.room(self.admission.keys, budget))
    }

    fn may_have_arena(&self, bytes: usize) -> bool {
        bytes >= self.gpu.least_arena_bytes()
            && self.gpu.spill_bytes(self.admission.keys, bytes) <= self.most_spill_bytes
    }

    /// The keys that use the main lane. Immediate proofs have the express lane.
    fn working_keys(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        let keys = self.admission.keys;
        let admitted = in_order_of_names(keys, self.gpu.admitted());
        admitted.filter(|&index| keys[index].demand != Demand::Immediate)
    }

    /// The best division of a budget that [fits](Self::fits).
    fn within(&self, budget: usize) -> Division {
        let (keys, gpu) = (self.admission.keys, self.gpu);
        let least = gpu.least_arena_bytes();
        let room = gpu.room(keys, budget).max(least);
        let working = self.working_keys();
        let ideal = working
            .clone()
            .map(|index| gpu.keys[index].ideal.arena_bytes);
        let ideal = ideal.fold(least, usize::max);
        let dimensions = working.map(|index| &keys[index].dimensions);
        let key_bytes: usize = dimensions.clone().map(|key| key.bytes()).sum();
        let vector_bytes = dimensions.map(|key| key.vector_bytes()).max().unwrap_or(0);

        let mut arenas = vec![ideal];
        if ideal + key_bytes > room || !self.may_have_arena(ideal) {
            let urgent_bytes = self.urgent_bytes.iter().sum();
            arenas.extend(ARENA_EIGHTHS.map(|eighths| vector_bytes / 8 * eighths));
            arenas.extend([0, key_bytes, urgent_bytes].map(|bytes| room.saturating_sub(bytes)));
        }
        let mut arenas: Vec<_> = arenas
            .iter()
            .map(|&bytes| bytes.clamp(least, room))
            .collect();
        arenas.retain(|&bytes| bytes == room || self.may_have_arena(bytes));
        arenas.sort_unstable();
        arenas.dedup();

        let mut candidates = Vec::new();
        for arena_bytes in arenas {
            for order in [ResidentOrder::MostRead, ResidentOrder::WitnessQueriesFirst] {
                let urgent = &self.urgent_bytes;
                let resident = Holdings::resident(keys, gpu, urgent, order, room - arena_bytes);
                candidates.push((arena_bytes, resident));
            }
        }
        candidates.dedup();
        let estimate = |(arena_bytes, resident)| self.estimate(arena_bytes, resident);
        let divisions: Vec<_> = candidates.into_par_iter().map(estimate).collect();
        let best = divisions
            .into_iter()
            .min_by(|a, b| (a.late_bytes.cmp(&b.late_bytes)).then(a.load.total_cmp(&b.load)));
        best.expect("an arena of all the room is always a candidate")
    }

    fn estimate(&self, arena_bytes: usize, resident: Holdings) -> Division {
        let Self { admission, gpu, .. } = *self;
        let keys = admission.keys;
        let spill_bytes = gpu.spill_bytes(keys, arena_bytes);
        let further_spill = spill_bytes.saturating_sub(gpu.least_spill_bytes);
        let host_room = admission.host_room_for_chunks() - further_spill * admission.gpu_count();
        let deadline_bytes = &admission.deadline_bytes;
        let pinned = Holdings::pinned(keys, deadline_bytes, &[(gpu, &resident)], host_room);

        let (mut late_bytes, mut load) = (0, 0.0);
        let mut used_bytes = gpu.least_arena_bytes();
        for index in self.working_keys() {
            let dimensions = &keys[index].dimensions;
            let layout = resident
                .layout(index, &keys[index], &pinned)
                .in_form(gpu.keys[index].form);
            let in_memory = dimensions.bytes() - layout.placement(dimensions).file as usize;
            late_bytes += deadline_bytes[index].saturating_sub(in_memory);
            let footprint =
                ProofFootprint::new(layout.on(dimensions, gpu.profile.limits), arena_bytes)
                    .expect("no arena is below the least of any key");
            load += gpu.keys[index].rate * footprint.cost.seconds;
            used_bytes = used_bytes.max(footprint.arena_bytes);
        }
        // What no plan uses of the arena stays free, unless a witness could then spill more.
        let bytes = match gpu.spill_bytes(keys, used_bytes) == spill_bytes {
            true => used_bytes,
            false => arena_bytes,
        };
        Division {
            arena: ArenaSize { bytes, spill_bytes },
            resident,
            late_bytes,
            load,
        }
    }
}
