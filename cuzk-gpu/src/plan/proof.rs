//! The plan for one witness: its upload, the MSMs of L, A and B, the quotient, and the MSM of H.

use std::ops::Range;

use super::arena::{ArenaLayout, Choice, Lifetime, Phase, Region};
use super::dimensions::{ByQuery, KeyDimensions, WideValues};
use super::limits::Cost;
use super::query::{ArrivingValues, PlacedKey, QueryPlan, Scalars};
use super::quotient::{sequences, QuotientStep, RowEvaluation, RowMode};
use super::spill::Spill;
use super::{ArenaTooSmall, SCALAR_BYTES};
use crate::{ProofPart, Query};

/// A streamed witness is evaluated in about this many groups of instances.
const ROW_GROUPS: usize = 32;
/// The products in Fr whose time it takes to write one row, and to add the terms with one wide value.
const PRODUCTS_PER_ROW: f64 = 1.2;
const PRODUCTS_PER_WIDE_VALUE: f64 = 10.0;

/// Where a witness lies, in the arena or in an upload buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct WitnessRegions {
    pub ones: Region,
    pub wide_words: Region,
    pub wide_ranks: Region,
    /// Empty if the witness is streamed.
    pub values: Region,
}

impl WitnessRegions {
    fn new(
        columns: usize,
        values: usize,
        mut place: impl FnMut(&'static str, usize) -> Region,
    ) -> Self {
        let words = columns.div_ceil(64);
        Self {
            ones: place("witness ones", words * size_of::<u64>()),
            wide_words: place("witness wide columns", words * size_of::<u64>()),
            wide_ranks: place("witness wide ranks", words * size_of::<u32>()),
            values: place("witness values", values * SCALAR_BYTES),
        }
    }

    /// A whole witness in a buffer of its own, if it fits in `bytes`.
    pub fn in_buffer(
        columns: usize,
        wide: &dyn WideValues,
        bytes: usize,
    ) -> Result<Self, ArenaTooSmall> {
        let mut layout = ArenaLayout::new(bytes);
        let regions = Self::new(columns, wide.count(), |name, bytes| {
            layout.place(name, bytes, Phase::L..=Phase::L)
        });
        layout.check().map(|()| regions)
    }

    fn bytes(&self) -> usize {
        self.ones.bytes + self.wide_words.bytes + self.wide_ranks.bytes + self.values.bytes
    }
}

/// Where a proof finds its witness on the device.
#[derive(Clone, Copy, Debug)]
pub(crate) enum WitnessSource {
    /// It has been uploaded to a buffer of its own.
    UploadBuffer(WitnessRegions),
    /// It is to be uploaded to the arena.
    Arena(WitnessRegions),
}

/// How the wide values of a streamed witness reach the evaluation of rows.
#[derive(Clone, Debug)]
pub(crate) struct RowGroups {
    /// It holds the values that instances link to, and after them one group's own.
    pub buffer: Region,
    /// The number of the former, which are the witness's first.
    pub linked_values: usize,
    /// Each group's instances, and the ranks of its own values.
    pub groups: Vec<(Range<usize>, Range<usize>)>,
}

impl RowGroups {
    fn new(
        key: &KeyDimensions,
        wide: &dyn WideValues,
        layout: &mut ArenaLayout,
        lifetime: Lifetime,
    ) -> Self {
        let linked_values = wide.below(key.linked_columns);
        let instances = key.instance_columns.len();
        let values_before = |instance: usize| {
            let column = key.instance_columns.get(instance).unwrap_or(&usize::MAX);
            wide.below(*column).max(linked_values)
        };
        let length = instances.div_ceil(ROW_GROUPS);
        let group = |first: usize| {
            let end = instances.min(first + length);
            (first..end, values_before(first)..values_before(end))
        };
        let groups: Vec<_> = (0..instances).step_by(length).map(group).collect();
        let largest = groups.iter().map(|(_, values)| values.len()).max();
        let bytes = (linked_values + largest.unwrap_or(0)) * SCALAR_BYTES;
        Self {
            buffer: layout.place_at_end("witness values of a group", bytes, lifetime),
            linked_values,
            groups,
        }
    }
}

/// How the scalars of H are computed and multiplied.
#[derive(Clone, Debug)]
pub(crate) struct QuotientPlan {
    pub steps: &'static [QuotientStep],
    /// Whether their transforms run on the tensor cores, and not as plain NTTs.
    pub uses_tensor_cores: bool,
    /// X, Y and Z, of which those that the steps do not use are empty.
    pub vectors: [Region; 3],
    pub spill: Spill,
    /// Present if the witness is streamed.
    pub row_groups: Option<RowGroups>,
    pub h: QueryPlan,
    /// Whether the first chunks of H are brought in while the steps run.
    pub prefetches_h: bool,
}

/// Where a witness's wide values are during its proof.
#[derive(Clone, Copy)]
enum ValuesIn {
    UploadBuffer(WitnessRegions),
    Arena,
    /// They cross the bus a part at a time, whenever they are needed.
    HostMemory,
}

/// A part of one witness's proof, in the order in which it is computed.
#[derive(Clone, Debug)]
pub(crate) struct ProofPlan {
    pub witness: WitnessSource,
    /// L, A and B, as far as they are wanted and have bases.
    pub witness_queries: Vec<QueryPlan>,
    pub quotient: Option<QuotientPlan>,
    pub cost: Cost,
    pub(super) layout: ArenaLayout,
}

impl ProofPlan {
    /// The fastest plan that fits in an arena of `arena_bytes`, for a witness that may have been
    /// `uploaded` to a buffer already.
    pub fn new(
        key: PlacedKey<'_>,
        part: ProofPart,
        wide: &dyn WideValues,
        uploaded: Option<WitnessRegions>,
        arena_bytes: usize,
    ) -> Result<Self, ArenaTooSmall> {
        let places: &[ValuesIn] = match uploaded {
            Some(regions) => &[ValuesIn::UploadBuffer(regions)],
            None => &[ValuesIn::Arena, ValuesIn::HostMemory],
        };
        let mut least = usize::MAX;
        for &values_in in places {
            let mut choice = Choice::new();
            for &(vectors, steps) in sequences(key.dimensions.form) {
                // Spilling is never the faster, and without a quotient all sequences are the same.
                if choice.has_one_that_fits() && (vectors == 1 || part == ProofPart::Witness) {
                    break;
                }
                let planner = Planner {
                    key,
                    part,
                    wide,
                    values_in,
                    vectors,
                    steps,
                };
                let plan = planner.plan(arena_bytes);
                // Fewer vectors are faster only if the freed memory lets H prefetch.
                let is_best = plan.layout.check().is_ok()
                    && plan
                        .quotient
                        .as_ref()
                        .is_some_and(|q| q.h.cost.bus_bytes == 0);
                choice.offer(plan.layout.clone(), plan.cost.seconds, plan);
                if is_best {
                    break;
                }
            }
            let mut layout = ArenaLayout::new(arena_bytes);
            let plan = choice.adopt(&mut layout);
            match layout.check() {
                Ok(()) => return Ok(plan),
                Err(ArenaTooSmall(bytes)) => least = least.min(bytes),
            }
        }
        Err(ArenaTooSmall(least))
    }

