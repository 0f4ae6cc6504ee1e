//! Gives a faster place to the chunks for which it saves the most seconds for each byte.
//!
//! The query H is read for every partition. The queries L, A and B of a circuit with sparse witnesses
//! are read once for each batch. So 12 GiB of a PoRep's key carry four fifths of its reads, and
//! WindowPoSt's key, which is read a few times in half an hour, comes last unless its deadline binds.

use super::admission::{in_order_of_names, Gpu};
use super::inputs::{Demand, PlannedKey};
use crate::plan::dimensions::ByQuery;
use crate::plan::footprint::KeyLayout;
use crate::Query;

/// A key below this size goes to the GPU before any chunk of a larger one. That costs the larger one
/// little, and the small key's proofs are too short to hide a transfer.
const SMALL_KEY_BYTES: usize = 512 << 20;

/// The order in which a key's queries get the GPU.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResidentOrder {
    /// By their reads. This suits a fast bus, on which H's first step is the longest wait.
    MostRead,
    /// H last. On a slow bus, the other queries have too little work to hide their crossing.
    WitnessQueriesFirst,
}

/// For each key, how many chunks of each query one kind of memory holds: the first ones on a GPU,
/// and the last ones in pinned memory.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Holdings(Vec<ByQuery<usize>>);

/// How often a query is read for each partition.
fn reads_per_partition(key: &PlannedKey, query: Query) -> f64 {
    match query != Query::H && key.dimensions.has_sparse_witnesses() {
        true => 1.0 / key.dimensions.usual_batch as f64,
        false => 1.0,
    }
}

/// The order among queries that are read equally often.
const QUERIES: [Query; 4] = [Query::H, Query::BG2, Query::A, Query::L];

impl Holdings {
    fn none(keys: &[PlannedKey]) -> Self {
        Self(vec![ByQuery::default(); keys.len()])
    }

    /// The layout of a key on the GPU that these holdings are those of.
    pub fn layout(&self, index: usize, key: &PlannedKey, pinned: &Self) -> KeyLayout {
        let speed = key.file_bytes_per_second;
        KeyLayout::new(&key.dimensions, &self.0[index], &pinned.0[index], speed)
    }

    /// The size of the chunks that a GPU holds.
    pub fn resident_bytes(&self, keys: &[PlannedKey]) -> usize {
        self.bytes(keys, |_, held| 0..held)
    }

    /// The size of the chunks that pinned memory holds.
    pub fn pinned_bytes(&self, keys: &[PlannedKey]) -> usize {
        self.bytes(keys, |count, held| count - held..count)
    }

    fn bytes(
        &self,
        keys: &[PlannedKey],
        range: fn(usize, usize) -> std::ops::Range<usize>,
    ) -> usize {
        let mut bytes = 0;
        for (key, counts) in keys.iter().zip(&self.0) {
            for (query, &held) in counts.iter() {
                let chunks = range(key.dimensions.chunks[query].len(), held);
                bytes += (chunks.map(|chunk| key.dimensions.bytes_of_chunk(query, chunk)))
                    .sum::<usize>();
            }
        }
        bytes
    }

