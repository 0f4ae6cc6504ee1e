//! Uploads a witness.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{ColumnSet, CudaError, DeviceSlice, DeviceWitness, Stream};
use cuzk_synth::{RankedSet, Witness};

use super::lane::locate;
use super::plain::bytes_of;
use crate::plan::WitnessRegions;
use crate::DeviceError;

/// What the bus carries in a few milliseconds.
const PIECE_BYTES: usize = 32 << 20;

/// The parts of a witness that `regions` describe in `memory`.
pub(super) fn locate_witness(
    memory: DeviceSlice<'_>,
    regions: WitnessRegions,
) -> Result<DeviceWitness<'_>, CudaError> {
    Ok(DeviceWitness {
        ones: locate(memory, regions.ones)?,
        wide: ColumnSet {
            words: locate(memory, regions.wide_words)?,
            ranks: locate(memory, regions.wide_ranks)?,
        },
        values: locate(memory, regions.values)?,
        omitted: 0..0,
    })
}

pub(super) fn upload_set(
    stream: &Stream,
    to: ColumnSet<'_>,
    set: &RankedSet,
) -> Result<(), CudaError> {
    stream.upload(to.words, cast_slice(set.bits().words()))?;
    stream.upload(to.ranks, cast_slice(set.ranks()))
}

/// Uploads a witness and waits. Its wide values stay on the host if `regions` have no room for them.
///
/// Those take gigabytes in a WindowPoSt, and a copy from pageable memory holds up other threads' work
/// on the device. So they go in pieces, and `make_way` is called before each.
pub(super) fn upload_witness<'a>(
    stream: &Stream,
    memory: DeviceSlice<'a>,
    regions: WitnessRegions,
    witness: &Witness<Scalar>,
    make_way: impl Fn() -> Result<(), DeviceError>,
) -> Result<DeviceWitness<'a>, DeviceError> {
    let uploaded = locate_witness(memory, regions)?;
    stream.upload(uploaded.ones, cast_slice(witness.ones().words()))?;
    upload_set(stream, uploaded.wide, witness.wide())?;
    if regions.values.bytes > 0 {
        let mut rest = uploaded.values;
        for piece in bytes_of(witness.wide_values()).chunks(PIECE_BYTES) {
            make_way()?;
            stream.upload(rest, piece)?;
            rest = rest.split_at(piece.len())?.1;
        }
    }
    Ok(uploaded)
}
