//! Uploads a witness.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{ColumnSet, CudaError, DeviceSlice, DeviceWitness, Stream};
use cuzk_synth::{RankedSet, Witness};

use super::lane::locate;
use super::plain::bytes_of;
use crate::plan::WitnessRegions;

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
pub(super) fn upload_witness<'a>(
    stream: &Stream,
    memory: DeviceSlice<'a>,
    regions: WitnessRegions,
    witness: &Witness<Scalar>,
) -> Result<DeviceWitness<'a>, CudaError> {
    let uploaded = locate_witness(memory, regions)?;
    stream.upload(uploaded.ones, cast_slice(witness.ones().words()))?;
    upload_set(stream, uploaded.wide, witness.wide())?;
    if regions.values.bytes > 0 {
        stream.upload(uploaded.values, bytes_of(witness.wide_values()))?;
    }
    Ok(uploaded)
}
