//! The dimensions and the scratch memory of one multi-scalar multiplication (MSM).
//!
//! The terms arrive in *steps*. Each digit of a step's scalars is an *entry*; the entries of a *batch*
//! of windows are sorted together and added to their buckets. Where memory allows, *runs* of sorted
//! entries are first summed in affine coordinates. `cuda-src/kernels` describes each kernel, and the
//! launch shapes here are those of `arith/curve.cuh` and `kernels/affine.cuh`.
//!
//! Costs are counted in mixed additions, and were fitted to measurements on an H100.

use std::ops::Range;

use super::arena::{aligned, Region};
use super::limits::DeviceLimits;

/// The bits of a recoded scalar.
const SCALAR_BITS: usize = 255;
/// Fewer windows would save nothing and triple the buckets' memory.
const FEWEST_WINDOWS: usize = 12;
const MOST_WINDOWS: usize = 42;
/// The most windows that are added to the best number when memory is short.
const MOST_EXTRA_WINDOWS: usize = 6;
/// The most partial sums that one MSM leaves: for each window, at most one for each of its bits.
pub(crate) const MOST_PARTIAL_SUMS: usize = SCALAR_BITS + MOST_WINDOWS;

const POINT_THREADS: usize = 128;
const MOST_WAVES: usize = 8;
const SHORTEST_SEGMENT: usize = 8;
const STRIP_WAVES: usize = 4;
const SHORTEST_STRIP: usize = 8;
const RUN_LENGTHS: [usize; 4] = [4, 8, 16, 32];
/// The affine stage keeps two flags in a base's index.
const MOST_RUN_BASES: usize = (1 << 30) - 1;
/// The kernels count entries in 31 bits, and runs reach beyond the last.
const MOST_BATCH_ENTRIES: usize = 1 << 30;

/// The shared memory of `kernels/counting_sort.cuh`: for a thread's entries, and for a block's bins.
const SORT_BYTES_PER_THREAD: usize = 128;
const SORT_BIN_BYTES: usize = 17 << 10;
/// With this many entries a bucket, that sort's counters fit in the radix sort's scratch memory.
const LEAST_COUNTED_ENTRIES: usize = 16;

const PRODUCTS_PER_ADDITION: f64 = 10.7;
const AFFINE_ADDITION_COST: f64 = 2.0 / 3.0;
const INVERSION_COST: f64 = 3.0;
/// Two full additions, at a lower rate than the mixed ones.
const BUCKET_REDUCTION_COST: f64 = 4.0;
/// The affine stage is used only if it brings the cost of an entry below this.
const AFFINE_THRESHOLD: f64 = 0.92;
/// The cost for each entry of one 8-bit pass of the sort, or of writing the entries, in additions in G1.
const SORT_PASS_COST: f64 = 0.026;
/// The launches of a batch, and the latency of its smallest kernels.
const BATCH_SECONDS: f64 = 150e-6;
/// The same for bit patterns. Their few buckets span many segments, whose sums are merged serially.
const PATTERN_BATCH_SECONDS: f64 = 1.5e-3;
/// The affine stage shares its inversions among all entries of a batch, so larger batches are faster.
/// But an urgent proof waits for one. This bounds the time that a batch of several windows would take
/// with mixed additions alone.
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
}

/// Cuts a scalar into windows whose widths differ by at most one, as `kernels/windows.cuh` does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub count: usize,
    narrow_width: usize,
    wide_count: usize,
}

impl Windows {
    fn of_scalar(count: usize) -> Self {
        Self {
            count,
            narrow_width: SCALAR_BITS / count,
            wide_count: SCALAR_BITS % count,
        }
    }

    fn of_patterns(witnesses: usize) -> Self {
        Self {
            count: 1,
            narrow_width: witnesses + 1,
            wide_count: 0,
        }
    }

    fn widest(self) -> usize {
        self.narrow_width + usize::from(self.wide_count > 0)
    }

    fn first_bit(self, window: usize) -> usize {
        window * self.narrow_width + window.min(self.wide_count)
    }

