//! What belongs to whoever holds a GPU's lease: its compute stream and its working memory.

use std::any::TypeId;
use std::collections::hash_map::{Entry, HashMap};
use std::iter::successors;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cuzk_ffi::{Buffer, CudaError, Span, Stream};
use ff::PrimeField;

use super::plain::{bytes_of, Plain};
use crate::root_of_unity;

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
    lease: Mutex<Lease>,
}

pub(super) struct Lease {
    ordinal: u32,
    stream: Stream,
    /// Shared by all circuits. It only grows, so that proving does not allocate.
    arena: Buffer,
    roots: HashMap<TypeId, Buffer>,
}

/// A lease, made ready for work in one field.
pub(super) struct Workspace<'a> {
    pub stream: &'a Stream,
    pub free: Span<'a>,
    pub roots: Span<'a>,
}

impl Gpu {
    pub fn new(ordinal: u32) -> Result<Self, CudaError> {
        let lease = Mutex::new(Lease {
            ordinal,
            stream: Stream::new(ordinal)?,
            arena: Buffer::new(ordinal, 0)?,
            roots: HashMap::new(),
        });
        Ok(Self { ordinal, lease })
    }

    /// Waits for the device. A holder that panicked leaves nothing that the next one relies on.
    pub fn lease(&self) -> MutexGuard<'_, Lease> {
        self.lease.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn arena_bytes(&self) -> usize {
        self.arena.span().bytes()
    }

    pub fn workspace<F: PrimeField + Plain>(
        &mut self,
        bytes: usize,
    ) -> Result<Workspace<'_>, CudaError> {
        if self.arena_bytes() < bytes {
            // The old arena goes first: both may not fit.
            self.arena = Buffer::new(self.ordinal, 0)?;
            self.arena = Buffer::new(self.ordinal, bytes)?;
        }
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
    [(9, 9), (18, 18), (32, 14)]
        .into_iter()
        .flat_map(powers)
        .collect()
}
