//! How sorted entries are added to their buckets, and what that costs.
//!
//! Costs are counted in mixed additions, and were fitted to measurements on an H200.

use cuzk_ffi::geometry::{
    G1_POINT_BLOCKS, G2_POINT_BLOCKS, LONGEST_RUN, PASTA_POINT_BLOCKS, POINT_THREADS,
    PREFETCHED_COORDINATES, PREFETCHED_INDICES, SHORTEST_RUN,
};

use crate::plan::limits::DeviceLimits;

pub(super) const MOST_WAVES: usize = 8;
pub(super) const SHORTEST_SEGMENT: usize = 8;
const RUN_LENGTHS: [usize; 4] = [SHORTEST_RUN, 8, 16, LONGEST_RUN];

/// An addition in a run, and one that merges or weights buckets.
pub(super) const RUN_ADDITION_COST: f64 = 0.56;
const PAIR_ADDITION_COST: f64 = 0.65;
/// A run's first entry needs no addition, but it is moved, and its sum is listed.
const RUN_COST: f64 = 0.25;
/// These three are for each thread of a full device: an inversion in all of them, a kernel that has only
/// a few pairs, and one that has none.
const INVERSION_COST: f64 = 3.3;
const FEW_PAIRS_COST: f64 = 2.1;
const NO_PAIRS_COST: f64 = 0.25;
/// Two full additions, at a lower rate than the mixed ones.
pub(super) const XYZZ_REDUCTION_COST: f64 = 4.0;
pub(super) const AFFINE_REDUCTION_COST: f64 = 2.0 * PAIR_ADDITION_COST;
/// The latency of one full addition, for each thread that the device could run meanwhile.
const XYZZ_LEVEL_COST: f64 = 1.3;

/// How the sorted entries of one batch are added to their buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Accumulation {
    /// For affine buckets, the runs that the entries are cut into.
    pub runs: usize,
    pub run_length: usize,
    /// For XYZZ buckets, the entries that one thread adds.
    pub segment: usize,
    /// The threads of a tile of the counting sort, or 0 for the radix sort.
    pub sort_threads: usize,
    /// The cost of all entries, once they are sorted.
    pub(super) cost: f64,
}

/// The entries of one batch, and the buckets that they go to.
#[derive(Clone, Copy)]
pub(super) struct BatchSize {
    pub entries: usize,
    pub buckets: usize,
    /// Whether an earlier step has added to them.
    pub has_content: bool,
}

/// How a device adds the points of one curve.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LaunchShape {
    pub multiprocessors: usize,
    /// The size of the numerator that an affine addition keeps between its two passes.
    pub numerator_bytes: usize,
    /// The point-adding threads that the device runs at once.
    pub resident_threads: usize,
    /// The threads of the one block on each multiprocessor that sums runs. They are 0 if shared memory
    /// is too small for a warp.
    pub(super) run_threads: usize,
}

impl LaunchShape {
    pub(super) fn new(limits: DeviceLimits, coordinate_bytes: usize) -> Self {
        let blocks = match coordinate_bytes {
            ..=32 => PASTA_POINT_BLOCKS,
            33..=48 => G1_POINT_BLOCKS,
            _ => G2_POINT_BLOCKS,
        };
        // In G2 a numerator keeps a norm too.
        let numerator_bytes = coordinate_bytes + if coordinate_bytes > 48 { 48 } else { 0 };
        let prefetched_bytes =
            PREFETCHED_COORDINATES * coordinate_bytes + PREFETCHED_INDICES * size_of::<u32>();
        let warp_bytes = 32 * (numerator_bytes + prefetched_bytes);
        Self {
            multiprocessors: limits.multiprocessors,
            numerator_bytes,
            resident_threads: limits.multiprocessors * blocks * POINT_THREADS,
            run_threads: (blocks * POINT_THREADS).min(limits.shared_bytes / warp_bytes * 32),
        }
    }

    /// For XYZZ buckets: whole waves of threads, with segments so long that few end inside a bucket.
    pub(super) fn in_segments(self, entries: usize) -> Accumulation {
        let waves = (entries / (256 * self.resident_threads)).clamp(1, MOST_WAVES);
        let segment = entries.div_ceil(waves * self.resident_threads);
        Accumulation {
            segment: segment.max(SHORTEST_SEGMENT),
            cost: entries as f64,
            ..Accumulation::default()
        }
    }

    /// For affine buckets: the cheapest length whose number of runs `fits`, or else the longest.
    /// Shorter runs take fewer inversions, and leave more sums to merge.
    pub(super) fn in_runs(self, batch: BatchSize, fits: impl Fn(usize) -> bool) -> Accumulation {
        let candidates = RUN_LENGTHS.map(|length| self.in_runs_of(length, batch));
        let [.., longest] = candidates;
        let affordable = candidates.into_iter().filter(|how| fits(how.runs));
        let cheapest = affordable.min_by(|a, b| a.cost.total_cmp(&b.cost));
        cheapest.unwrap_or(longest)
    }

    fn in_runs_of(self, run_length: usize, batch: BatchSize) -> Accumulation {
        let threads = self.multiprocessors * self.run_threads;
        let runs = batch.entries.div_ceil(run_length * self.run_threads) * self.run_threads;
        let pass = runs.div_ceil(threads) as f64 * RUN_ADDITION_COST + INVERSION_COST;
        let passes = pass * ((run_length - 1) * threads) as f64 + runs as f64 * RUN_COST;
        let tails = usize::from(batch.has_content) * batch.buckets;
        // The fullest buckets have a few times the average number of runs.
        let levels = (4 * runs / batch.buckets + 1).ilog2() as usize + 1;
        let launches = NO_PAIRS_COST * (runs.max(1).ilog2() as usize * threads) as f64;
        Accumulation {
            runs,
            run_length,
            cost: passes + self.pairs_cost(runs + tails, levels, runs) + launches,
            ..Accumulation::default()
        }
    }

    /// The cost of weighting XYZZ buckets, of which a window has `2^levels`.
    pub(super) fn xyzz_reduction_cost(self, buckets: usize, levels: usize) -> f64 {
        XYZZ_REDUCTION_COST * buckets as f64
            + XYZZ_LEVEL_COST * (levels * self.resident_threads) as f64
    }

    /// The cost of adding pairs of affine points in a tree that has a kernel for each of its levels,
    /// with room for so many numerators.
    pub(super) fn pairs_cost(self, pairs: usize, levels: usize, numerators: usize) -> f64 {
        let threads = self.resident_threads;
        let inversions = pairs as f64 / numerators.max(threads) as f64;
        let each_thread = INVERSION_COST * inversions + FEW_PAIRS_COST * levels as f64;
        PAIR_ADDITION_COST * pairs as f64 + each_thread * threads as f64
    }
}