    /// Digits are signed, so a window has half as many buckets as its width can count.
    pub(super) fn buckets(self, windows: Range<usize>) -> usize {
        let before = |w: usize| (w + w.min(self.wide_count)) << (self.narrow_width - 1);
        before(windows.end) - before(windows.start)
    }

    fn all_buckets(self) -> usize {
        self.buckets(0..self.count)
    }
}

/// How the sorted entries of one batch are added to their buckets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Accumulation {
    /// The runs of the affine stage, or 0 to leave that stage out.
    pub runs: usize,
    pub run_length: usize,
    /// The entries, or sums of runs, that one thread then adds.
    pub segment: usize,
    /// The threads of a tile of the counting sort, or 0 for the radix sort.
    pub sort_threads: usize,
    /// The cost of each entry.
    cost: f64,
}

/// The parts of an MSM's scratch memory, with offsets from its start. `cuzk_ffi::MsmLayout` says what
/// each holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MsmScratch {
    pub counters: Region,
    pub planes: Region,
    pub listed_bases: Region,
    pub entries: Region,
    pub sort: Region,
    pub head_sums: Region,
    pub head_keys: Region,
    pub buckets: Region,
    pub strip_sums: Region,
    pub tails: Region,
    pub run_sums: Region,
    pub partial_products: Region,
    /// The size of the whole.
    pub bytes: usize,
}

/// The dimensions of an MSM.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MsmPlan {
    pub demand: MsmDemand,
    pub windows: Windows,
    /// The estimated time of all steps and of the buckets' reduction.
    pub seconds: f64,
    limits: DeviceLimits,
    /// The most windows in a batch.
    batch: usize,
    /// The runs that there is memory for.
    most_runs: usize,
}

impl MsmPlan {
    /// The fastest plan whose scratch memory fits in `room` bytes, or else the smallest.
    pub fn new(demand: MsmDemand, limits: DeviceLimits, room: usize) -> Self {
        let candidate = |windows: Windows, batch| {
            let mut plan = Self {
                demand,
                windows,
                seconds: 0.0,
                limits,
                batch,
                most_runs: 0,
            };
            plan.most_runs = plan.runs_worth_having(room);
            plan.seconds = plan.estimate();
            plan
        };
        if demand.witnesses > 0 {
            return candidate(Windows::of_patterns(demand.witnesses), 1);
        }

        let plain_cost = |&count: &usize| {
            let buckets = Windows::of_scalar(count).all_buckets();
            count * demand.terms + BUCKET_REDUCTION_COST as usize * buckets
        };
        let counts = (FEWEST_WINDOWS..=MOST_WINDOWS).rev();
        let best_count = counts.min_by_key(plain_cost).unwrap_or(MOST_WINDOWS);
        let last_count = (best_count + MOST_EXTRA_WINDOWS).min(MOST_WINDOWS);
        let addition = Self::addition_seconds(limits, demand.coordinate_bytes.max(48));
        let most_entries = MOST_BATCH_ENTRIES.min((LONGEST_BATCH_SECONDS / addition) as usize);

        let merit = |plan: &Self| match plan.scratch().bytes {
            bytes if bytes <= room => Ok(plan.seconds),
            bytes => Err(bytes),
        };
        let mut best = candidate(Windows::of_scalar(best_count), 1);
        let mut best_merit = merit(&best);
        for count in best_count..=last_count {
            let mut sizes =
                Vec::from([1, 2, 3, 4, 6, 8, count].map(|batches| count.div_ceil(batches)));
            sizes.dedup();
            for batch in sizes {
                if batch > 1 && batch * demand.step_terms > most_entries {
                    continue;
                }
                let plan = candidate(Windows::of_scalar(count), batch);
                let plan_merit = merit(&plan);
                if plan_merit < best_merit {
                    (best, best_merit) = (plan, plan_merit);
                }
            }
            // Once more windows have stopped being faster, they never become so again.
            if best_merit.is_ok() && best.windows.count + 1 < count {
                break;
            }
        }
        best
    }

