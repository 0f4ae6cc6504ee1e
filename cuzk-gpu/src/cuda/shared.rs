//! L, A and B for several witnesses in one pass over their bases.
//!
//! Each base goes to the bucket of its column's bits in all witnesses: one addition, where separate
//! sums would make one for each bit that is 1. The bases of wide values are copied aside on the way,
//! and multiplied afterwards. A streamed key crosses the bus once for all.

use blstrs::Scalar;
use cuzk_ffi::{Bases, CudaError, MsmSize, Scalars, Set, Span};
use cuzk_synth::Witness;

use super::gpu::{aligned, take};
use super::msm::RESULT_BYTES;
use super::run::Parts;
use super::schedule::SLOTS;
use super::session::{Caller, Session};
use super::steps::{Msm, Stage};
use crate::{DeviceError, Query, QuerySums, StageTimes};

/// The bits of a pattern.
const MOST_WITNESSES: usize = 16;
const STAGE: Stage = |t| &mut t.msm_witness;

pub(super) struct Shared<'a> {
    caller: Caller<'a>,
    witnesses: &'a [&'a Witness<Scalar>],
    sections: Vec<Section>,
    arena_bytes: usize,
}

struct Section {
    index: usize,
    patterns: Msm,
    /// Planned for the most wide values that a witness has.
    wide: Msm,
}

/// A witness's places in the arena.
struct Place<'a> {
    wide: Set<'a>,
    values: Span<'a>,
    /// Each wide value's position among a query's bases.
    list: Span<'a>,
}

