//! NTTs over G1 on a GPU, in tiles that fit the arena that the main lane always has.

use blstrs::{G1Affine, Scalar};
use cuzk_ffi::{CudaError, DeviceSlice, Stream};

use super::gpu::Gpu;
use super::plain::{bytes_of, bytes_of_mut};
use crate::plan::{aligned, FixedMemory};
use crate::{DeviceError, G1Ntt, G1Tile, JobToken};

/// A point, its factor, and the point again with two denominators.
const BYTES_PER_POINT: usize = 3 * size_of::<G1Affine>() + size_of::<Scalar>();
/// Enough for the twiddles of the longest line, of 2^16 points, and for alignment.
const OTHER_BYTES: usize = 4 << 20;

impl G1Ntt for Gpu {
    fn tile_points(&self) -> usize {
        let bytes = self.fixed.small_arena_bytes.saturating_sub(OTHER_BYTES);
        1 << (bytes / BYTES_PER_POINT).max(1).ilog2()
    }

    fn transform(&self, tile: G1Tile<'_>, token: &JobToken) -> Result<(), DeviceError> {
        if tile.points.is_empty() {
            return token.check();
        }
        let twiddles = tile.twiddles();
        let twiddles = bytes_of(&twiddles);
        let factors = tile.factors.map(bytes_of);
        let points = bytes_of_mut(tile.points);
        let point_bytes = points.len();
        let tile_bytes = aligned(point_bytes) + aligned(factors.map_or(0, <[u8]>::len));
        let working_bytes = aligned(twiddles.len()) + 2 * aligned(point_bytes);

        // Through an upload buffer, this tile crosses the bus while another has the lane.
        let fits = tile_bytes <= FixedMemory::UPLOAD_BUFFER_BYTES;
        let buffer = self.take_upload_buffer(fits);
        if let Some((stream, memory)) = buffer.as_ref() {
            let on_device = upload_tile(stream, &mut memory.slice(), points, factors)?;
            self.on_main_lane(working_bytes, token, |lane| {
                self.express.wait_until_free(token)?;
                Ok(run_kernels(
                    &lane.compute,
                    on_device,
                    twiddles,
                    lane.arena.slice(),
                )?)
            })?;
            return Ok(stream.download(points, on_device.0)?);
        }
        self.on_main_lane(tile_bytes + working_bytes, token, |lane| {
            self.express.wait_until_free(token)?;
            let mut free = lane.arena.slice();
            let on_device = upload_tile(&lane.compute, &mut free, points, factors)?;
            run_kernels(&lane.compute, on_device, twiddles, free)?;
            Ok(lane.compute.download(points, on_device.0)?)
        })
    }
}

/// A tile's points and its factors.
type DeviceTile<'a> = (DeviceSlice<'a>, Option<DeviceSlice<'a>>);

fn upload_tile<'a>(
    stream: &Stream,
    free: &mut DeviceSlice<'a>,
    points: &[u8],
    factors: Option<&[u8]>,
) -> Result<DeviceTile<'a>, CudaError> {
    let points = upload_into(stream, free, points)?;
    let factors = factors.map(|factors| upload_into(stream, free, factors));
    Ok((points, factors.transpose()?))
}

/// Uploads to the start of `free`, which then starts after that.
fn upload_into<'a>(
    stream: &Stream,
    free: &mut DeviceSlice<'a>,
    bytes: &[u8],
) -> Result<DeviceSlice<'a>, CudaError> {
    let slice = free.get(0..bytes.len())?;
    *free = free.split_at(aligned(bytes.len()))?.1;
    stream.upload(slice, bytes).map(|()| slice)
}

/// Runs the kernels and waits for them, since a download would keep a core busy meanwhile.
fn run_kernels(
    stream: &Stream,
    (points, factors): DeviceTile<'_>,
    twiddles: &[u8],
    mut memory: DeviceSlice<'_>,
) -> Result<(), CudaError> {
    let twiddles = upload_into(stream, &mut memory, twiddles)?;
    stream.g1_ntt(points, factors, twiddles, memory)?;
    stream.record()?.wait()
}