    /// The point-adding threads that the device runs at once.
    pub fn resident_threads(limits: DeviceLimits, coordinate_bytes: usize) -> usize {
        let blocks = match coordinate_bytes {
            ..=32 => 4,
            33..=48 => 3,
            _ => 2,
        };
        limits.multiprocessors * blocks * POINT_THREADS
    }

    /// The memory in which a sum of the bases of a witness's ones collects one point from each block.
    pub(super) fn block_sums_bytes(limits: DeviceLimits, coordinate_bytes: usize) -> usize {
        Self::resident_threads(limits, coordinate_bytes) / POINT_THREADS * 4 * coordinate_bytes
    }

    /// The time of one mixed addition. A product in G2's field takes about three and a half in G1's.
    pub(super) fn addition_seconds(limits: DeviceLimits, coordinate_bytes: usize) -> f64 {
        let product = match coordinate_bytes {
            ..=48 => limits.product_seconds(coordinate_bytes),
            _ => 3.5 * limits.product_seconds(coordinate_bytes / 2),
        };
        PRODUCTS_PER_ADDITION * product
    }

    fn resident(&self) -> usize {
        Self::resident_threads(self.limits, self.demand.coordinate_bytes)
    }

    /// The affine stage has one block on each multiprocessor.
    pub fn run_blocks(&self) -> usize {
        self.limits.multiprocessors
    }

    /// The threads in such a block. In shared memory, each needs six coordinates and three indices.
    pub fn run_threads(&self) -> usize {
        let warp_bytes = 32 * (6 * self.demand.coordinate_bytes + 3 * size_of::<u32>());
        (self.resident() / self.run_blocks()).min(self.limits.shared_bytes / warp_bytes * 32)
    }

    /// The logarithm of the number of buckets that one thread reduces. The threads come in several
    /// waves, so that the last, which is not full, counts for little.
    pub fn log_strip(&self) -> usize {
        let per_thread =
            (self.windows.all_buckets() / (STRIP_WAVES * self.resident())).max(SHORTEST_STRIP);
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
        let mut best = self.cheapest_accumulation(terms, windows, has_content, self.most_runs);
        if best.runs > 0 {
            best.sort_threads = self.counting_sort_threads();
        }
        best
    }

    /// The threads of the largest tile of the counting sort that fits in shared memory. It sorts only
    /// digits, and needs a counter for each bucket.
    fn counting_sort_threads(&self) -> usize {
        let has_full_buckets =
            self.demand.step_terms >= LEAST_COUNTED_ENTRIES * self.windows.buckets(0..1);
        let fits = |&threads: &usize| {
            threads * SORT_BYTES_PER_THREAD + SORT_BIN_BYTES <= self.limits.shared_bytes
        };
        let threads = [1024, 512].into_iter().find(fits);
        threads
            .filter(|_| self.demand.witnesses == 0 && has_full_buckets)
            .unwrap_or(0)
    }

    fn cheapest_accumulation(
        &self,
        terms: usize,
        windows: Range<usize>,
        has_content: bool,
        most_runs: usize,
    ) -> Accumulation {
        let entries = terms * windows.len();
        // A bucket's tail is added to it, or only copied if the bucket is empty.
        let tail_cost = self.windows.buckets(windows) / if has_content { 1 } else { 4 };
        let threads = self.run_threads();
        let all_threads = self.run_blocks() * threads;
        let mut best = Accumulation {
            cost: 1.0,
            ..Accumulation::default()
        };
        for run_length in RUN_LENGTHS
            .into_iter()
            .filter(|_| entries > 0 && threads > 0)
        {
            let runs = entries.div_ceil(run_length * threads) * threads;
            let pass_cost =
                runs.div_ceil(all_threads) as f64 * AFFINE_ADDITION_COST + INVERSION_COST;
            let affine_cost = pass_cost * ((run_length - 1) * all_threads) as f64;
            let cost = (affine_cost + (runs + tail_cost) as f64) / entries as f64;
            if runs <= most_runs && cost < best.cost.min(AFFINE_THRESHOLD) {
                best = Accumulation {
                    runs,
                    run_length,
                    cost,
                    ..best
                };
            }
        }
        // Whole waves of threads, with segments so long that few end inside a bucket.
        let addends = if best.runs > 0 { best.runs } else { entries };
        let waves = (addends / (256 * self.resident())).clamp(1, MOST_WAVES);
        best.segment = addends
            .div_ceil(waves * self.resident())
            .max(SHORTEST_SEGMENT);
        best
    }