impl<'a> Shared<'a> {
    /// For as many of the first witnesses as fit in the arena, if that is more than one.
    pub fn plan(
        caller: Caller<'a>,
        witnesses: &'a [&'a Witness<Scalar>],
    ) -> Result<Option<Self>, CudaError> {
        for parts in witnesses.len().div_ceil(MOST_WITNESSES)..witnesses.len() {
            let plan = Self::for_all(caller, &witnesses[..witnesses.len().div_ceil(parts)])?;
            if plan.arena_bytes <= caller.available() {
                return Ok(Some(plan));
            }
        }
        Ok(None)
    }

    fn for_all(
        caller: Caller<'a>,
        witnesses: &'a [&'a Witness<Scalar>],
    ) -> Result<Self, CudaError> {
        let (cut, planner) = (&caller.key.cut, &caller.key.gpu.planner);
        let counts = witnesses.iter().map(|witness| witness.wide().count());
        let own = witnesses.iter().zip(counts.clone());
        let own = own.map(|(witness, count)| Parts::of(witness).bytes() + aligned(4 * count));
        let fixed = RESULT_BYTES + SLOTS * cut.slot_bytes + own.sum::<usize>();

        let (mut sections, mut arena_bytes) = (Vec::new(), fixed);
        for index in (1..4).filter(|&index| !cut.pieces[index].is_empty()) {
            let point_bytes = Query::PROVING[index].point_bytes();
            let taken = fixed
                + counts
                    .clone()
                    .map(|count| aligned(count * point_bytes))
                    .sum::<usize>();
            let plan = |size| Msm::plan(planner, size, caller.available().saturating_sub(taken));
            let pieces = cut.pieces[index].iter().map(|piece| piece.points.len());
            let patterns = plan(MsmSize {
                witnesses: witnesses.len() as u32,
                ..cut.size(index, pieces)
            })?;
            let wide = plan(cut.size(index, counts.clone().max().into_iter()))?;
            let scratch = patterns.plan.scratch_bytes.max(wide.plan.scratch_bytes);
            arena_bytes = arena_bytes.max(taken + scratch);
            sections.push(Section {
                index,
                patterns,
                wide,
            });
        }
        Ok(Self {
            caller,
            witnesses,
            sections,
            arena_bytes,
        })
    }

    pub fn run(self) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        let parts: Vec<_> = self
            .witnesses
            .iter()
            .map(|witness| Parts::of(witness).0)
            .collect();
        self.caller
            .run(parts.len(), self.arena_bytes, |session, mut free| {
                let slots = session.slots(&mut free)?;
                let stride = parts[0][0].len();
                let ones = take(&mut free, parts.len() * stride);
                let mut places = Vec::new();
                for (k, [own_ones, words, ranks, values]) in parts.iter().enumerate() {
                    session
                        .copier
                        .upload(ones.elements(k..k + 1, stride), own_ones)?;
                    let sizes = [words.len(), ranks.len(), values.len(), values.len() / 8];
                    let [words, ranks, values, list] = sizes.map(|bytes| take(&mut free, bytes));
                    let wide = Set { words, ranks };
                    places.push(Place { wide, values, list });
                }
                for (i, section) in self.sections.iter().enumerate() {
                    self.multiply(session, section, (ones, &places, i == 0), slots, free)?;
                }
                Ok(())
            })
    }

    /// With `is_first`, the witnesses' other parts are uploaded as they are needed, while earlier
    /// steps run.
    fn multiply<'s>(
        &self,
        session: &mut Session<'s>,
        Section {
            index,
            patterns,
            wide,
        }: &Section,
        (ones, places, is_first): (Span<'s>, &[Place<'s>], bool),
        slots: Span<'s>,
        mut free: Span<'s>,
    ) -> Result<(), DeviceError> {
        let (cut, query) = (&self.caller.key.cut, Query::PROVING[*index]);
        let Some(density) = session.density(*index) else {
            return Ok(());
        };
        let point_bytes = query.point_bytes();
        let mut own = |(witness, place): (&&'a Witness<Scalar>, _)| {
            let gathered = take(&mut free, witness.wide().count() * point_bytes);
            let ranges = cut.scalars(*index, &|column| witness.wide().count_below(column));
            (Parts::of(witness).0, place, gathered, ranges)
        };
        let own: Vec<(_, &Place<'s>, _, _)> =
            self.witnesses.iter().zip(places).map(&mut own).collect();

        for (number, piece) in cut.pieces[*index].iter().enumerate() {
            let bases = session.fetch(*index, number, slots)?;
            let terms = (bases, density, piece.words.clone());
            session.steps.queue(STAGE, |stream| {
                stream.pattern_step(&patterns.size, terms, ones, number > 0, free)
            })?;
            for ([_, words, ranks, _], place, ..) in own.iter().filter(|_| is_first && number == 0)
            {
                session.copier.upload(place.wide.words, words)?;
                session.copier.upload(place.wide.ranks, ranks)?;
            }
            session.steps.queue(STAGE, |stream| {
                own.iter().try_for_each(|(_, place, gathered, ranges)| {
                    if number == 0 {
                        // No piece covers the columns of a stretch that has no bases.
                        stream.fill(*gathered, 0)?;
                        stream.find_wide_bases(place.list, place.wide, density)?;
                    }
                    let out = gathered.elements(ranges[number].clone(), point_bytes);
                    let listed = place.list.elements(ranges[number].clone(), 4);
                    stream.gather_bases(wide.size.curve, out, bases, listed)
                })
            })?;
        }
        let out = session.result(0..own.len(), query, &[0]);
        session
            .steps
            .queue(STAGE, |stream| stream.msm_finish(&patterns.size, out, free))?;

        for (k, &([.., values], place, points, _)) in own.iter().enumerate() {
            if is_first {
                session.copier.upload(place.values, values)?;
            }
            let terms = (
                Scalars::Natural(place.values),
                0..points.bytes() / point_bytes,
            );
            session.steps.add_terms(
                STAGE,
                (wide, free),
                Bases { points, first: 0 },
                terms,
                false,
            )?;
            let out = session.result(k..k + 1, query, &wide.plan.shifts);
            session
                .steps
                .queue(STAGE, |stream| stream.msm_finish(&wide.size, out, free))?;
        }
        Ok(())
    }
}
