//! The MSM of one query, in steps of consecutive chunks.
//!
//! What a step needs from the host arrives in one of two *slots* while the step before it runs.
//! Longer steps are more efficient, but take more memory and leave the device waiting for the first.

use std::ops::Range;

use super::arena::{aligned, ArenaLayout, Choice, Lifetime, Phase, Region, WHOLE_PROOF};
use super::dimensions::{ByQuery, KeyDimensions, Location, WideValues};
use super::limits::{BaseForm, Cost, DeviceLimits};
use super::msm::{LaunchShape, MsmDemand, MsmPlan, MOST_PARTIAL_SUMS};
use super::SCALAR_BYTES;
use crate::{KeyForm, Query};

/// The lengths of steps, in chunks, that are tried.
pub(super) const STEP_LENGTHS: [usize; 13] = [128, 64, 43, 32, 22, 16, 11, 8, 6, 4, 3, 2, 1];

/// A key on a device: what every plan for a proof starts from.
#[derive(Clone, Copy)]
pub(crate) struct PlacedKey<'a> {
    pub dimensions: &'a KeyDimensions,
    pub locations: &'a ByQuery<Vec<Location>>,
    pub form: BaseForm,
    pub file_bytes_per_second: f64,
    pub limits: DeviceLimits,
}

/// Consecutive chunks of a query that are multiplied together.
#[derive(Clone, Debug)]
pub(crate) struct MsmStep {
    pub chunks: Range<usize>,
    pub points: Range<usize>,
    pub words: Range<usize>,
    /// Whether the bases come through a slot. Otherwise they are on the device.
    pub streams_bases: bool,
    /// The ranks of the wide values that arrive with the step.
    pub streamed_values: Range<usize>,
    /// What filling the slot takes.
    transfer: Cost,
}

impl MsmStep {
    pub fn uses_slot(&self) -> bool {
        self.streams_bases || !self.streamed_values.is_empty()
    }
}

/// A witness's wide values that arrive with the steps of a query.
#[derive(Clone, Copy)]
pub(super) struct ArrivingValues<'a> {
    pub wide: &'a dyn WideValues,
    /// Where all of them stay for the rest of the proof. Otherwise they pass through the slots.
    pub home: Option<Region>,
}

/// A query's steps, and the slots that those which use one take in turn.
#[derive(Clone, Debug)]
pub(crate) struct SlotSteps {
    pub query: Query,
    pub steps: Vec<MsmStep>,
    pub slots: [Region; 2],
    /// Where the steps' wide values go, if not into their slots.
    pub values_home: Option<Region>,
}

impl SlotSteps {
    /// Cuts a query into steps of at most `length` chunks, and places their slots.
    pub(super) fn new(
        key: PlacedKey<'_>,
        query: Query,
        length: usize,
        arriving: Option<ArrivingValues<'_>>,
        layout: &mut ArenaLayout,
        lifetime: Lifetime,
    ) -> Self {
        let chunks = &key.dimensions.chunks[query];
        let locations = &key.locations[query];
        let step = |range: Range<usize>| {
            let (first, last) = (&chunks[range.start], &chunks[range.end - 1]);
            let words = first.words.start..last.words.end;
            let streamed_values = arriving.map_or(0..0, |ArrivingValues { wide, home }| {
                // Values that stay are needed by other queries too, which have bases for other columns.
                let before = |chunk: usize| match chunks.get(chunk) {
                    _ if chunk == 0 => 0,
                    Some(chunk) => wide.below(64 * chunk.words.start),
                    None => wide.count(),
                };
                match home {
                    Some(_) => before(range.start)..before(range.end),
                    None => wide.below(64 * words.start)..wide.below(64 * words.end),
                }
            });
            let of_chunk = |index: usize| {
                let bytes = chunks[index].points.len() * query.point_bytes();
                match locations[index] {
                    Location::Device => Cost::default(),
                    Location::Pinned => key.limits.pinned_copy(bytes),
                    Location::File => key.limits.file_copy(bytes, key.file_bytes_per_second),
                }
            };
            MsmStep {
                points: first.points.start..last.points.end,
                words,
                streams_bases: locations[range.start] != Location::Device,
                transfer: range.clone().map(of_chunk).sum::<Cost>()
                    + key
                        .limits
                        .pageable_copy(streamed_values.len() * SCALAR_BYTES),
                streamed_values,
                chunks: range,
            }
        };
        let evenly = |part: Range<usize>| {
            let count = part.len().div_ceil(length);
            let bound = move |i: usize| part.start + i * part.len() / count;
            (0..count).map(move |i| bound(i)..bound(i + 1))
        };
        let resident = locations.partition_point(|&location| location == Location::Device);
        let ranges = evenly(0..resident).chain(evenly(resident..chunks.len()));
        let mut planned = Self {
            query,
            steps: ranges.map(step).collect(),
            slots: Default::default(),
            values_home: arriving.and_then(|values| values.home),
        };
        planned.slots = [0, 1].map(|slot| {
            let users = planned.steps.iter().filter(|step| step.uses_slot());
            let users = users.skip(slot).step_by(2);
            let bytes = users.map(|step| planned.slot_contents(step)[1].end).max();
            layout.place_at_end("slot", bytes.unwrap_or(0), lifetime.clone())
        });
        planned
    }

