//! The dimensions of one multi-scalar multiplication (MSM).
//!
//! The terms arrive in *steps*. Each digit of a step's scalars is an *entry*; the entries of a *batch*
//! of windows are sorted together and added to their buckets. *Affine* buckets first sum *runs* of
//! sorted entries, which takes the fewest products, but a large MSM and fast memory. *Projective* buckets
//! have a thread add each *segment* of the entries in its registers. `cuda-src/kernels` describes each kernel.

mod accumulation;
mod scratch;
mod search;
mod windows;

use std::ops::Range;

use cuzk_ffi::geometry::{
    LARGE_SORT_TILE, MEDIUM_SORT_TILE, SCALAR_BITS, SMALL_SORT_TILE, SORT_BINS, SORT_TILE_THREADS,
};

pub(crate) use self::accumulation::LaunchShape;
use self::accumulation::{Accumulation, BatchSize};
use self::windows::Windows;
use super::limits::{BaseForm, Cost};
use super::SCALAR_BYTES;

/// The counting sort cannot take wider windows. They would save little, and triple the buckets.
const FEWEST_WINDOWS: usize = 12;
const MOST_WINDOWS: usize = 42;
/// The most windows that are added to the best number when memory is short.
const MOST_EXTRA_WINDOWS: usize = 6;
/// The most partial sums that one MSM leaves: for each window, at most one for each of its bits.
pub(crate) const MOST_PARTIAL_SUMS: usize = SCALAR_BITS + MOST_WINDOWS;

const STRIP_WAVES: usize = 4;
const SHORTEST_STRIP: usize = 8;
/// The kernels count entries in 31 bits, and runs reach beyond the last.
const MOST_BATCH_ENTRIES: usize = 1 << 30;

/// The shared memory of `kernels/counting_sort.cuh`, where an entry and a bin each take two words. A scan
/// over the bins takes less than 1 KiB.
const SORT_ENTRY_BYTES: usize = size_of::<[u32; 2]>();
const SORT_BIN_BYTES: usize = SORT_BINS * SORT_ENTRY_BYTES + (1 << 10);
/// With fewer entries for each bucket, that sort's tiles would be mostly empty.
const LEAST_COUNTED_ENTRIES: usize = 4;
/// Its two passes tell apart the buckets of a window that has at most this many.
const MOST_COUNTED_BUCKETS: usize = SORT_BINS * SORT_BINS / 2;

/// One 8-bit pass of the radix sort, or the writing of its entries: for each entry, the time of this many
/// products of limbs, and this many bytes.
const SORT_PASS_PRODUCTS: f64 = 80.0;
const SORT_PASS_BYTES: usize = 20;
/// The counting sort costs as much as this many.
const COUNTING_SORT_PASSES: usize = 2;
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
    pub form: BaseForm,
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
    /// The separate sums that the terms belong to.
    pub outputs: usize,
    /// If each output's bases have been gathered, the room that they take, and otherwise 0.
    pub output_bases: usize,
}

impl MsmDemand {
    /// An MSM whose terms all come at once.
    pub fn in_one_step(coordinate_bytes: usize, terms: usize) -> Self {
        Self {
            coordinate_bytes,
            form: BaseForm::Weierstrass,
            terms,
            steps: 1,
            step_terms: terms,
            lists_terms: false,
            witnesses: 0,
            outputs: 1,
            output_bases: 0,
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
    /// That of all steps and of the buckets' reduction.
    pub cost: Cost,
    /// The most windows in a batch.
    batch: usize,
    /// The runs that there is memory for, or 0 if the buckets are projective.
    most_runs: usize,
}

impl MsmPlan {
    pub fn has_affine_buckets(&self) -> bool {
        self.most_runs > 0
    }

    /// The threads of a block that sums runs, or 0 if the buckets are projective.
    pub fn run_threads(&self) -> usize {
        usize::from(self.has_affine_buckets()) * self.shape.run_threads
    }

    /// The logarithm of the number of projective buckets that one thread reduces. The threads come in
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
        entries as f64 * self.shape.addition_seconds > LONGEST_BATCH_SECONDS / 3.0
    }

    /// The reduction leaves a point for each of these, for one output after another. An output is
    /// `Σ 2^shift · point`.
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
        let once_sorted = match self.has_affine_buckets() {
            true => self.shape.in_runs(batch, |runs| runs <= self.most_runs),
            false => self.shape.in_segments(batch),
        };
        Accumulation {
            sort_tile: self.counting_sort_tile(),
            ..once_sorted
        }
    }

