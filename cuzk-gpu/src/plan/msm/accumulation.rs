//! How sorted entries are added to their buckets, and what that costs.
//!
//! Arithmetic is counted in mixed additions in XYZZ coordinates, as fitted on an H200, and traffic in the
//! bytes that Nsight Compute counts there. `plan::timing` corrects the result for each card.

use cuzk_ffi::geometry::{
    G1_POINT_BLOCKS, G2_POINT_BLOCKS, LONGEST_RUN, PASTA_POINT_BLOCKS, POINT_THREADS,
    PREFETCHED_COORDINATES, PREFETCHED_INDICES, SHORTEST_RUN,
};

use crate::plan::limits::{BaseForm, Cost, DeviceLimits};

const SHORTEST_SEGMENT: usize = 8;
const RUN_LENGTHS: [usize; 4] = [SHORTEST_RUN, 8, 16, LONGEST_RUN];

const PRODUCTS_PER_ADDITION: f64 = 10.7;
/// An addition in Hessian coordinates, mixed or full, over the same in XYZZ coordinates.
const HESSIAN_COST: f64 = 0.82;
/// An addition in a run, and one that merges or weights buckets.
const RUN_ADDITION_COST: f64 = 0.55;
const PAIR_ADDITION_COST: f64 = 0.63;
/// A run's first entry needs no addition, but it is moved, and its sum is listed.
const RUN_COST: f64 = 0.25;
/// These three are for each thread of a full device: an inversion in all of them, a kernel that has only
/// a few pairs, and one that has none.
const INVERSION_COST: f64 = 3.3;
const FEW_PAIRS_COST: f64 = 2.1;
const NO_PAIRS_COST: f64 = 0.25;
/// Two full additions, at a lower rate than the mixed ones.
pub(super) const PROJECTIVE_REDUCTION_COST: f64 = 4.0;
pub(super) const AFFINE_REDUCTION_COST: f64 = 2.0 * PAIR_ADDITION_COST;
/// The latency of one full addition, for each thread that the device could run meanwhile.
const PROJECTIVE_LEVEL_COST: f64 = 1.3;

/// The memory is read in bursts of this size.
const BURST_BYTES: usize = 64;
/// What is read for an entry beside its base, and what cutting it into a run moves.
const SEGMENT_ENTRY_BYTES: usize = 10;
const RUN_ENTRY_BYTES: usize = 17;

/// How the sorted entries of one batch are added to their buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Accumulation {
    /// For affine buckets, the runs that the entries are cut into.
    pub runs: usize,
    pub run_length: usize,
    /// For projective buckets, the threads that share the entries.
    pub segments: usize,
    /// The entries for each thread of a tile of the counting sort, or 0 for the radix sort.
    pub sort_tile: usize,
    /// The cost of all entries, once they are sorted.
    pub(super) cost: Cost,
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
    pub limits: DeviceLimits,
    /// The size of the numerator that an affine addition keeps between its two passes.
    pub numerator_bytes: usize,
    /// The size of a projective sum.
    pub sum_bytes: usize,
    /// The point-adding threads that the device runs at once.
    pub resident_threads: usize,
    /// The threads of the one block on each multiprocessor that sums runs. They are 0 if the bases have
    /// no affine sums.
    pub(super) run_threads: usize,
    /// The time of one mixed addition in XYZZ coordinates.
    pub(super) addition_seconds: f64,
    /// The same for the projective sums of these bases.
    projective_seconds: f64,
    base_bytes: usize,
}

impl LaunchShape {
    pub fn new(limits: DeviceLimits, coordinate_bytes: usize, form: BaseForm) -> Self {
        let block_threads = POINT_THREADS
            * match coordinate_bytes {
                ..=32 => PASTA_POINT_BLOCKS,
                33..=48 => G1_POINT_BLOCKS,
                _ => G2_POINT_BLOCKS,
            };
        let prefetched_bytes =
            PREFETCHED_COORDINATES * coordinate_bytes + PREFETCHED_INDICES * size_of::<u32>();
        let fitting = block_threads.min(limits.shared_bytes / prefetched_bytes);
        // A multiprocessor has four schedulers, and waits for the one that has the most warps. But with a
        // single warp, none is kept busy.
        let granule = if fitting >= 256 { 128 } else { 32 };
        // A product in G2's field takes about three and a half in G1's.
        let addition_seconds = PRODUCTS_PER_ADDITION
            * match coordinate_bytes {
                ..=48 => limits.product_seconds(coordinate_bytes),
                _ => 3.5 * limits.product_seconds(coordinate_bytes / 2),
            };
        let (run_threads, coordinates, projective_cost) = match form {
            BaseForm::Weierstrass => (fitting / granule * granule, 4, 1.0),
            BaseForm::Hessian => (0, 3, HESSIAN_COST),
        };
        Self {
            limits,
            // In G2 a numerator keeps a norm too.
            numerator_bytes: coordinate_bytes + if coordinate_bytes > 48 { 48 } else { 0 },
            sum_bytes: coordinates * coordinate_bytes,
            resident_threads: limits.multiprocessors * block_threads,
            run_threads,
            addition_seconds,
            projective_seconds: projective_cost * addition_seconds,
            base_bytes: 2 * coordinate_bytes,
        }
    }