    /// Where a step's bases and its wide values lie in its slot.
    pub fn slot_contents(&self, step: &MsmStep) -> [Range<usize>; 2] {
        let bases = usize::from(step.streams_bases) * step.points.len() * self.query.point_bytes();
        let values = usize::from(self.values_home.is_none()) * step.streamed_values.len();
        [
            0..bases,
            aligned(bases)..aligned(bases) + values * SCALAR_BYTES,
        ]
    }

    /// Each step, with its slot if it uses one.
    pub fn with_slots(&self) -> impl Iterator<Item = (&MsmStep, Option<Region>)> {
        let mut slots = self.slots.into_iter().cycle();
        let steps = self.steps.iter();
        steps.map(move |step| (step, step.uses_slot().then(|| slots.next()).flatten()))
    }

    pub(super) fn points(&self) -> usize {
        self.steps.iter().map(|step| step.points.len()).sum()
    }

    /// The cost if that of the steps' kernels is this in all, and the transfers start
    /// `head_start` seconds before the first may.
    pub(super) fn cost(&self, kernels: Cost, head_start: f64) -> Cost {
        let seconds_per_point = kernels.seconds / self.points().max(1) as f64;
        let mut bus_is_free = -head_start;
        let mut slots_are_free = [-head_start; 2];
        let mut now: f64 = 0.0;
        for step in &self.steps {
            if step.uses_slot() {
                bus_is_free = bus_is_free.max(slots_are_free[0]) + step.transfer.seconds;
                now = now.max(bus_is_free);
            }
            now += seconds_per_point * step.points.len() as f64;
            if step.uses_slot() {
                slots_are_free = [slots_are_free[1], now];
            }
        }
        Cost {
            seconds: now,
            bus_bytes: self.steps.iter().map(|step| step.transfer.bus_bytes).sum(),
            ..kernels
        }
    }
}

