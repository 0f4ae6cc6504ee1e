//! Uploads a witness.

use blstrs::Scalar;
use bytemuck::cast_slice;
use cuzk_ffi::{ColumnSet, CudaError, DeviceSlice, DeviceWitness, Stream};
use cuzk_synth::Witness;

use super::lane::locate;
use super::plain::bytes_of;
use super::staging::{Upload, UploadStaging};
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

/// The uploads of a witness's ones, of the two parts of its set of wide columns, and of its wide values.
pub(super) fn uploads_of<'a>(
    witness: &'a Witness<Scalar>,
    to: &DeviceWitness<'a>,
) -> [Upload<'a>; 4] {
    [
        (to.ones, cast_slice(witness.ones().words())),
        (to.wide.words, cast_slice(witness.wide().bits().words())),
        (to.wide.ranks, cast_slice(witness.wide().ranks())),
        (to.values, bytes_of(witness.wide_values())),
    ]
}

/// Uploads a witness and waits. Its wide values stay on the host if `regions` have no room for them.
/// Those take gigabytes in a WindowPoSt, so `make_way` is called before each piece of them.
pub(super) fn upload_witness(
    staging: &UploadStaging,
    stream: &Stream,
    memory: DeviceSlice<'_>,
    regions: WitnessRegions,
    witness: &Witness<Scalar>,
    make_way: impl Fn() -> Result<(), DeviceError> + Sync,
) -> Result<(), DeviceError> {
    let uploads = uploads_of(witness, &locate_witness(memory, regions)?);
    let wanted = &uploads[..uploads.len() - usize::from(regions.values.bytes == 0)];
    staging.upload_all(stream, wanted, &make_way)
}
