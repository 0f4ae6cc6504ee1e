//! A compute stream with its working memory. One caller at a time leases it.

use std::any::TypeId;
use std::collections::hash_map::{Entry, HashMap};
use std::iter::successors;

use cuzk_ffi::{CudaError, DeviceBuffer, DeviceSlice, Stream};
use ff::PrimeField;

use super::memory::{Arena, SpillBuffer};
use super::plain::{bytes_of, Plain};
use crate::plan::Region;
use crate::root_of_unity;

pub(super) struct Lane {
    /// The stream of all kernels of a proof.
    pub compute: Stream,
    /// Fills slots while `compute` works on earlier steps.
    pub prefetch: Stream,
    /// Uploads witnesses beside both.
    pub uploads: Stream,
    /// Shared by all circuits, so that proving does not allocate.
    pub arena: Arena,
    /// The part of a spilled vector for which the arena has no room.
    pub spill: SpillBuffer,
    /// Where the decoding of a chunk that was read from its file leaves its verdict.
    pub first_bad_point: DeviceBuffer,
    pub roots: RootTables,
}

impl Lane {
    pub fn new(ordinal: u32, compute: Stream) -> Result<Self, CudaError> {
        let mut roots = RootTables {
            ordinal,
            tables: HashMap::new(),
        };
        roots.prepare::<blstrs::Scalar>(&compute)?;
        Ok(Self {
            compute,
            prefetch: Stream::new(ordinal)?,
            uploads: Stream::new(ordinal)?,
            arena: Arena::default(),
            spill: SpillBuffer::default(),
            first_bad_point: DeviceBuffer::new(ordinal, size_of::<u32>())?,
            roots,
        })
    }
}

/// The roots of unity of each field that has been used. BLS12-381's are always there.
pub(super) struct RootTables {
    ordinal: u32,
    tables: HashMap<TypeId, DeviceBuffer>,
}

impl RootTables {
    /// Uploads a field's table, unless it is there.
    pub fn prepare<F: PrimeField + Plain>(&mut self, stream: &Stream) -> Result<(), CudaError> {
        if let Entry::Vacant(entry) = self.tables.entry(TypeId::of::<F>()) {
            entry.insert(upload_new(
                self.ordinal,
                stream,
                bytes_of(&root_table::<F>()),
            )?);
        }
        Ok(())
    }

    /// A table that has been prepared.
    pub fn get<F: PrimeField>(&self) -> DeviceSlice<'_> {
        self.tables
            .get(&TypeId::of::<F>())
            .map(DeviceBuffer::slice)
            .unwrap_or_default()
    }
}

/// The memory that a plan's region means in an arena.
pub(super) fn locate(arena: DeviceSlice<'_>, region: Region) -> Result<DeviceSlice<'_>, CudaError> {
    match region.bytes {
        0 => Ok(DeviceSlice::default()),
        bytes => arena.get(region.offset..region.offset + bytes),
    }
}

/// A new buffer that holds `bytes`.
pub(super) fn upload_new(
    ordinal: u32,
    stream: &Stream,
    bytes: &[u8],
) -> Result<DeviceBuffer, CudaError> {
    let buffer = DeviceBuffer::new(ordinal, bytes.len())?;
    stream.upload(buffer.slice(), bytes)?;
    Ok(buffer)
}

/// The table that `Roots` in `cuda-src/kernels/ntt.cuh` describes.
fn root_table<F: PrimeField>() -> Vec<F> {
    let powers = |(log_order, log_count): (u32, u32)| {
        let root: F = root_of_unity(log_order);
        successors(Some(F::ONE), move |power| Some(*power * root)).take(1 << log_count)
    };
    let of_pass: Vec<F> = powers((9, 9)).collect();
    let of_round = |(is_inverse, multiple, place): (bool, usize, usize)| {
        // No round reads the first place of a row.
        let first = place.max(1).ilog2();
        let power = (multiple * (place % (1 << first))) << (6 - first);
        of_pass[if is_inverse {
            power.wrapping_neg()
        } else {
            power
        } % of_pass.len()]
    };
    let places = (0..2 * 8 * 128).map(|index| (index >= 8 * 128, index / 128 % 8, index % 128));
    let joining = [(19, 19), (32, 13)].into_iter().flat_map(powers);
    places.map(of_round).chain(joining).collect()
}
