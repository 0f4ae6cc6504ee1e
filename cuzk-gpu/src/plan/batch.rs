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
    /// For each witness, a base for each of its wide values.
    pub gathered: Vec<Region>,
    /// The MSM of one witness's wide values, planned for the witness that has the most.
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
            place_results(&mut layout, query, count * (1 + MOST_PARTIAL_SUMS))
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
        let gather = |count: &usize| {
            layout.place(
                "gathered bases",
                count * query.point_bytes(),
                lifetime.clone(),
            )
        };
        let gathered: Vec<Region> = wide_counts.iter().map(gather).collect();
        let most_wide = wide_counts.iter().copied().max().unwrap_or(0);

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
            let wide = MsmDemand {
                form,
                lists_terms: true,
                ..MsmDemand::in_one_step(query.coordinate_bytes(), most_wide.min(steps.points()))
            };
            let [patterns, wide] =
                [patterns, wide].map(|demand| MsmPlan::new(demand, key.limits, room));
            let scratch_bytes = patterns.scratch().bytes.max(wide.scratch().bytes);
            let plan = Self {
                cost: steps.cost(patterns.cost, 0.0) + wide.cost * wide_counts.len(),
                scratch: layout.place("MSM scratch", scratch_bytes, lifetime.clone()),
                gathered: gathered.clone(),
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
