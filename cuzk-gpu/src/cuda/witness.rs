//! Uploads a witness.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{ColumnSet, CudaError, DeviceSlice, DeviceWitness, Stream};
use cuzk_synth::{RankedSet, Witness};

use super::lane::locate;
use super::plain::bytes_of;
use super::staging::UploadStaging;
use crate::plan::WitnessRegions;
use crate::DeviceError;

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
    staging: &UploadStaging,
    stream: &Stream,
    to: ColumnSet<'_>,
    set: &RankedSet,
) -> Result<(), DeviceError> {
    staging.upload(stream, to.words, cast_slice(set.bits().words()))?;
    staging.upload(stream, to.ranks, cast_slice(set.ranks()))
}

/// Uploads a witness and waits. Its wide values stay on the host if `regions` have no room for them.
/// Those take gigabytes in a WindowPoSt, so `make_way` is called before each piece of them.
pub(super) fn upload_witness<'a>(
    staging: &UploadStaging,
    stream: &Stream,
    memory: DeviceSlice<'a>,
    regions: WitnessRegions,
    witness: &Witness<Scalar>,
    make_way: impl Fn() -> Result<(), DeviceError> + Sync,
) -> Result<DeviceWitness<'a>, DeviceError> {
    let uploaded = locate_witness(memory, regions)?;
    staging.upload(stream, uploaded.ones, cast_slice(witness.ones().words()))?;
    upload_set(staging, stream, uploaded.wide, witness.wide())?;
    if regions.values.bytes > 0 {
        let values = bytes_of(witness.wide_values());
        staging.upload_making_way(stream, uploaded.values, values, &make_way)?;
    }
    Ok(uploaded)
}
