//! The dimensions of one multi-scalar multiplication (MSM).
//!
//! The terms arrive in *steps*. Each digit of a step's scalars is an *entry*; the entries of a *batch*
//! of windows are sorted together and added to their buckets. A large MSM keeps its buckets in affine
//! coordinates, and first sums *runs* of sorted entries. A small one cannot share enough inversions
//! for that, and uses XYZZ coordinates. `cuda-src/kernels` describes each kernel.

mod accumulation;
mod scratch;
mod search;
mod windows;

use std::ops::Range;

use cuzk_ffi::geometry::{
    LARGE_SORT_TILE_THREADS, POINT_THREADS, RUN_BASE_BITS, SCALAR_BITS, SMALL_SORT_TILE_THREADS,
    SORT_BINS, SORT_ENTRIES,
};

use self::accumulation::{Accumulation, BatchSize, LaunchShape};
use self::windows::Windows;
use super::limits::DeviceLimits;

/// The counting sort cannot take wider windows. They would save little, and triple the buckets.
const FEWEST_WINDOWS: usize = 12;
const MOST_WINDOWS: usize = 42;
/// The most windows that are added to the best number when memory is short.
const MOST_EXTRA_WINDOWS: usize = 6;
/// The most partial sums that one MSM leaves: for each window, at most one for each of its bits.
pub(crate) const MOST_PARTIAL_SUMS: usize = SCALAR_BITS + MOST_WINDOWS;

const STRIP_WAVES: usize = 4;
const SHORTEST_STRIP: usize = 8;
const MOST_RUN_BASES: usize = (1 << RUN_BASE_BITS) - 1;
/// The kernels count entries in 31 bits, and runs reach beyond the last.
const MOST_BATCH_ENTRIES: usize = 1 << 30;

/// The shared memory of `kernels/counting_sort.cuh`: for a thread's entries, and for a block's bins.
/// An entry and a bin each take two words, and a scan over the bins takes less than 1 KiB.
const SORT_BYTES_PER_THREAD: usize = SORT_ENTRIES * size_of::<[u32; 2]>();
const SORT_BIN_BYTES: usize = SORT_BINS * size_of::<[u32; 2]>() + (1 << 10);
/// With this many entries a bucket, that sort's counters fit in the radix sort's scratch memory.
const LEAST_COUNTED_ENTRIES: usize = 16;

const PRODUCTS_PER_ADDITION: f64 = 10.7;
/// The cost for each entry of one 8-bit pass of the sort, or of writing the entries, in additions in G1.
const SORT_PASS_COST: f64 = 0.026;
/// The counting sort costs as much as this many.
const COUNTING_SORT_PASSES: f64 = 2.0;
/// The launches of a batch, and the latency of its smallest kernels.
const BATCH_SECONDS: f64 = 150e-6;
/// The same for bit patterns. Their few buckets take many levels to merge.
const PATTERN_BATCH_SECONDS: f64 = 1.5e-3;
/// Runs share their inversions among all entries of a batch, so larger batches are faster.
/// But an urgent proof waits for one. This bounds the time that a batch of several windows would take
/// with mixed additions alone, if its step has the expected terms.
const LONGEST_BATCH_SECONDS: f64 = 0.16;

/// What an MSM has to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MsmDemand {
    /// The size of a point's coordinate: 32 bytes for Pasta, 48 for G1 and 96 for G2.
    pub coordinate_bytes: usize,
    /// The terms that are expected in all steps together.
    pub terms: usize,
    pub steps: usize,
    /// The most terms that one step can have.
    pub step_terms: usize,
    /// Whether a step lists the terms that are worth multiplying, and leaves out the others.
    pub lists_terms: bool,
    /// 0 if the terms have scalars. Otherwise they have a bit in each of this many witnesses, and
    /// their pattern of bits is their one digit.
    pub witnesses: usize,
}

impl MsmDemand {
    /// An MSM whose terms all come at once.
    pub fn in_one_step(coordinate_bytes: usize, terms: usize) -> Self {
        Self {
            coordinate_bytes,
            terms,
            steps: 1,
            step_terms: terms,
            lists_terms: false,
            witnesses: 0,
        }
    }

    /// The terms that an average step is expected to have.
    fn expected_step_terms(self) -> usize {
        self.terms.div_ceil(self.steps.max(1))
    }
}

/// The dimensions of an MSM.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MsmPlan {
    pub demand: MsmDemand,
    pub windows: Windows,
    pub shape: LaunchShape,
    /// The estimated time of all steps and of the buckets' reduction.
    pub seconds: f64,
    limits: DeviceLimits,
    /// The most windows in a batch.
    batch: usize,
    /// The runs that there is memory for, or 0 if the buckets are in XYZZ coordinates.
    most_runs: usize,
}

impl MsmPlan {
    /// The memory in which a sum of the bases of a witness's ones collects one point from each block.
    pub(super) fn block_sums_bytes(limits: DeviceLimits, coordinate_bytes: usize) -> usize {
        let threads = LaunchShape::new(limits, coordinate_bytes).resident_threads;
        threads / POINT_THREADS * 4 * coordinate_bytes
    }

    /// The time of one mixed addition. A product in G2's field takes about three and a half in G1's.
    pub(super) fn addition_seconds(limits: DeviceLimits, coordinate_bytes: usize) -> f64 {
        let product = match coordinate_bytes {
            ..=48 => limits.product_seconds(coordinate_bytes),
            _ => 3.5 * limits.product_seconds(coordinate_bytes / 2),
        };
        PRODUCTS_PER_ADDITION * product
    }

