//! One proof on a GPU, following its schedule.

use std::collections::VecDeque;

use blstrs::{G1Affine, G2Affine, Scalar};
use bytemuck::cast_slice;
use cuzk_ffi::{Bases, Buffer, CudaError, Event, PackedWitness, Scalars, Set, Span, Stream};
use cuzk_synth::Witness;
use rayon::prelude::*;

use super::gpu::{aligned, take, Workspace, INBOX_BYTES, SMALL_ARENA};
use super::key::CudaKey;
use super::loading::{decode, Store};
use super::msm::{PartialSums, RESULT_BYTES};
use super::plain::bytes_of;
use super::schedule::{Product, Schedule, SLOTS};
use crate::groups::quotient_scales;
use crate::lease::lock;
use crate::{DeviceError, Priority, Query, StageTimes, Sums, Turn};

type Outcome = Result<(Sums, StageTimes), DeviceError>;

/// A witness's ones, its wide columns and their ranks, and its wide values.
struct Parts<'a>([&'a [u8]; 4]);

impl<'a> Parts<'a> {
    fn of(witness: &'a Witness<Scalar>) -> Self {
        Self([
            cast_slice(witness.ones().words()),
            cast_slice(witness.wide().bits().words()),
            cast_slice(witness.wide().ranks()),
            bytes_of(witness.wide_values()),
        ])
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|part| aligned(part.len())).sum()
    }

    fn upload<'b>(
        &self,
        stream: &Stream,
        mut to: Span<'b>,
    ) -> Result<PackedWitness<'b>, CudaError> {
        let spans = self.0.map(|part| take(&mut to, part.len()));
        for (span, part) in spans.into_iter().zip(self.0) {
            stream.upload(span, part)?;
        }
        let [ones, words, ranks, values] = spans;
        let wide = Set { words, ranks };
        Ok(PackedWitness { ones, wide, values })
    }
}

pub(super) fn prove(
    key: &CudaKey,
    witness: &Witness<Scalar>,
    turn: &Turn,
    started: &dyn Fn(),
) -> Outcome {
    let (gpu, parts) = (&key.gpu, Parts::of(witness));
    let express = key.is_small && turn.priority() == Priority::Critical;
    let (lane, available) = match express {
        true => (&gpu.express, SMALL_ARENA),
        false => (&gpu.main, gpu.arena_bytes()),
    };
    let on_lane = |waiting: Option<PackedWitness<'_>>| {
        let in_arena = if waiting.is_some() { 0 } else { parts.bytes() };
        let wide_before = |column| witness.wide().count_below(column);
        let schedule = key
            .cut
            .schedule(&gpu.planner, &wide_before, in_arena, available)?;

        let mut lane = lane.lease(turn)?;
        started();
        let space = lane.workspace::<Scalar>(schedule.arena_bytes)?;
        let (stream, tail) = (
            space.stream,
            space.free.split_at(schedule.arena_bytes - in_arena).1,
        );
        let witness = waiting.map_or_else(|| parts.upload(stream, tail), Ok)?;
        let outcome = Run::new(key, turn, space, witness).follow(&schedule);
        // Even after a failure, queued kernels still read the witness.
        stream.record()?.wait()?;
        drop(lane);
        let (a, b, c, times) = outcome?;
        let (a, b, c) = (a.total(), b.total(), c.total());
        Ok((Sums { a, b, c }, times))
    };

    let inbox = (!express && parts.bytes() <= INBOX_BYTES).then(|| lock(&gpu.inboxes).pop());
    let Some((stream, buffer)) = inbox.flatten() else {
        return on_lane(None);
    };
    let uploaded = parts
        .upload(&stream, buffer.span())
        .map_err(DeviceError::from);
    let outcome = uploaded.and_then(|witness| on_lane(Some(witness)));
    lock(&gpu.inboxes).push((stream, buffer));
    outcome
}

type Stage = fn(&mut StageTimes) -> &mut std::time::Duration;
type Results = (
    PartialSums<G1Affine>,
    PartialSums<G2Affine>,
    PartialSums<G1Affine>,
    StageTimes,
);

