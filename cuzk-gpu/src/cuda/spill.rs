//! Copies a vector aside and combines it again, as `plan::spill` describes.

use cuzk_ffi::{CudaError, DeviceSlice, Stream};

use super::context::ProveContext;
use super::queue::Timed;
use crate::plan::{Spill, BYTES_PER_INDEX_BYTE, SCALAR_BYTES, SPILL_UNIT_BYTES};
use crate::DeviceError;

/// Returns how many of the vector's first bytes stayed on the device.
pub(super) fn spill(
    context: &mut ProveContext<'_>,
    plan: &Spill,
    vector: DeviceSlice<'_>,
) -> Result<usize, DeviceError> {
    let on_device = context.locate(plan.on_device)?;
    let kept_bytes = match plan.packing {
        Some([count, index]) => pack(
            context,
            [context.locate(count)?, context.locate(index)?, on_device],
            vector,
        )?,
        None => {
            let kept = vector.get(0..on_device.bytes())?;
            context
                .queue
                .submit(Timed::Ntt, |stream| stream.copy(on_device, kept))?;
            kept.bytes()
        }
    };
    let (_, rest) = vector.split_at(kept_bytes)?;
    let reader = context.bases.reader;
    let on_host = context
        .spill
        .get(reader.gpu.ordinal(), rest.bytes(), &reader.host)?;
    context.queue.stream.download(on_host, rest)?;
    Ok(kept_bytes)
}

/// Packs as many elements as are sure to fit, sees how much room they took, and goes on.
fn pack(
    context: &mut ProveContext<'_>,
    [count, index, values]: [DeviceSlice<'_>; 3],
    vector: DeviceSlice<'_>,
) -> Result<usize, DeviceError> {
    context.queue.stream.fill(count, 0)?;
    let mut packed_bytes = 0;
    let mut room = values.bytes();
    loop {
        let end = vector
            .bytes()
            .min(packed_bytes + room - room % SPILL_UNIT_BYTES);
        if end == packed_bytes {
            return Ok(packed_bytes);
        }
        let (_, own_index) = index.split_at(packed_bytes / BYTES_PER_INDEX_BYTE)?;
        let part = vector.get(packed_bytes..end)?;
        context.queue.submit(Timed::Ntt, |stream| {
            stream.pack(own_index, values, count, part)
        })?;
        let stored = context.queue.stream.download_word(count)? as usize;
        room = values.bytes().saturating_sub(stored * SCALAR_BYTES);
        packed_bytes = end;
    }
}

/// Has `combine` merge each part of the spilled vector into that of `vector`. Packed parts are added.
pub(super) fn restore<'a>(
    context: &mut ProveContext<'a>,
    plan: &Spill,
    vector: DeviceSlice<'a>,
    kept_bytes: usize,
    combine: impl Fn(&Stream, DeviceSlice<'a>, DeviceSlice<'a>) -> Result<(), CudaError>,
) -> Result<(), DeviceError> {
    let on_device = context.locate(plan.on_device)?;
    let staging = context.locate(plan.staging)?;
    let index = plan
        .packing
        .map(|[_, index]| context.locate(index))
        .transpose()?;
    let (kept, mut rest) = vector.split_at(kept_bytes)?;
    context.queue.submit(Timed::Ntt, |stream| match index {
        Some(index) => stream.add_packed(kept, index, on_device),
        None => combine(stream, kept, on_device),
    })?;

    let reader = context.bases.reader;
    let on_host = context
        .spill
        .get(reader.gpu.ordinal(), rest.bytes(), &reader.host)?;
    for part in on_host.chunks(staging.bytes()) {
        context.queue.stream.upload(staging, part)?;
        let (own, later) = rest.split_at(part.len())?;
        rest = later;
        context
            .queue
            .submit(Timed::Ntt, |stream| combine(stream, own, staging))?;
    }
    Ok(())
}
