//! Moves a key's points from their file to the GPU, which decodes and checks them.

use cuzk_ffi::{Buffer, PinnedBuffer, Stream};
use rayon::prelude::*;

use super::curve_of;
use crate::{DeviceError, KeySource, Query};

/// One thread copies from the page cache far more slowly than the bus carries.
const READERS: usize = 8;
const POINTS_PER_READ: usize = 1 << 17;

pub(super) fn load(
    ordinal: u32,
    source: &dyn KeySource,
    query: Query,
    count: usize,
) -> Result<Buffer, DeviceError> {
    let size = query.point_bytes();
    let points = Buffer::new(ordinal, count * size)?;
    let readers = 0..count.div_ceil(POINTS_PER_READ).min(READERS);
    readers.into_par_iter().try_for_each(|reader| {
        let stream = Stream::new(ordinal)?;
        let mut staging = PinnedBuffer::new(ordinal, count.min(POINTS_PER_READ) * size)?;
        let first_bad = Buffer::new(ordinal, size_of::<u32>())?;
        stream.fill(first_bad.span(), 0xff)?;

        for first in (reader * POINTS_PER_READ..count).step_by(READERS * POINTS_PER_READ) {
            let bytes = &mut staging.bytes()[..(count - first).min(POINTS_PER_READ) * size];
            source.read(query, first, bytes)?;
            let part = points
                .span()
                .split_at(first * size)
                .1
                .split_at(bytes.len())
                .0;
            stream.upload(part, bytes)?;
            stream.decode_points(curve_of(query), part, first_bad.span())?;
            let mut verdict = [0; 4];
            stream.download(&mut verdict, first_bad.span())?;
            if verdict != [0xff; 4] {
                let index = first + u32::from_le_bytes(verdict) as usize;
                return Err(DeviceError::BadPoint { query, index });
            }
        }
        Ok(())
    })?;
    Ok(points)
}