/// Where the scalars of a query's MSM come from.
#[derive(Clone, Copy)]
pub(super) enum Scalars<'a> {
    /// The quotient, in a vector. With a head start, the slots are filled while it is computed.
    Quotient { head_start: Option<f64> },
    /// A witness whose wide values are on the device.
    Witness(&'a dyn WideValues),
    /// A witness whose wide values arrive with this query's steps.
    Arriving(ArrivingValues<'a>),
}

/// One query times the scalars of one proof.
#[derive(Clone, Debug)]
pub(crate) struct QueryPlan {
    pub steps: SlotSteps,
    pub msm: MsmPlan,
    pub scratch: Region,
    /// Working memory for the sum of the bases of a witness's ones.
    pub block_sums: Region,
    /// The MSM's partial sums, and then that sum for each step.
    pub results: Region,
    pub cost: Cost,
}

/// The phase in which a query is multiplied.
pub(super) fn phase_of(query: Query) -> Phase {
    match query {
        Query::L => Phase::L,
        Query::A => Phase::A,
        Query::BG1 | Query::BG2 => Phase::B,
        Query::H => Phase::H,
    }
}

/// Places a region for this many of a query's Jacobian points, which are all read at the end.
pub(super) fn place_results(layout: &mut ArenaLayout, query: Query, points: usize) -> Region {
    layout.place("results", points * query.jacobian_bytes(), WHOLE_PROOF)
}

impl QueryPlan {
    /// Results outlive all other regions, so they are placed before those.
    pub(super) fn place_results(
        key: PlacedKey<'_>,
        query: Query,
        layout: &mut ArenaLayout,
    ) -> Region {
        place_results(
            layout,
            query,
            MOST_PARTIAL_SUMS + key.dimensions.chunks[query].len(),
        )
    }

    /// Chooses the steps and the MSM that are fastest in the room that `layout` has left.
    pub(super) fn new(
        key: PlacedKey<'_>,
        query: Query,
        scalars: Scalars<'_>,
        results: Region,
        layout: &mut ArenaLayout,
    ) -> Self {
        let mut choice = Choice::new();
        for length in STEP_LENGTHS {
            let mut layout = layout.clone();
            let plan = Self::with_step_length(key, query, scalars, length, results, &mut layout);
            // Shorter steps help only where memory or the bus is the limit.
            let is_unconstrained = plan.cost.bus_bytes == 0
                && layout.room(phase_of(query)..=phase_of(query)) >= plan.scratch.bytes;
            choice.offer(layout, plan.cost.seconds, plan);
            if is_unconstrained {
                break;
            }
        }
        choice.adopt(layout)
    }

    fn with_step_length(
        key: PlacedKey<'_>,
        query: Query,
        scalars: Scalars<'_>,
        length: usize,
        results: Region,
        layout: &mut ArenaLayout,
    ) -> Self {
        let phase = phase_of(query);
        let coordinate_bytes = query.coordinate_bytes();
        let (witness, arriving, head_start) = match scalars {
            Scalars::Quotient { head_start } => (None, None, head_start),
            Scalars::Witness(wide) => (Some(wide), None, None),
            Scalars::Arriving(values) => (Some(values.wide), Some(values), None),
        };
        let first_phase = if head_start.is_some() {
            Phase::Rows
        } else {
            phase
        };
        let steps = SlotSteps::new(key, query, length, arriving, layout, first_phase..=phase);

        let most_terms = |step: &MsmStep| match witness {
            Some(wide) => {
                let values = wide.below(64 * step.words.end) - wide.below(64 * step.words.start);
                values.min(step.points.len())
            }
            None => step.points.len(),
        };
        let mut terms: usize = steps.steps.iter().map(most_terms).sum();
        let skips_zeros = query == Query::H && key.dimensions.form == KeyForm::Derived;
        if skips_zeros && key.dimensions.has_sparse_witnesses() {
            // A third or more of the rows equal the reference.
            terms -= terms / 3;
        }
        let demand = MsmDemand {
            form: key.form.of(query),
            steps: steps.steps.len(),
            step_terms: steps.steps.iter().map(most_terms).max().unwrap_or(0),
            lists_terms: witness.is_some() || skips_zeros,
            ..MsmDemand::in_one_step(coordinate_bytes, terms)
        };

        let shape = LaunchShape::new(key.limits, coordinate_bytes, demand.form);
        let block_sums_bytes = witness.map_or(0, |_| shape.block_sums_bytes());
        let block_sums = layout.place("block sums", block_sums_bytes, phase..=phase);
        let msm = MsmPlan::new(demand, key.limits, layout.room(phase..=phase));
        let scratch = layout.place("MSM scratch", msm.scratch().bytes, phase..=phase);
        // Half of the bits are ones.
        let ones = witness.map_or(0, |_| (steps.points() - terms) / 2);
        let bit_sum = shape.projective_cost(ones, 0);
        Self {
            cost: steps.cost(msm.cost + bit_sum, head_start.unwrap_or(0.0)),
            steps,
            msm,
            scratch,
            block_sums,
            results,
        }
    }
}
