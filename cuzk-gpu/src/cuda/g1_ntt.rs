//! NTTs over G1 on a GPU, in tiles that fit the arena that the main lane always has.

use blstrs::{G1Affine, Scalar};

use super::gpu::Gpu;
use super::plain::{bytes_of, bytes_of_mut};
use crate::plan::aligned;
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
        let arena_bytes = 3 * aligned(points.len())
            + aligned(twiddles.len())
            + aligned(factors.map_or(0, <[u8]>::len));
        self.on_main_lane(arena_bytes, token, |lane| {
            let stream = &lane.compute;
            let mut free = lane.arena.slice();
            let mut upload = |bytes: &[u8]| {
                let slice = free.get(0..bytes.len())?;
                free = free.split_at(aligned(bytes.len()))?.1;
                stream.upload(slice, bytes).map(|()| slice)
            };
            let on_device = upload(points)?;
            let twiddles = upload(twiddles)?;
            let factors = factors.map(upload).transpose()?;
            stream.g1_ntt(on_device, factors, twiddles, free)?;
            // A download would keep a core busy while the kernels run.
            stream.record()?.wait()?;
            Ok(stream.download(points, on_device)?)
        })
    }
}