    /// The memory in which a sum of the bases of a witness's ones collects one point from each block.
    pub fn block_sums_bytes(self) -> usize {
        self.resident_threads / POINT_THREADS * self.sum_bytes
    }

    /// Adding this many bases to sums in registers, which are read or written this often.
    pub fn projective_cost(self, bases: usize, sums: usize) -> Cost {
        let bytes = bases * (self.gathered_bytes() + SEGMENT_ENTRY_BYTES) + sums * self.sum_bytes;
        (self.limits).kernel(bases as f64 * self.projective_seconds, bytes)
    }

    /// No plan adds an entry in less time.
    pub(super) fn least_entry_seconds(self) -> f64 {
        let slowdowns = self.limits.slowdowns();
        let projective = self.projective_cost(1, 0).slowed(slowdowns.projective);
        let affine = self
            .runs_cost(RUN_ADDITION_COST, 1)
            .slowed(slowdowns.affine);
        match self.run_threads {
            0 => projective.seconds,
            _ => projective.seconds.min(affine.seconds),
        }
    }

    /// One wave of threads, unless their segments would be too short.
    pub(super) fn segments(self, entries: usize) -> usize {
        (self.resident_threads).min(entries.div_ceil(SHORTEST_SEGMENT))
    }

    /// For projective buckets.
    pub(super) fn in_segments(self, batch: BatchSize) -> Accumulation {
        let visits = batch.buckets.min(batch.entries) * (1 + usize::from(batch.has_content));
        Accumulation {
            segments: self.segments(batch.entries),
            cost: self.projective_cost(batch.entries, visits),
            ..Accumulation::default()
        }
    }

    /// For affine buckets: the cheapest length whose number of runs `fits`, or else the longest.
    /// Shorter runs take fewer inversions, and leave more sums to merge.
    pub(super) fn in_runs(self, batch: BatchSize, fits: impl Fn(usize) -> bool) -> Accumulation {
        let candidates = RUN_LENGTHS.map(|length| self.in_runs_of(length, batch));
        let [.., longest] = candidates;
        let affordable = candidates.into_iter().filter(|how| fits(how.runs));
        let cheapest = affordable.min_by(|a, b| a.cost.seconds.total_cmp(&b.cost.seconds));
        cheapest.unwrap_or(longest)
    }

    fn in_runs_of(self, run_length: usize, batch: BatchSize) -> Accumulation {
        let threads = self.limits.multiprocessors * self.run_threads;
        let runs = batch.entries.div_ceil(run_length * self.run_threads) * self.run_threads;
        let passes = (run_length - 1) * threads;
        let additions = (runs.div_ceil(threads) * passes) as f64 * RUN_ADDITION_COST;
        let tails = usize::from(batch.has_content) * batch.buckets;
        // The fullest buckets have a few times the average number of runs.
        let levels = (4 * runs / batch.buckets + 1).ilog2() as usize + 1;
        let launches = NO_PAIRS_COST * (runs.max(1).ilog2() as usize * threads) as f64;
        let waits = INVERSION_COST * passes as f64 + launches;
        // Tails are cleared, and then written in bursts.
        let tails_bytes = tails * self.base_bytes + batch.buckets * self.gathered_bytes();
        Accumulation {
            runs,
            run_length,
            cost: self.runs_cost(additions + runs as f64 * RUN_COST, batch.entries)
                + self
                    .limits
                    .kernel(waits * self.addition_seconds, tails_bytes)
                + self.pairs_cost(runs + tails, levels, runs),
            ..Accumulation::default()
        }
    }

    /// An entry's base is read whole and then its x again. Its run's sum and numerator are read and written.
    fn runs_cost(self, additions: f64, entries: usize) -> Cost {
        let each = self.gathered_bytes() * 7 / 4
            + 2 * (self.base_bytes + self.numerator_bytes)
            + RUN_ENTRY_BYTES;
        (self.limits).kernel(additions * self.addition_seconds, entries * each)
    }

    /// The cost of clearing and weighting projective buckets, of which a window has `2^levels`.
    pub(super) fn projective_reduction_cost(self, buckets: usize, levels: usize) -> Cost {
        let additions = PROJECTIVE_REDUCTION_COST * buckets as f64
            + PROJECTIVE_LEVEL_COST * (levels * self.resident_threads) as f64;
        (self.limits).kernel(
            additions * self.projective_seconds,
            2 * buckets * self.sum_bytes,
        )
    }

    /// The cost of adding pairs of affine points in a tree that has a kernel for each of its levels,
    /// with room for so many numerators. Each pass reads both points, and the second writes one.
    pub(super) fn pairs_cost(self, pairs: usize, levels: usize, numerators: usize) -> Cost {
        let threads = self.resident_threads;
        let inversions = pairs as f64 / numerators.max(threads) as f64;
        let each_thread = INVERSION_COST * inversions + FEW_PAIRS_COST * levels as f64;
        let additions = PAIR_ADDITION_COST * pairs as f64 + each_thread * threads as f64;
        let bytes = pairs * (5 * self.base_bytes + 2 * self.numerator_bytes);
        self.limits.kernel(additions * self.addition_seconds, bytes)
    }

    /// What reading a base at random moves.
    fn gathered_bytes(self) -> usize {
        self.base_bytes.next_multiple_of(BURST_BYTES)
    }
}