    pub fn has_affine_buckets(&self) -> bool {
        self.most_runs > 0
    }

    /// The threads of a block that sums runs, or 0 if the buckets are in XYZZ coordinates.
    pub fn run_threads(&self) -> usize {
        usize::from(self.has_affine_buckets()) * self.shape.run_threads
    }

    /// The logarithm of the number of XYZZ buckets that one thread reduces. The threads come in
    /// several waves, so that the last, which is not full, counts for little. Affine buckets are
    /// halved from the start.
    pub fn log_strip(&self) -> usize {
        if self.has_affine_buckets() {
            return 0;
        }
        let threads = STRIP_WAVES * self.shape.resident_threads;
        let per_thread = (self.windows.all_buckets() / threads).max(SHORTEST_STRIP);
        (per_thread.ilog2() as usize).min(self.windows.narrow_width - 1)
    }

    /// The windows of each batch.
    pub fn batches(&self) -> impl Iterator<Item = Range<usize>> {
        let count = self.windows.count;
        let batch = self.batch;
        (0..count)
            .step_by(batch)
            .map(move |first| first..count.min(first + batch))
    }

    /// Whether a batch takes so long that no other should be queued behind it, since an urgent proof
    /// would wait for both.
    pub fn is_long_batch(&self, entries: usize) -> bool {
        let addition = Self::addition_seconds(self.limits, self.demand.coordinate_bytes);
        entries as f64 * addition > LONGEST_BATCH_SECONDS / 3.0
    }

    /// The reduction leaves a point for each of these; the MSM's result is `Σ 2^shift · point`.
    pub fn shifts(&self) -> Vec<u32> {
        let log_strip = self.log_strip();
        let of_window = |window| {
            let of_bits = log_strip..self.windows.widest() - 1;
            let first_bit = self.windows.first_bit(window);
            std::iter::once(0)
                .chain(of_bits)
                .map(move |bit| (first_bit + bit) as u32)
        };
        (0..self.windows.count).flat_map(of_window).collect()
    }

    /// How to add `terms` terms to the buckets of some windows.
    pub fn accumulation(
        &self,
        terms: usize,
        windows: Range<usize>,
        has_content: bool,
    ) -> Accumulation {
        let batch = self.batch_size(terms, windows, has_content);
        if !self.has_affine_buckets() {
            return self.shape.in_segments(batch.entries);
        }
        Accumulation {
            sort_threads: self.counting_sort_threads(),
            ..self.shape.in_runs(batch, |runs| runs <= self.most_runs)
        }
    }

    fn batch_size(&self, terms: usize, windows: Range<usize>, has_content: bool) -> BatchSize {
        BatchSize {
            entries: terms * windows.len(),
            buckets: self.windows.buckets(windows),
            has_content,
        }
    }

    /// The threads of the largest tile of the counting sort that fits in shared memory. It sorts only
    /// digits, and needs a counter for each bucket.
    fn counting_sort_threads(&self) -> usize {
        let has_full_buckets =
            self.demand.step_terms >= LEAST_COUNTED_ENTRIES * self.windows.buckets(0..1);
        let fits = |&threads: &usize| {
            threads * SORT_BYTES_PER_THREAD + SORT_BIN_BYTES <= self.limits.shared_bytes
        };
        let threads = [LARGE_SORT_TILE_THREADS, SMALL_SORT_TILE_THREADS]
            .into_iter()
            .find(fits);
        threads
            .filter(|_| self.demand.witnesses == 0 && has_full_buckets)
            .unwrap_or(0)
    }

    fn estimate(&self) -> f64 {
        let MsmDemand {
            coordinate_bytes,
            steps,
            ..
        } = self.demand;
        let addition = Self::addition_seconds(self.limits, coordinate_bytes);
        let sort_pass = SORT_PASS_COST * Self::addition_seconds(self.limits, 48);
        let step_terms = self.demand.expected_step_terms();
        let latency = match self.demand.witnesses {
            0 => BATCH_SECONDS,
            _ => PATTERN_BATCH_SECONDS,
        };
        let batch_seconds = |windows: Range<usize>, has_content| {
            let entries = (step_terms * windows.len()) as f64;
            let accumulation = self.accumulation(step_terms, windows.clone(), has_content);
            let sort_passes = match accumulation.sort_threads {
                0 => f64::from(2 + self.windows.buckets(windows).ilog2() / 8),
                _ => COUNTING_SORT_PASSES,
            };
            latency + accumulation.cost * addition + entries * sort_passes * sort_pass
        };
        // Most batches are like the one before, and the planner estimates very many of them.
        let step_seconds = |has_content| {
            let mut total = 0.0;
            let mut last_shape = (0, 0);
            let mut last_seconds = 0.0;
            for windows in self.batches() {
                let shape = (windows.len(), self.windows.buckets(windows.clone()));
                if shape != last_shape {
                    last_shape = shape;
                    last_seconds = batch_seconds(windows, has_content);
                }
                total += last_seconds;
            }
            total
        };
        let later_steps = if steps > 1 {
            (steps - 1) as f64 * step_seconds(true)
        } else {
            0.0
        };
        step_seconds(false) + later_steps + self.reduction_cost() * addition
    }

    fn reduction_cost(&self) -> f64 {
        let buckets = self.windows.all_buckets();
        let levels = self.windows.narrow_width - 1;
        match self.has_affine_buckets() {
            true => self.shape.pairs_cost(2 * buckets, levels, self.most_runs),
            false => self.shape.xyzz_reduction_cost(buckets, levels),
        }
    }
}
