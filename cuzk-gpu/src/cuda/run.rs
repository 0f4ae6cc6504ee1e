//! One witness on a GPU, following its schedule.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{CudaError, PackedWitness, Scalars, Set, Span, Stream};
use cuzk_synth::Witness;

use super::gpu::{aligned, take, INBOX_BYTES};
use super::plain::bytes_of;
use super::schedule::{Product, Schedule};
use super::session::{Caller, Session};
use super::steps::Stage;
use crate::groups::quotient_scales;
use crate::lease::lock;
use crate::{DeviceError, ProofPart, Query, QuerySums, StageTimes};

/// A witness's ones, its wide columns and their ranks, and its wide values.
pub(super) struct Parts<'a>(pub [&'a [u8]; 4]);

impl<'a> Parts<'a> {
    pub fn of(witness: &'a Witness<Scalar>) -> Self {
        Self([
            cast_slice(witness.ones().words()),
            cast_slice(witness.wide().bits().words()),
            cast_slice(witness.wide().ranks()),
            bytes_of(witness.wide_values()),
        ])
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|part| aligned(part.len())).sum()
    }

    /// Where parts of these lengths lie in `memory`.
    pub fn place(lengths: [usize; 4], mut memory: Span<'_>) -> PackedWitness<'_> {
        let [ones, words, ranks, values] = lengths.map(|bytes| take(&mut memory, bytes));
        let wide = Set { words, ranks };
        PackedWitness { ones, wide, values }
    }

    pub fn upload<'b>(
        &self,
        stream: &Stream,
        to: Span<'b>,
    ) -> Result<PackedWitness<'b>, CudaError> {
        let witness @ PackedWitness { ones, wide, values } =
            Self::place(self.0.map(<[u8]>::len), to);
        for (span, part) in [ones, wide.words, wide.ranks, values]
            .into_iter()
            .zip(self.0)
        {
            stream.upload(span, part)?;
        }
        Ok(witness)
    }
}

pub(super) fn prove(
    caller: Caller<'_>,
    witness: &Witness<Scalar>,
    part: ProofPart,
) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
    let (key, parts) = (caller.key, Parts::of(witness));
    let on_lane = |waiting: Option<PackedWitness<'_>>| {
        let in_arena = if waiting.is_some() { 0 } else { parts.bytes() };
        let wide_before = |column| witness.wide().count_below(column);
        let room = (in_arena, caller.available());
        let schedule = key
            .cut
            .schedule(&key.gpu.planner, part, &wide_before, room)?;
        caller.run(1, schedule.arena_bytes, |session, free| {
            let tail = free.split_at(free.bytes() - in_arena).1;
            let witness = waiting.map_or_else(|| parts.upload(session.steps.stream, tail), Ok)?;
            follow(session, &schedule, witness, free)
        })
    };

    let inboxes = &key.gpu.inboxes;
    let fits = !caller.is_express() && parts.bytes() <= INBOX_BYTES;
    let Some((stream, buffer)) = fits.then(|| lock(inboxes).pop()).flatten() else {
        return on_lane(None);
    };
    let uploaded = parts
        .upload(&stream, buffer.span())
        .map_err(DeviceError::from);
    let outcome = uploaded.and_then(|witness| on_lane(Some(witness)));
    lock(inboxes).push((stream, buffer));
    outcome
}

fn follow<'a>(
    session: &mut Session<'a>,
    schedule: &Schedule,
    witness: PackedWitness<'_>,
    mut free: Span<'a>,
) -> Result<(), DeviceError> {
    for product in &schedule.with_witness {
        multiply(session, product, witness, Span::default(), free)?;
    }
    let Some(product) = &schedule.with_quotient else {
        return Ok(());
    };

    let (key, roots) = (session.key, session.roots);
    let n = key.shape.circuit().domain_size();
    let a = take(&mut free, n * size_of::<Scalar>());
    let scratch = free;
    let [b, spare] = [a.bytes(); 2].map(|bytes| take(&mut free, bytes));
    let scales = quotient_scales::<Scalar>(n.ilog2());
    let scales = [bytes_of(&scales[..1]), bytes_of(&scales[1..])];
    let steps = &mut session.steps;
    steps.queue(
        |t| &mut t.rows,
        |stream| key.circuit.evaluate(stream, witness, [a, b]),
    )?;
    steps.queue(
        |t| &mut t.ntt,
        |stream| stream.quotient([a, b, spare], roots, scales),
    )?;
    multiply(session, product, witness, a, scratch)
}

/// Works through the pieces of one query.
fn multiply<'a>(
    session: &mut Session<'a>,
    product: &Product,
    witness: PackedWitness<'_>,
    quotient: Span<'_>,
    mut free: Span<'a>,
) -> Result<(), DeviceError> {
    let Product { section, msm, .. } = product;
    let (key, query) = (session.key, Query::PROVING[*section]);
    let slots = session.slots(&mut free)?;
    let [shares, list] =
        [Stream::BIT_SUM_SCRATCH, product.list_bytes].map(|bytes| take(&mut free, bytes));
    let density = session.density(*section);
    let (stage, scalars): (Stage, _) = match density {
        Some(_) => (
            |t| &mut t.msm_witness,
            Scalars::Listed(witness.values, list),
        ),
        None => {
            let log_n = key.shape.circuit().domain_size().ilog2();
            (|t| &mut t.msm_h, Scalars::BitReversed(quotient, log_n))
        }
    };

    for (piece, range) in product.scalars.iter().enumerate() {
        let bases = session.fetch(*section, piece, slots)?;
        if let Some(density) = density {
            let words = &key.cut.pieces[*section][piece].words;
            let own = Set {
                words: density.words.elements(words.clone(), 8),
                ranks: density.ranks.elements(words.clone(), 4),
            };
            let (out, ones) = (
                session.result(0..1, query, &[0]),
                witness.ones.elements(words.clone(), 8),
            );
            session.steps.queue(stage, |stream| {
                if piece == 0 {
                    stream.find_wide_bases(list, witness.wide, density)?;
                }
                stream.bit_sum(msm.size.curve, out, (bases, own), ones, shares)
            })?;
        }
        if msm.size.total > 0 {
            let terms = (scalars, range.clone());
            session
                .steps
                .add_terms(stage, (msm, free), bases, terms, piece > 0)?;
        }
    }
    if msm.size.total > 0 {
        let out = session.result(0..1, query, &msm.plan.shifts);
        session
            .steps
            .queue(stage, |stream| stream.msm_finish(&msm.size, out, free))?;
    }
    Ok(())
}