    /// Whether the wide values reach the arena with the steps of the first query, and not before it.
    pub fn uploads_values_in_steps(&self) -> bool {
        (self.witness_queries.first()).is_some_and(|query| query.steps.values_home.is_some())
    }

    /// The size of the arena that the regions' offsets refer to.
    pub fn layout_bytes(&self) -> usize {
        self.layout.capacity()
    }

    /// The smallest arena that this plan can be made for.
    pub fn arena_bytes(&self) -> usize {
        self.layout.required_bytes()
    }

    /// The pinned memory that a spilled vector is expected to take.
    pub fn spill_bytes(&self) -> usize {
        self.quotient
            .as_ref()
            .map_or(0, |quotient| quotient.spill.host_bytes)
    }
}

/// Lays out a proof once the place of the witness and the sequence of NTTs are chosen.
struct Planner<'a> {
    key: PlacedKey<'a>,
    part: ProofPart,
    wide: &'a dyn WideValues,
    values_in: ValuesIn,
    vectors: usize,
    steps: &'static [QuotientStep],
}

impl Planner<'_> {
    fn plan(&self, arena_bytes: usize) -> ProofPlan {
        let key = self.key;
        let mut layout = ArenaLayout::new(arena_bytes);
        let results = ByQuery::new(|query| QueryPlan::place_results(key, query, &mut layout));

        let is_wanted = |&query: &Query| {
            self.part != ProofPart::Quotient && !key.dimensions.chunks[query].is_empty()
        };
        let queries = Vec::from_iter(Query::OF_WITNESS.into_iter().filter(is_wanted));
        let mut cost = Cost::default();
        let mut values_home = None;
        let witness = if let ValuesIn::UploadBuffer(regions) = self.values_in {
            WitnessSource::UploadBuffer(regions)
        } else {
            let values = usize::from(!self.is_streamed()) * self.wide.count();
            let regions = WitnessRegions::new(key.dimensions.columns, values, |name, bytes| {
                layout.place_at_end(name, bytes, Phase::L..=self.last_phase_with_rows())
            });
            // The first query's kernels hide the upload of the values that its later steps need.
            values_home = (values > 0 && !queries.is_empty()).then_some(regions.values);
            let later = values_home.map_or(0, |home| home.bytes);
            cost = key.limits.pageable_copy(regions.bytes() - later);
            WitnessSource::Arena(regions)
        };

        let plan_query = |query| {
            let (wide, home) = (self.wide, values_home.take());
            let scalars = match home.is_some() || self.is_streamed() {
                true => Scalars::Arriving(ArrivingValues { wide, home }),
                false => Scalars::Witness(wide),
            };
            QueryPlan::new(key, query, scalars, results[query], &mut layout)
        };
        let witness_queries: Vec<_> = queries.into_iter().map(plan_query).collect();
        cost = cost + witness_queries.iter().map(|query| query.cost).sum();

        let quotient = (self.part != ProofPart::Witness).then(|| {
            let (quotient, steps_cost) = self.quotient(results.h, &mut layout);
            cost = cost + steps_cost + quotient.h.cost;
            quotient
        });
        ProofPlan {
            witness,
            witness_queries,
            quotient,
            cost,
            layout,
        }
    }

    fn is_streamed(&self) -> bool {
        matches!(self.values_in, ValuesIn::HostMemory)
    }

    fn uses_tensor_cores(&self) -> bool {
        let domain_size = self.key.dimensions.domain_size;
        self.key.limits.convolves_on_tensor_cores(domain_size)
    }

    /// Three vectors need the rows only once, so the third can lie where the witness did.
    fn last_phase_with_rows(&self) -> Phase {
        let is_rows = |step: &QuotientStep| matches!(step, QuotientStep::Rows(_));
        match self.steps[1..].iter().any(is_rows) {
            true => Phase::Quotient,
            false => Phase::Rows,
        }
    }

    /// The quotient's plan, and the cost of its steps.
    fn quotient(&self, results: Region, layout: &mut ArenaLayout) -> (QuotientPlan, Cost) {
        let dimensions = self.key.dimensions;
        let mut vectors = [Region::default(); 3];
        let all = [
            ("vector X", Phase::Rows..=Phase::H),
            ("vector Y", Phase::Rows..=Phase::Quotient),
            ("vector Z", Phase::Quotient..=Phase::Quotient),
        ];
        for (region, (name, lifetime)) in vectors.iter_mut().zip(all).take(self.vectors) {
            *region = layout.place(name, dimensions.vector_bytes(), lifetime);
        }
        let row_groups = self.is_streamed().then(|| {
            RowGroups::new(
                dimensions,
                self.wide,
                layout,
                Phase::Rows..=self.last_phase_with_rows(),
            )
        });
        let spill = match self.vectors {
            1 => Spill::new(dimensions, layout),
            _ => Spill::default(),
        };
        let cost: Cost = self.steps.iter().map(|step| self.cost(step, spill)).sum();

        let mut choice = Choice::new();
        for head_start in [None, Some(cost.seconds)] {
            let mut layout = layout.clone();
            let h = QueryPlan::new(
                self.key,
                Query::H,
                Scalars::Quotient { head_start },
                results,
                &mut layout,
            );
            let is_resident = h.cost.bus_bytes == 0;
            choice.offer(layout, h.cost.seconds, (h, head_start.is_some()));
            if is_resident {
                break;
            }
        }
        let (h, prefetches_h) = choice.adopt(layout);
        let plan = QuotientPlan {
            steps: self.steps,
            uses_tensor_cores: self.uses_tensor_cores(),
            vectors,
            spill,
            row_groups,
            h,
            prefetches_h,
        };
        (plan, cost)
    }

    fn cost(&self, step: &QuotientStep, spill: Spill) -> Cost {
        let limits = self.key.limits;
        let n = self.key.dimensions.domain_size;
        let vector_bytes = self.key.dimensions.vector_bytes();
        // A pass that takes this many products, and reads or writes this many vectors.
        let pass = |products: f64, vectors: usize| {
            limits.kernel(
                products * limits.product_seconds(SCALAR_BYTES),
                vectors * vector_bytes,
            )
        };
        let values = self.wide.count();
        match step {
            QuotientStep::Rows(evaluations) => {
                let streamed = usize::from(self.is_streamed()) * values;
                let products =
                    PRODUCTS_PER_ROW * n as f64 + PRODUCTS_PER_WIDE_VALUE * values as f64;
                let each = evaluations
                    .iter()
                    .map(|RowEvaluation(_, mode, _)| match mode {
                        RowMode::Write => pass(products, 1),
                        RowMode::Multiply => pass(products, 2),
                        RowMode::MultiplyAndAdd(_) => pass(2.0 * products, 3),
                    });
                each.sum::<Cost>() + limits.pageable_copy(streamed * SCALAR_BYTES)
            }
            QuotientStep::DivideWith(_) => pass(2.0 * n as f64, 3),
            QuotientStep::Spill | QuotientStep::Restore(_) => {
                pass(2.0 * n as f64, 2) + limits.pinned_copy(spill.host_bytes)
            }
            QuotientStep::Convolve(..) => limits.convolution(n),
            QuotientStep::Interpolate(_)
            | QuotientStep::InterpolateProduct
            | QuotientStep::InterpolateOnCoset(_) => limits.interpolation(n),
        }
    }
}
