//! The plan for the L, A and B queries of several witnesses, in one pass over their bases.
//!
//! Each base goes to the bucket of its column's bits in all witnesses: one addition, where separate
//! sums would make one for each bit that is 1. The bases of wide values are gathered on the way, and
//! multiplied afterwards. A streamed key crosses the bus once for all.

use std::num::NonZeroUsize;

use super::arena::{ArenaLayout, Choice, Phase, Region};
use super::dimensions::ByQuery;
use super::limits::Cost;
use super::msm::{MsmDemand, MsmPlan, MOST_PARTIAL_SUMS};
use super::query::{phase_of, place_results, PlacedKey, SlotSteps, STEP_LENGTHS};
use super::SCALAR_BYTES;
use crate::Query;

/// The most witnesses whose L, A and B queries a GPU multiplies in one pass over the bases.
pub const MAX_BATCHED_WITNESSES: usize = 16;

/// An MSM with this many terms wastes next to nothing, so joining more witnesses in it only takes memory.
const MOST_JOINED_TERMS: usize = 1 << 26;

/// The regions of one of the witnesses, but for its ones.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchedWitness {
    pub wide_words: Region,
    pub wide_ranks: Region,
    pub values: Region,
}

/// One query times all the witnesses.
#[derive(Clone, Debug)]
pub(crate) struct BatchedQuery {
    pub steps: SlotSteps,
    /// The MSM of the bit patterns, whose steps those are.
    pub patterns: MsmPlan,
    /// For each witness, a base for each of its wide values. All have room for the most that one has.
    pub gathered: Region,
    /// The MSM of the wide values. It has an output for each of several witnesses, and runs as often as
    /// all of them take.
    pub wide: MsmPlan,
    /// The MSMs use it one after another.
    pub scratch: Region,
    /// A point for each witness from the patterns, and then each witness's partial sums.
    pub results: Region,
    pub cost: Cost,
}

#[derive(Clone, Debug)]
pub(crate) struct BatchPlan {
    /// The bitmaps of all witnesses' ones, one after another.
    pub ones: Region,
    pub witnesses: Vec<BatchedWitness>,
    pub queries: Vec<BatchedQuery>,
    pub cost: Cost,
    pub(super) layout: ArenaLayout,
}

impl BatchPlan {
    /// Splits witnesses with these numbers of wide values into the fewest equal batches that fit in
    /// the arena, and plans the first. There is none if not even two witnesses fit.
    pub fn first(key: PlacedKey<'_>, wide_counts: &[usize], arena_bytes: usize) -> Option<Self> {
        let count = wide_counts.len();
        let mut sizes: Vec<usize> = (count.div_ceil(MAX_BATCHED_WITNESSES).max(1)..count)
            .map(|batches| count.div_ceil(batches))
            .collect();
        sizes.dedup();
        let mut plans = sizes
            .into_iter()
            .map(|size| Self::new(key, &wide_counts[..size], arena_bytes));
        plans.find(|plan| plan.layout.check().is_ok())
    }

    /// The size of the batch that fits in the arena and takes the least time for each witness. It is 1
    /// for dense witnesses, whose time goes into the MSMs that each has of its own.
    pub fn best_size(key: PlacedKey<'_>, most_wide: usize, arena_bytes: usize) -> NonZeroUsize {
        if !key.dimensions.is_sparse(most_wide) {
            return NonZeroUsize::MIN;
        }
        let wide_counts = [most_wide; MAX_BATCHED_WITNESSES];
        let best = (2..=MAX_BATCHED_WITNESSES)
            .map(|size| Self::new(key, &wide_counts[..size], arena_bytes))
            .take_while(|plan| plan.layout.check().is_ok())
            .min_by(|a, b| a.seconds_per_witness().total_cmp(&b.seconds_per_witness()));
        best.and_then(|plan| NonZeroUsize::new(plan.witnesses.len()))
            .unwrap_or(NonZeroUsize::MIN)
    }

    pub fn seconds_per_witness(&self) -> f64 {
        self.cost.seconds / self.witnesses.len() as f64
    }

    /// The size of the arena that the regions' offsets refer to.
    pub fn layout_bytes(&self) -> usize {
        self.layout.capacity()
    }

    /// The smallest arena that this plan can be made for.
    pub fn arena_bytes(&self) -> usize {
        self.layout.required_bytes()
    }

