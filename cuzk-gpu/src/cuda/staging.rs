//! Uploads witnesses, which lie in pageable memory, through pinned buffers on several threads.
//!
//! The driver stages such a copy on one thread, at a fraction of the bus's speed, and holds up other
//! threads' work on the device meanwhile. A WindowPoSt's values take gigabytes.

use cuzk_ffi::{DeviceSlice, Stream};
use parking_lot::Mutex;

use super::memory::HostBuffer;
use crate::DeviceError;

const PIECE_BYTES: usize = 4 << 20;
/// Less than this is not worth starting threads for.
const LEAST_STAGED_BYTES: usize = 3 * PIECE_BYTES;
const MOST_THREADS: usize = 8;

/// The buffers of one GPU. They are pinned when they are first needed, and then kept.
pub(super) struct UploadStaging {
    ordinal: u32,
    idle_buffers: Mutex<Vec<HostBuffer>>,
}

impl UploadStaging {
    pub fn new(ordinal: u32) -> Self {
        Self {
            ordinal,
            idle_buffers: Mutex::default(),
        }
    }

    /// Does what [`Stream::upload`] does.
    pub fn upload(
        &self,
        stream: &Stream,
        to: DeviceSlice<'_>,
        from: &[u8],
    ) -> Result<(), DeviceError> {
        self.upload_making_way(stream, to, from, &|| Ok(()))
    }

    /// The same, but `make_way` is called before each piece, and may pause the upload or end it.
    pub fn upload_making_way(
        &self,
        stream: &Stream,
        to: DeviceSlice<'_>,
        from: &[u8],
        make_way: &(dyn Fn() -> Result<(), DeviceError> + Sync),
    ) -> Result<(), DeviceError> {
        if from.len() < LEAST_STAGED_BYTES {
            make_way()?;
            return Ok(stream.upload(to, from)?);
        }
        let pieces = Mutex::new(from.chunks(PIECE_BYTES).enumerate());
        let next_piece = || pieces.lock().next();
        let upload_pieces = |buffer: &mut [u8]| {
            while let Some((index, piece)) = next_piece() {
                make_way()?;
                let staged = &mut buffer[..piece.len()];
                staged.copy_from_slice(piece);
                stream.upload(to.split_at(index * PIECE_BYTES)?.1, staged)?;
            }
            Ok(())
        };
        let work = || self.with_buffer(upload_pieces);
        let threads = (from.len() / PIECE_BYTES)
            .min(MOST_THREADS)
            .min(rayon::current_num_threads());
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let own_outcome = work();
            helpers.into_iter().fold(own_outcome, |outcome, helper| {
                let joined = helper.join();
                outcome.and(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            })
        })
    }

    fn with_buffer(
        &self,
        work: impl FnOnce(&mut [u8]) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let idle = self.idle_buffers.lock().pop();
        let mut buffer = idle.map_or_else(|| HostBuffer::new(self.ordinal, PIECE_BYTES), Ok)?;
        let outcome = work(buffer.bytes_mut());
        self.idle_buffers.lock().push(buffer);
        outcome
    }
}