    /// The runs of the first batch, which has the most buckets, as far as `room` allows.
    fn runs_worth_having(&self, room: usize) -> usize {
        let MsmDemand {
            coordinate_bytes,
            steps,
            step_terms,
            ..
        } = self.demand;
        let with_one_run = Self {
            most_runs: 1,
            ..*self
        };
        // Runs come in whole warps, so unlike that one they need no padding.
        let spare = room.saturating_sub(with_one_run.scratch().bytes - 2 * aligned(1));
        let affordable = match step_terms {
            ..=MOST_RUN_BASES => spare / (3 * coordinate_bytes),
            _ => 0,
        };
        self.cheapest_accumulation(step_terms, 0..self.batch, steps > 1, affordable)
            .runs
    }

    fn estimate(&self) -> f64 {
        let MsmDemand {
            coordinate_bytes,
            terms,
            steps,
            ..
        } = self.demand;
        let addition = Self::addition_seconds(self.limits, coordinate_bytes);
        let sort_pass = SORT_PASS_COST * Self::addition_seconds(self.limits, 48);
        let step_terms = terms.div_ceil(steps.max(1));
        let latency = match self.demand.witnesses {
            0 => BATCH_SECONDS,
            _ => PATTERN_BATCH_SECONDS,
        };
        let batch_seconds = |windows: Range<usize>, has_content| {
            let entries = (step_terms * windows.len()) as f64;
            let accumulation = self.accumulation(step_terms, windows.clone(), has_content);
            let sort_passes = match accumulation.sort_threads {
                0 => 2 + self.windows.buckets(windows).ilog2() / 8,
                _ => 3,
            };
            latency + entries * (accumulation.cost * addition + f64::from(sort_passes) * sort_pass)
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
        step_seconds(false)
            + later_steps
            + BUCKET_REDUCTION_COST * addition * self.windows.all_buckets() as f64
    }

    pub fn scratch(&self) -> MsmScratch {
        let MsmDemand {
            coordinate_bytes,
            step_terms,
            lists_terms,
            witnesses,
            ..
        } = self.demand;
        let word = size_of::<u32>();
        let affine_bytes = 2 * coordinate_bytes;
        let point_bytes = 4 * coordinate_bytes;
        let entries = step_terms * self.batch;
        // The last runs reach beyond the entries.
        let padded_entries = (entries + RUN_LENGTHS[3] * self.run_threads()).next_multiple_of(64);
        let segments =
            (MOST_WAVES * self.resident()).min(padded_entries.div_ceil(SHORTEST_SEGMENT));
        let buckets = self.windows.all_buckets();
        let has_scalars = usize::from(witnesses == 0);
        let tails = usize::from(self.most_runs > 0) * self.windows.buckets(0..self.batch);

        let mut end = 0;
        let mut next = |bytes| {
            let offset = end;
            end += aligned(bytes);
            Region { offset, bytes }
        };
        MsmScratch {
            counters: next(2 * word),
            planes: next(has_scalars * 8 * step_terms * word),
            listed_bases: next(usize::from(lists_terms) * step_terms * word),
            entries: next(4 * padded_entries * word),
            // CUB keeps 1 KiB of counters for each tile of at least 2,048 entries.
            sort: next(entries / 2 + (1 << 20)),
            head_sums: next(segments * point_bytes),
            head_keys: next(segments * word),
            buckets: next(buckets * point_bytes),
            strip_sums: next(has_scalars * 2 * (buckets >> self.log_strip()) * point_bytes),
            tails: next(tails * affine_bytes),
            run_sums: next(self.most_runs * affine_bytes),
            partial_products: next(self.most_runs * coordinate_bytes),
            bytes: end,
        }
    }
}