struct Run<'a> {
    key: &'a CudaKey,
    turn: &'a Turn,
    space: Workspace<'a>,
    witness: PackedWitness<'a>,
    /// The unused rest of the results' memory.
    results: Span<'a>,
    /// Partial sums that kernels will have written, with their shifts. All are read at the end.
    pending: Vec<(Query, Span<'a>, Vec<u32>)>,
    /// The steps that may still be running, oldest first.
    running: VecDeque<(Stage, Event, Event)>,
    times: StageTimes,
}

impl<'a> Run<'a> {
    fn new(
        key: &'a CudaKey,
        turn: &'a Turn,
        mut space: Workspace<'a>,
        witness: PackedWitness<'a>,
    ) -> Self {
        Self {
            key,
            turn,
            results: take(&mut space.free, RESULT_BYTES),
            space,
            witness,
            pending: Vec::new(),
            running: VecDeque::new(),
            times: StageTimes::default(),
        }
    }

    fn follow(mut self, schedule: &Schedule) -> Result<Results, DeviceError> {
        let Workspace {
            stream,
            mut free,
            roots,
            ..
        } = self.space;
        for pass in &schedule.before_quotient {
            self.multiply(pass, Span::default(), free)?;
        }

        let n = self.key.shape.circuit().domain_size();
        let a = take(&mut free, n * size_of::<Scalar>());
        let scratch = free;
        let [b, spare] = [a.bytes(); 2].map(|bytes| take(&mut free, bytes));
        self.step(
            |t| &mut t.rows,
            |run| run.key.circuit.evaluate(stream, run.witness, [a, b]),
        )?;
        let scales = quotient_scales::<Scalar>(n.ilog2());
        let scales = [bytes_of(&scales[..1]), bytes_of(&scales[1..])];
        self.step(
            |t| &mut t.ntt,
            |_| stream.quotient([a, b, spare], roots, scales),
        )?;
        self.multiply(&schedule.after_quotient, a, scratch)?;

        self.catch_up(0)?;
        let (mut a, mut b, mut c): (PartialSums<_>, PartialSums<_>, PartialSums<_>) =
            Default::default();
        for (query, sums, shifts) in &self.pending {
            match query {
                Query::A => a.download(stream, *sums, shifts)?,
                Query::BG2 => b.download(stream, *sums, shifts)?,
                _ => c.download(stream, *sums, shifts)?,
            }
        }
        Ok((a, b, c, self.times))
    }

    /// Queues kernels between two events.
    fn step(
        &mut self,
        stage: Stage,
        queue: impl FnOnce(&mut Self) -> Result<(), CudaError>,
    ) -> Result<(), CudaError> {
        let start = self.space.stream.record()?;
        queue(self)?;
        self.running
            .push_back((stage, start, self.space.stream.record()?));
        Ok(())
    }

    /// Waits until at most `ahead` steps are unfinished. This is where a cancelled proof stops.
    fn catch_up(&mut self, ahead: usize) -> Result<(), DeviceError> {
        for (stage, start, end) in self
            .running
            .drain(..self.running.len().saturating_sub(ahead))
        {
            end.wait()?;
            *stage(&mut self.times) += end.since(&start)?;
        }
        self.turn.check()
    }

