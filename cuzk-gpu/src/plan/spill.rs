//! Where an intermediate vector waits while the arena's only whole one is used for something else.
//!
//! Its first elements stay on the device, and the rest goes to pinned memory. With a derived key, the
//! vector is zero wherever a row of B equals its reference. It is then *packed*: only the other
//! elements take room, and how far that room reaches is found out as it fills.

use super::arena::{ArenaLayout, Phase, Region};
use super::dimensions::KeyDimensions;
use super::SCALAR_BYTES;
use crate::KeyForm;

/// The parts of a spilled vector start at multiples of this size, as a kernel demands.
pub(crate) const SPILL_UNIT_BYTES: usize = 512 * SCALAR_BYTES;
/// The index of a packed vector takes one byte for this many of the vector's.
pub(crate) const BYTES_PER_INDEX_BYTE: usize = 32 * SCALAR_BYTES / 8;
/// A vector comes back from pinned memory in at most this many copies.
const MOST_COPIES: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spill {
    /// The elements that stay on the device.
    pub on_device: Region,
    /// If they are packed, their number and their index.
    pub packing: Option<[Region; 2]>,
    /// The size of the rest. For a packed vector it is an expectation.
    pub host_bytes: usize,
    /// What the rest passes through on its way back.
    pub staging: Region,
}

impl Spill {
    /// Takes all the room that the phase has left.
    pub(super) fn new(key: &KeyDimensions, layout: &mut ArenaLayout) -> Self {
        let vector_bytes = key.vector_bytes();
        let mut place = |name, bytes| layout.place(name, bytes, Phase::Quotient..=Phase::Quotient);
        let staging_bytes = (vector_bytes / MOST_COPIES).max(SPILL_UNIT_BYTES);
        let staging = place("spill staging", staging_bytes.min(vector_bytes));
        let packing = (key.form == KeyForm::Derived).then(|| {
            let index_bytes = vector_bytes
                .div_ceil(BYTES_PER_INDEX_BYTE)
                .next_multiple_of(8);
            [
                place("spill count", size_of::<u32>()),
                place("spill index", index_bytes),
            ]
        });

        let room = layout.room(Phase::Quotient..=Phase::Quotient);
        let kept_bytes = (room - room % SPILL_UNIT_BYTES).min(vector_bytes);
        // Where the variables are bits, about half of the rows equal the reference.
        let reach = match packing.is_some() && key.has_sparse_witnesses() {
            true => 2 * kept_bytes,
            false => kept_bytes,
        };
        Self {
            on_device: layout.place(
                "spilled vector",
                kept_bytes,
                Phase::Quotient..=Phase::Quotient,
            ),
            packing,
            host_bytes: vector_bytes.saturating_sub(reach),
            staging,
        }
    }
}