    /// Fills `room` bytes of a GPU. The keys for immediate proofs have their room already.
    /// `urgent_bytes` says for each key how much of it a deadline needs there.
    pub fn resident(
        keys: &[PlannedKey],
        gpu: &Gpu,
        urgent_bytes: &[usize],
        order: ResidentOrder,
        mut room: usize,
    ) -> Self {
        let mut held = Self::none(keys);
        let admitted = in_order_of_names(keys, gpu.admitted());
        let mut extend = |index: usize, query: Query, wanted: usize, room: &mut usize| {
            let count = &mut held.0[index][query];
            let mut added = 0;
            for bytes in keys[index].dimensions.chunk_bytes(query).skip(*count) {
                if added >= wanted || bytes > *room {
                    break;
                }
                (*count, added, *room) = (*count + 1, added + bytes, *room - bytes);
            }
            added
        };
        for index in admitted.clone() {
            let mut unlimited = usize::MAX;
            let (mut wanted, room) = match keys[index].demand {
                Demand::Immediate => (usize::MAX, &mut unlimited),
                _ => (urgent_bytes[index], &mut room),
            };
            for query in QUERIES {
                wanted = wanted.saturating_sub(extend(index, query, wanted, room));
            }
        }

        let merit = |&(index, query): &(usize, Query)| {
            let key = &keys[index];
            let reads = match (order, query) {
                (ResidentOrder::MostRead, _) => reads_per_partition(key, query),
                (ResidentOrder::WitnessQueriesFirst, Query::H) => 0.9,
                (ResidentOrder::WitnessQueriesFirst, _) => 1.0,
            };
            let is_small = key.dimensions.bytes() < SMALL_KEY_BYTES;
            (is_small, reads * gpu.keys[index].rate)
        };
        let queries = admitted.flat_map(|index| QUERIES.map(|query| (index, query)));
        let mut queries: Vec<_> = queries.collect();
        queries.sort_by(|a, b| {
            let [(a_is_small, a_reads), (b_is_small, b_reads)] = [a, b].map(merit);
            (b_is_small.cmp(&a_is_small)).then(b_reads.total_cmp(&a_reads))
        });
        for (index, query) in queries {
            extend(index, query, usize::MAX, &mut room);
        }
        held
    }

    /// Fills `room` bytes of pinned memory with chunks that some GPU lacks: first what deadlines
    /// need, and then what is read most from the slowest files.
    pub fn pinned(
        keys: &[PlannedKey],
        deadline_bytes: &[usize],
        gpus: &[(&Gpu, &Self)],
        mut room: usize,
    ) -> Self {
        let mut candidates = Vec::new();
        for index in in_order_of_names(keys, 0..keys.len()) {
            let key = &keys[index];
            let users = gpus.iter().filter(|(gpu, _)| gpu.keys[index].is_admitted);
            let mut own = Vec::new();
            for query in QUERIES {
                for chunk in (0..key.dimensions.chunks[query].len()).rev() {
                    let lacking = users
                        .clone()
                        .filter(|(_, held)| held.0[index][query] <= chunk);
                    let Some(rate) = lacking
                        .map(|(gpu, _)| gpu.keys[index].rate)
                        .reduce(|a, b| a + b)
                    else {
                        break;
                    };
                    own.push(Candidate {
                        index,
                        query,
                        chunk,
                        bytes: key.dimensions.bytes_of_chunk(query, chunk),
                        saving: rate * reads_per_partition(key, query) / key.file_bytes_per_second,
                    });
                }
            }
            // What every GPU holds counts towards the deadline.
            let mut in_memory = key.dimensions.bytes() - own.iter().map(|c| c.bytes).sum::<usize>();
            for candidate in &mut own {
                if in_memory < deadline_bytes[index] {
                    in_memory += candidate.bytes;
                    candidate.saving = f64::INFINITY;
                }
            }
            candidates.extend(own);
        }
        // The sort is stable, so each query's chunks stay in order from its last.
        candidates.sort_by(|a, b| b.saving.total_cmp(&a.saving));

        let mut held = Self::none(keys);
        for candidate in candidates {
            let count = &mut held.0[candidate.index][candidate.query];
            let chunks = keys[candidate.index].dimensions.chunks[candidate.query].len();
            if candidate.chunk + *count + 1 == chunks && candidate.bytes <= room {
                *count += 1;
                room -= candidate.bytes;
            }
        }
        held
    }
}

/// A chunk that could be pinned.
struct Candidate {
    index: usize,
    query: Query,
    chunk: usize,
    bytes: usize,
    /// The seconds that pinning saves for each byte and second.
    saving: f64,
}