    fn new(key: PlacedKey<'_>, wide_counts: &[usize], arena_bytes: usize) -> Self {
        let count = wide_counts.len();
        let words = key.dimensions.words();
        let mut layout = ArenaLayout::new(arena_bytes);
        let results = ByQuery::new(|query| {
            // The last MSM of wide values may have outputs to spare.
            place_results(&mut layout, query, count * (1 + 2 * MOST_PARTIAL_SUMS))
        });

        let mut uploaded = 0;
        let mut place = |name, bytes| {
            uploaded += bytes;
            layout.place(name, bytes, Phase::L..=Phase::B)
        };
        let ones = place("witness ones", count * words * size_of::<u64>());
        let witness = |values: &usize| BatchedWitness {
            wide_words: place("witness wide columns", words * size_of::<u64>()),
            wide_ranks: place("witness wide ranks", words * size_of::<u32>()),
            values: place("witness values", values * SCALAR_BYTES),
        };
        let witnesses = wide_counts.iter().map(witness).collect();

        let wanted = Query::OF_WITNESS
            .into_iter()
            .filter(|&query| !key.dimensions.chunks[query].is_empty());
        let queries: Vec<_> = wanted
            .map(|query| BatchedQuery::new(key, query, wide_counts, results[query], &mut layout))
            .collect();
        // Only the ones are needed before the first kernel; the rest is uploaded beside kernels.
        let uploads = Cost {
            bus_bytes: uploaded,
            ..key.limits.pageable_copy(ones.bytes)
        };
        let cost = uploads + queries.iter().map(|query| query.cost).sum();
        Self {
            ones,
            witnesses,
            queries,
            cost,
            layout,
        }
    }
}

impl BatchedQuery {
    fn new(
        key: PlacedKey<'_>,
        query: Query,
        wide_counts: &[usize],
        results: Region,
        layout: &mut ArenaLayout,
    ) -> Self {
        let lifetime = phase_of(query)..=phase_of(query);
        let count = wide_counts.len();
        let most_wide = wide_counts.iter().copied().fold(1, usize::max);
        let gathered_bytes = count * most_wide * query.point_bytes();
        let gathered = layout.place("gathered bases", gathered_bytes, lifetime.clone());

        let mut choice = Choice::new();
        for length in STEP_LENGTHS {
            let mut layout = layout.clone();
            let steps = SlotSteps::new(key, query, length, None, &mut layout, lifetime.clone());
            let room = layout.room(lifetime.clone());
            let form = key.form.of(query);
            let patterns = MsmDemand {
                form,
                steps: steps.steps.len(),
                step_terms: steps
                    .steps
                    .iter()
                    .map(|step| step.points.len())
                    .max()
                    .unwrap_or(0),
                witnesses: wide_counts.len(),
                ..MsmDemand::in_one_step(query.coordinate_bytes(), steps.points())
            };
            let patterns = MsmPlan::new(patterns, key.limits, room);
            let terms = most_wide.min(steps.points());
            let plan_wide = |outputs: usize| {
                let demand = MsmDemand {
                    form,
                    lists_terms: true,
                    outputs,
                    output_bases: most_wide,
                    ..MsmDemand::in_one_step(query.coordinate_bytes(), outputs * terms)
                };
                MsmPlan::new(demand, key.limits, room)
            };
            let wide = fastest_for_all(count, MOST_JOINED_TERMS / most_wide, room, plan_wide);
            let scratch_bytes = patterns.scratch().bytes.max(wide.scratch().bytes);
            let plan = Self {
                cost: steps.cost(patterns.cost, 0.0) + cost_for_all(&wide, count),
                scratch: layout.place("MSM scratch", scratch_bytes, lifetime.clone()),
                gathered,
                steps,
                patterns,
                wide,
                results,
            };
            choice.offer(layout, plan.cost.seconds, plan);
        }
        choice.adopt(layout)
    }
}

/// The cost of as many runs of an MSM as give this many outputs.
fn cost_for_all(msm: &MsmPlan, count: usize) -> Cost {
    msm.cost * count.div_ceil(msm.demand.outputs)
}

/// Chooses how many of `count` witnesses share an MSM. Fewer are faster only where memory is short.
fn fastest_for_all(
    count: usize,
    most_outputs: usize,
    room: usize,
    plan: impl Fn(usize) -> MsmPlan,
) -> MsmPlan {
    let mut outputs = count.div_ceil(count.div_ceil(most_outputs.max(1)));
    let mut best = plan(outputs);
    while outputs > 1 && best.scratch().bytes > room / 2 {
        outputs = outputs.div_ceil(2);
        let next = plan(outputs);
        let is_slower = cost_for_all(&next, count).seconds > cost_for_all(&best, count).seconds;
        if is_slower && best.scratch().bytes <= room {
            break;
        }
        best = next;
    }
    best
}
