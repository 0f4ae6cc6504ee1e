//! Lays out the scratch memory of an MSM.

use cuzk_ffi::geometry::{LONGEST_RUN, MOST_MERGE_LEVELS};

use super::{MsmDemand, MsmPlan};
use crate::plan::arena::{aligned, Region};

const WORD: usize = size_of::<u32>();
/// The listed terms, the live runs, and the merges of each level.
const COUNTERS: usize = 2 + MOST_MERGE_LEVELS;

/// The parts of an MSM's scratch memory, with offsets from its start. `cuzk_ffi::MsmLayout` says what
/// each holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MsmScratch {
    pub counters: Region,
    pub planes: Region,
    pub listed_bases: Region,
    pub entries: Region,
    pub sort: Region,
    pub bucket_ends: Region,
    pub head_sums: Region,
    pub head_keys: Region,
    pub buckets: Region,
    pub strip_sums: Region,
    pub tails: Region,
    pub run_sums: Region,
    pub numerators: Region,
    /// The size of the whole.
    pub bytes: usize,
}

impl MsmPlan {
    pub fn scratch(&self) -> MsmScratch {
        let MsmDemand {
            coordinate_bytes,
            steps,
            step_terms,
            lists_terms,
            witnesses,
            ..
        } = self.demand;
        let affine_bytes = 2 * coordinate_bytes;
        let sum_bytes = self.shape.sum_bytes;
        let entries = step_terms * self.batch;
        // The last runs reach beyond the entries.
        let padded_entries = (entries + LONGEST_RUN * self.run_threads()).next_multiple_of(64);
        let buckets = self.windows.all_buckets();
        let batch_buckets = self.windows.buckets(0..self.batch);
        let has_scalars = usize::from(witnesses == 0);

        // Each form of buckets has parts that the other leaves empty.
        let threads = self.shape.resident_threads;
        let (mut tails, mut numerators, mut segments, mut strips) = (0, 0, 0, 0);
        let bucket_bytes = if self.has_affine_buckets() {
            tails = usize::from(steps > 1) * batch_buckets;
            numerators = self.most_runs.max(threads);
            affine_bytes
        } else {
            segments = self.shape.segments(entries);
            strips = has_scalars * (buckets >> self.log_strip());
            sum_bytes
        };

        let mut end = 0;
        let mut next = |bytes| {
            let offset = end;
            end += aligned(bytes);
            Region { offset, bytes }
        };
        MsmScratch {
            counters: next(COUNTERS * WORD),
            planes: next(has_scalars * 8 * step_terms * WORD),
            listed_bases: next(usize::from(lists_terms) * step_terms * WORD),
            entries: next(4 * padded_entries * WORD),
            // CUB keeps 1 KiB of counters for each tile of at least 2,048 entries.
            sort: next(entries / 2 + (1 << 20)),
            bucket_ends: next(batch_buckets * WORD),
            head_sums: next(segments * sum_bytes),
            head_keys: next(segments * WORD),
            buckets: next(buckets * bucket_bytes),
            strip_sums: next(2 * strips * sum_bytes),
            tails: next(tails * affine_bytes),
            run_sums: next(self.most_runs * affine_bytes),
            numerators: next(numerators * self.shape.numerator_bytes),
            bytes: end,
        }
    }
}
