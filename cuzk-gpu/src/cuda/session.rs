//! What any work with a key does while it holds a lane: it fetches pieces and collects results.

use std::sync::Mutex;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_ffi::{Bases, Buffer, PinnedBuffer, Set, Span, Stream};
use rayon::prelude::*;

use super::gpu::{take, Workspace, SMALL_ARENA};
use super::key::CudaKey;
use super::loading::{decode, Store};
use super::msm::{PartialSums, RESULT_BYTES};
use super::schedule::SLOTS;
use super::steps::Steps;
use crate::lease::lock;
use crate::{DeviceError, JobToken, Priority, Query, QuerySums, StageTimes};

/// Work that is about to ask for a lane.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub key: &'a CudaKey,
    pub token: &'a JobToken,
    pub started: &'a dyn Fn(),
}

type Partial = (
    PartialSums<G1Affine>,
    PartialSums<G2Affine>,
    PartialSums<G1Affine>,
);

impl Caller<'_> {
    pub fn is_express(self) -> bool {
        self.key.is_small && self.token.priority() == Priority::Critical
    }

    /// The size of its lane's arena.
    pub fn available(self) -> usize {
        match self.is_express() {
            true => SMALL_ARENA,
            false => self.key.gpu.arena_bytes(),
        }
    }

    /// Leases the lane for `work`, which gets the arena after the results and leaves partial sums
    /// for this many witnesses.
    pub fn run(
        self,
        witnesses: usize,
        arena_bytes: usize,
        work: impl for<'s> FnOnce(&mut Session<'s>, Span<'s>) -> Result<(), DeviceError>,
    ) -> Result<(Vec<QuerySums>, StageTimes), DeviceError> {
        let gpu = &self.key.gpu;
        let (lane, express) = match self.is_express() {
            true => (&gpu.express, None),
            false => (&gpu.main, Some(&gpu.express)),
        };
        let mut lane = lane.lease(self.token)?;
        (self.started)();
        let Workspace {
            stream,
            copier,
            free,
            roots,
        } = lane.workspace::<Scalar>(arena_bytes)?;
        let mut free = free.split_at(arena_bytes).0;
        let mut session = Session {
            key: self.key,
            token: self.token,
            steps: Steps::new(stream, self.token, express),
            copier,
            roots,
            results: take(&mut free, RESULT_BYTES),
            pending: Vec::new(),
            fetched: 0,
        };
        let outcome = work(&mut session, free).and_then(|()| session.collect(witnesses));
        // Even after a failure, queued kernels still use the arena and the caller's inbox.
        stream.record()?.wait()?;
        drop(session);
        drop(lane);

        let (partial, times) = outcome?;
        let total = |(a, b, c): Partial| QuerySums {
            a: a.total(),
            b: b.total(),
            c: c.total(),
        };
        Ok((partial.into_iter().map(total).collect(), times))
    }
}

pub(super) struct Session<'a> {
    pub key: &'a CudaKey,
    token: &'a JobToken,
    pub steps: Steps<'a>,
    pub copier: &'a Stream,
    pub roots: Span<'a>,
    /// The unused rest of the results' memory.
    results: Span<'a>,
    /// Partial sums that kernels will have written: whose they are, and their shifts. All are read
    /// at the end.
    pending: Vec<(usize, Query, Span<'a>, Vec<u32>)>,
    fetched: usize,
}

impl<'a> Session<'a> {
    /// Room for each of these witnesses' partial sums, one after another.
    pub fn result(
        &mut self,
        witnesses: std::ops::Range<usize>,
        query: Query,
        shifts: &[u32],
    ) -> Span<'a> {
        let bytes = shifts.len() * query.point_bytes() * 3 / 2;
        let all = take(&mut self.results, witnesses.len() * bytes);
        for (i, witness) in witnesses.enumerate() {
            let own = all.elements(i..i + 1, bytes);
            self.pending.push((witness, query, own, shifts.into()));
        }
        all
    }

    fn collect(&mut self, witnesses: usize) -> Result<(Vec<Partial>, StageTimes), DeviceError> {
        let (times, stream) = (self.steps.finish()?, self.steps.stream);
        let mut partial: Vec<Partial> = (0..witnesses).map(|_| Partial::default()).collect();
        for (witness, query, sums, shifts) in &self.pending {
            let (a, b, c) = &mut partial[*witness];
            match query {
                Query::A => a.download(stream, *sums, shifts)?,
                Query::BG2 => b.download(stream, *sums, shifts)?,
                _ => c.download(stream, *sums, shifts)?,
            }
        }
        Ok((partial, times))
    }

    /// The columns that a section has bases for; none for H.
    pub fn density(&self, section: usize) -> Option<Set<'a>> {
        let buffers = &self.key.densities[section.checked_sub(1)?];
        let [words, ranks] = buffers.each_ref().map(Buffer::span);
        Some(Set { words, ranks })
    }

    /// Takes the memory that streamed pieces pass through.
    pub fn slots(&mut self, free: &mut Span<'a>) -> Result<Span<'a>, DeviceError> {
        if self.key.cut.slot_bytes > 0 {
            // They may lie where an earlier step's memory does, and are written from another stream.
            self.steps.catch_up(0)?;
        }
        Ok(take(free, SLOTS * self.key.cut.slot_bytes))
    }

    /// A piece's bases on the device. While they are brought into a slot, earlier steps run. Each
    /// piece must be used in a step before the next is fetched.
    pub fn fetch(
        &mut self,
        section: usize,
        piece: usize,
        slots: Span<'a>,
    ) -> Result<Bases<'a>, DeviceError> {
        let (key, query) = (self.key, Query::PROVING[section]);
        let range = &key.cut.pieces[section][piece].points;
        let (first, slot) = (range.start, self.fetched % SLOTS);
        self.fetched += 1;
        let slot = slots.elements(slot..slot + 1, key.cut.slot_bytes);
        let mut points = slot.elements(0..range.len(), query.point_bytes());
        match (&key.stores[section][piece], &key.staging) {
            (Store::Device(buffer), _) => points = buffer.span(),
            (Store::Pinned(buffer), _) => self.copier.upload(points, buffer.bytes())?,
            (Store::File, Some(staging)) => self.read(query, first, points, staging)?,
            (Store::File, None) => {
                unreachable!("a key that is read from its file has a staging buffer")
            }
        }
        Ok(Bases { points, first })
    }

    fn read(
        &mut self,
        query: Query,
        first: usize,
        points: Span<'a>,
        staging: &Mutex<PinnedBuffer>,
    ) -> Result<(), DeviceError> {
        const POINTS_PER_READ: usize = 1 << 16;
        let (mut staging, source) = (lock(staging), &self.key.source);
        let bytes = &mut staging.bytes_mut()[..points.bytes()];
        let parts = bytes
            .par_chunks_mut(POINTS_PER_READ * query.point_bytes())
            .enumerate();
        let read = |(part, bytes)| source.read(query, first + part * POINTS_PER_READ, bytes);
        self.token.compute(|| parts.try_for_each(read))?;
        self.copier.upload(points, bytes)?;
        let verdict = take(&mut self.results, size_of::<u32>());
        decode(self.copier, query, first, points, verdict)
    }
}
