//! What all keys on one GPU share: its memory budget, its lanes and their working memory.

use std::any::TypeId;
use std::collections::hash_map::{Entry, HashMap};
use std::iter::successors;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use cuzk_ffi::{Buffer, CudaError, Span, Stream};
use ff::PrimeField;

use super::plain::{bytes_of, Plain};
use crate::budget::Reservation;
use crate::lease::Leased;
use crate::{root_of_unity, Budget, DeviceError, JobToken, Priority};

/// The CUDA context, the kernels' stacks, the tables of roots, and the buffers of a key's loading.
const OVERHEAD: usize = 1280 << 20;
/// The express lane's arena, and the main lane's first. A WinningPoSt fits.
pub(super) const SMALL_ARENA: usize = 512 << 20;
/// Left free by all but critical jobs' keys. A WinningPoSt key fits.
const CRITICAL_RESERVE: usize = 256 << 20;
/// A PoRep or SnapDeals witness fits.
pub(super) const INBOX_BYTES: usize = 128 << 20;
const INBOXES: usize = 2;

/// Kernels read 16 bytes at a time, and CUB wants more.
const ALIGNMENT: usize = 256;

pub(super) fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGNMENT)
}

/// Cuts `bytes` off the front of `free`, which stays aligned.
pub(super) fn take<'a>(free: &mut Span<'a>, bytes: usize) -> Span<'a> {
    let (front, rest) = free.split_at(aligned(bytes));
    *free = rest;
    front.split_at(bytes).0
}

pub(super) struct Gpu {
    pub ordinal: u32,
    pub budget: Budget,
    pub main: Leased<Lane>,
    /// For critical proofs. Its kernels overtake the main lane's as blocks of those end.
    pub express: Leased<Lane>,
    /// For questions about sizes and for small copies; no kernel runs on it.
    pub planner: Stream,
    /// Idle places for a witness that is uploaded while another caller has the lane.
    pub inboxes: Mutex<Vec<(Stream, Buffer)>>,
    main_arena_bytes: Arc<AtomicUsize>,
    _fixed_memory: Reservation,
}

/// A compute stream and its working memory.
pub(super) struct Lane {
    ordinal: u32,
    stream: Stream,
    /// Brings in a key's streamed pieces while `stream` works on earlier ones.
    copier: Stream,
    /// Shared by all circuits. It only grows, so that proving does not allocate.
    arena: Buffer,
    arena_bytes: Arc<AtomicUsize>,
    budget: Budget,
    memory: Reservation,
    roots: HashMap<TypeId, Buffer>,
}

/// A lane, made ready for work in one field.
pub(super) struct Workspace<'a> {
    pub stream: &'a Stream,
    pub copier: &'a Stream,
    pub free: Span<'a>,
    pub roots: Span<'a>,
}

impl Gpu {
    pub fn new(ordinal: u32, memory: usize) -> Result<Self, DeviceError> {
        let budget = Budget::new("device memory", memory);
        let mut fixed = budget.take(OVERHEAD + 2 * SMALL_ARENA + INBOXES * INBOX_BYTES, 0)?;
        let mut lane = |stream: Stream| {
            let mut lane = Lane {
                ordinal,
                stream,
                copier: Stream::new(ordinal)?,
                arena: Buffer::new(ordinal, SMALL_ARENA)?,
                arena_bytes: Arc::new(SMALL_ARENA.into()),
                budget: budget.clone(),
                memory: budget.take(0, 0)?,
                roots: HashMap::new(),
            };
            fixed.give(SMALL_ARENA, &mut lane.memory);
            lane.workspace::<blstrs::Scalar>(0)?;
            Ok::<_, DeviceError>(lane)
        };
        let (main, express) = (
            lane(Stream::new(ordinal)?)?,
            lane(Stream::urgent(ordinal)?)?,
        );
        let inbox = |_| Ok((Stream::new(ordinal)?, Buffer::new(ordinal, INBOX_BYTES)?));
        Ok(Self {
            ordinal,
            main_arena_bytes: main.arena_bytes.clone(),
            main: Leased::new(main),
            express: Leased::new(express),
            planner: Stream::new(ordinal)?,
            inboxes: Mutex::new((0..INBOXES).map(inbox).collect::<Result<_, CudaError>>()?),
            _fixed_memory: fixed,
            budget,
        })
    }

    /// The size of the main lane's arena, without waiting for the lane.
    pub fn arena_bytes(&self) -> usize {
        self.main_arena_bytes.load(Ordering::Relaxed)
    }

    /// What this job's key must leave free.
    pub fn reserve_for_others(token: &JobToken) -> usize {
        match token.priority() {
            Priority::Critical => 0,
            _ => CRITICAL_RESERVE,
        }
    }

    /// Takes `bytes` for a key and grows the main arena to `arena`, or does neither.
    pub fn take(
        &self,
        bytes: usize,
        arena: usize,
        token: &JobToken,
    ) -> Result<Reservation, DeviceError> {
        let growth = arena.saturating_sub(self.arena_bytes());
        let mut share = self
            .budget
            .take(bytes + growth, Self::reserve_for_others(token))?;
        if growth > 0 {
            self.main.lease(token)?.grow(arena, &mut share)?;
        }
        Ok(share)
    }
}

impl Lane {
    fn grow(&mut self, bytes: usize, payment: &mut Reservation) -> Result<(), CudaError> {
        payment.give(bytes.saturating_sub(self.memory.bytes()), &mut self.memory);
        if self.arena.span().bytes() < bytes {
            // The old arena goes first: both may not fit.
            self.arena = Buffer::new(self.ordinal, 0)?;
            self.arena = Buffer::new(self.ordinal, self.memory.bytes())?;
            self.arena_bytes
                .store(self.memory.bytes(), Ordering::Relaxed);
        }
        Ok(())
    }

    pub fn workspace<F: PrimeField + Plain>(
        &mut self,
        bytes: usize,
    ) -> Result<Workspace<'_>, DeviceError> {
        let mut payment = self
            .budget
            .take(bytes.saturating_sub(self.memory.bytes()), 0)?;
        self.grow(bytes, &mut payment)?;
        let roots = match self.roots.entry(TypeId::of::<F>()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(copy_in(
                self.ordinal,
                &self.stream,
                bytes_of(&root_table::<F>()),
            )?),
        };
        Ok(Workspace {
            stream: &self.stream,
            copier: &self.copier,
            free: self.arena.span(),
            roots: roots.span(),
        })
    }
}

/// A new buffer that holds `bytes`.
pub(super) fn copy_in(ordinal: u32, stream: &Stream, bytes: &[u8]) -> Result<Buffer, CudaError> {
    let buffer = Buffer::new(ordinal, bytes.len())?;
    stream.upload(buffer.span(), bytes)?;
    Ok(buffer)
}

/// The table that `Roots` in `cuda-src/kernels/ntt.cuh` describes.
fn root_table<F: PrimeField>() -> Vec<F> {
    let powers = |(log_order, log_count): (u32, u32)| {
        let root: F = root_of_unity(log_order);
        successors(Some(F::ONE), move |power| Some(*power * root)).take(1 << log_count)
    };
    [(9, 9), (19, 19), (32, 13)]
        .into_iter()
        .flat_map(powers)
        .collect()
}