    /// Room for partial sums, which are read at the end.
    fn result(&mut self, query: Query, shifts: Vec<u32>) -> Span<'a> {
        let sums = take(
            &mut self.results,
            shifts.len() * query.point_bytes() * 3 / 2,
        );
        self.pending.push((query, sums, shifts));
        sums
    }

    fn density(&self, section: usize) -> Option<Set<'a>> {
        let [words, ranks] = self.key.densities[section.checked_sub(1)?]
            .each_ref()
            .map(Buffer::span);
        Some(Set { words, ranks })
    }

    /// Works through the pieces of a pass, each product's spread evenly over the whole.
    fn multiply(
        &mut self,
        pass: &[Product],
        quotient: Span<'a>,
        mut free: Span<'a>,
    ) -> Result<(), DeviceError> {
        // The slots may lie where an earlier step's memory does.
        self.catch_up(0)?;
        let (key, stream) = (self.key, self.space.stream);
        let slots: [_; SLOTS] = std::array::from_fn(|_| take(&mut free, key.cut.slot_bytes));
        let shares = take(&mut free, Stream::BIT_SUM_SCRATCH);
        let mut place = |p: &Product| {
            (
                take(&mut free, p.list_bytes),
                take(&mut free, p.plan.scratch_bytes),
            )
        };
        let places: Vec<_> = pass.iter().map(&mut place).collect();

        let pieces = |(i, product): (usize, &Product)| {
            (0..product.scalars.len()).map(move |piece| (i, piece))
        };
        let mut order: Vec<(usize, usize)> = pass.iter().enumerate().flat_map(pieces).collect();
        order.sort_by_key(|&(i, piece)| ((2 * piece + 1) << 16) / pass[i].scalars.len());

        for (&(i, piece), &slot) in order.iter().zip(slots.iter().cycle()) {
            self.catch_up(if key.cut.slot_bytes > 0 { SLOTS - 1 } else { 0 })?;
            let (product, (list, scratch)) = (&pass[i], places[i]);
            let (query, density) = (
                Query::PROVING[product.section],
                self.density(product.section),
            );
            let bases = self.fetch(product.section, piece, slot)?;
            let stage: Stage = match query {
                Query::H => |t| &mut t.msm_h,
                _ => |t| &mut t.msm_witness,
            };
            self.step(stage, |run| {
                let mut scalars =
                    Scalars::BitReversed(quotient, key.shape.circuit().domain_size().ilog2());
                if let Some(density) = density {
                    if piece == 0 {
                        stream.find_wide_bases(list, run.witness.wide, density)?;
                    }
                    scalars = Scalars::Listed(run.witness.values, list);
                    let words = &key.cut.pieces[product.section][piece].words;
                    let part = |span: Span<'a>, size| span.elements(words.clone(), size);
                    let (words, ranks) = (part(density.words, 8), part(density.ranks, 4));
                    let (out, ones) = (run.result(query, vec![0]), part(run.witness.ones, 8));
                    stream.bit_sum(
                        product.size.curve,
                        out,
                        (bases, Set { words, ranks }),
                        ones,
                        shares,
                    )?;
                }
                if product.size.total > 0 {
                    let terms = (scalars, product.scalars[piece].clone());
                    stream.msm_step(&product.size, bases, terms, piece > 0, scratch)?;
                    if piece + 1 == product.scalars.len() {
                        let out = run.result(query, product.plan.shifts.clone());
                        stream.msm_finish(&product.size, out, scratch)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// A piece's bases on the device. While they are brought into `slot`, earlier steps run.
    fn fetch(
        &mut self,
        section: usize,
        piece: usize,
        slot: Span<'a>,
    ) -> Result<Bases<'a>, DeviceError> {
        const POINTS_PER_READ: usize = 1 << 16;
        let (key, copier) = (self.key, self.space.copier);
        let (query, range) = (
            Query::PROVING[section],
            &key.cut.pieces[section][piece].points,
        );
        let (first, mut points) = (
            range.start,
            slot.elements(0..range.len(), query.point_bytes()),
        );
        match (&key.stores[section][piece], &key.staging) {
            (Store::Device(buffer), _) => points = buffer.span(),
            (Store::Pinned(buffer), _) => copier.upload(points, buffer.bytes())?,
            (Store::File, Some(staging)) => {
                let mut staging = lock(staging);
                let bytes = &mut staging.bytes_mut()[..points.bytes()];
                let parts = bytes
                    .par_chunks_mut(POINTS_PER_READ * query.point_bytes())
                    .enumerate();
                let read = |(part, bytes)| {
                    key.source
                        .read(query, first + part * POINTS_PER_READ, bytes)
                };
                self.turn.compute(|| parts.try_for_each(read))?;
                copier.upload(points, bytes)?;
                decode(
                    copier,
                    query,
                    first,
                    points,
                    take(&mut self.results, size_of::<u32>()),
                )?;
            }
            (Store::File, None) => {
                unreachable!("a key that is read from its file has a staging buffer")
            }
        }
        Ok(Bases { points, first })
    }
}