    fn batch_size(&self, terms: usize, windows: Range<usize>, has_content: bool) -> BatchSize {
        BatchSize {
            entries: terms * windows.len(),
            buckets: self.windows.buckets(windows),
            has_content,
        }
    }

    /// The largest tile of the counting sort that fits in shared memory, if that sort serves.
    fn counting_sort_tile(&self) -> usize {
        let most_buckets =
            (self.demand.step_terms / LEAST_COUNTED_ENTRIES).min(MOST_COUNTED_BUCKETS);
        let serves = self.demand.witnesses == 0 && self.windows.buckets(0..1) <= most_buckets;
        let fits = |&tile: &usize| {
            tile * SORT_TILE_THREADS * SORT_ENTRY_BYTES + SORT_BIN_BYTES
                <= self.shape.limits.shared_bytes
        };
        let tile = [LARGE_SORT_TILE, MEDIUM_SORT_TILE, SMALL_SORT_TILE]
            .into_iter()
            .find(fits);
        tile.filter(|_| serves).unwrap_or(0)
    }

    /// The cost of sorting, which is proportional to the entries times their passes.
    fn sort_cost(&self, entry_passes: usize) -> Cost {
        let limits = self.shape.limits;
        let seconds = entry_passes as f64 * SORT_PASS_PRODUCTS / limits.limb_products_per_second();
        limits.kernel(seconds, entry_passes * SORT_PASS_BYTES)
    }

    fn estimate(&self) -> Cost {
        let MsmDemand {
            steps,
            terms,
            witnesses,
            ..
        } = self.demand;
        let step_terms = self.demand.expected_step_terms();
        let (latency, recoded_bytes) = match witnesses {
            0 => (BATCH_SECONDS, 2 * terms * SCALAR_BYTES),
            _ => (PATTERN_BATCH_SECONDS, 0),
        };
        let batch_cost = |windows: Range<usize>, has_content| {
            let entries = step_terms * windows.len();
            let accumulation = self.accumulation(step_terms, windows.clone(), has_content);
            let sort_passes = match accumulation.sort_tile {
                0 => 2 + self.windows.buckets(windows).ilog2() as usize / 8,
                _ => COUNTING_SORT_PASSES,
            };
            Cost::of_kernels(latency) + accumulation.cost + self.sort_cost(entries * sort_passes)
        };
        // Most batches are like the one before, and the planner estimates very many of them.
        let step_cost = |has_content| {
            let mut total = Cost::default();
            let mut last_shape = (0, 0);
            let mut last_cost = Cost::default();
            for windows in self.batches() {
                let shape = (windows.len(), self.windows.buckets(windows.clone()));
                if shape != last_shape {
                    last_shape = shape;
                    last_cost = batch_cost(windows, has_content);
                }
                total = total + last_cost;
            }
            total
        };
        let later_steps = match steps {
            2.. => step_cost(true) * (steps - 1),
            _ => Cost::default(),
        };

        let buckets = self.windows.all_buckets();
        let levels = self.windows.narrow_width - 1;
        let (shape, slowdowns) = (self.shape, self.shape.limits.slowdowns());
        let (reduction, slowdown) = match self.has_affine_buckets() {
            true => (
                shape.pairs_cost(2 * buckets, levels, self.most_runs),
                slowdowns.affine,
            ),
            false => (
                shape.projective_reduction_cost(buckets, levels),
                slowdowns.projective,
            ),
        };
        let recoding = shape.limits.kernel(0.0, recoded_bytes);
        (recoding + step_cost(false) + later_steps + reduction).slowed(slowdown)
    }
}
