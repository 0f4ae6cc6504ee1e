//! Uploads witnesses and chunks of key files through pinned buffers, on several threads.
//!
//! The driver stages a copy from pageable memory on one thread, at a fraction of the bus's speed, and
//! holds up other threads' work on the device meanwhile. A WindowPoSt's values take gigabytes.

use cuzk_ffi::{DeviceSlice, Stream};
use parking_lot::Mutex;

use super::memory::HostBuffer;
use crate::{DeviceError, STAGING_BYTES_PER_GPU};

/// A whole number of points of either group.
pub(super) const PIECE_BYTES: usize = 192 * (24 << 10);
/// Less than this is not worth starting threads for.
const LEAST_STAGED_BYTES: usize = 3 * PIECE_BYTES;
const MOST_THREADS: usize = 8;

/// Writes the bytes that belong at an offset.
type Produce<'a> = dyn Fn(usize, &mut [u8]) -> Result<(), DeviceError> + Sync + 'a;

/// The buffers of one GPU. They are pinned when they are first needed, and then kept.
pub(super) struct UploadStaging {
    ordinal: u32,
    /// `None` for one that has not been needed yet.
    idle_buffers: Mutex<Vec<Option<HostBuffer>>>,
}

impl UploadStaging {
    pub fn new(ordinal: u32) -> Self {
        let buffers = (0..STAGING_BYTES_PER_GPU / PIECE_BYTES).map(|_| None);
        Self {
            ordinal,
            idle_buffers: Mutex::new(buffers.collect()),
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
        self.fill(stream, to.get(0..from.len())?, &|offset, piece| {
            make_way().map(|()| piece.copy_from_slice(&from[offset..][..piece.len()]))
        })
    }

    /// Fills all of `to` with the pieces that `produce` writes.
    pub fn fill(
        &self,
        stream: &Stream,
        to: DeviceSlice<'_>,
        produce: &Produce<'_>,
    ) -> Result<(), DeviceError> {
        let offsets = (0..to.bytes()).step_by(PIECE_BYTES);
        let threads = (offsets.len().min(MOST_THREADS)).min(rayon::current_num_threads());
        on_threads(threads, offsets, |next| {
            self.with_buffer(|buffer| {
                while let Some(offset) = next() {
                    let piece = &mut buffer[..PIECE_BYTES.min(to.bytes() - offset)];
                    produce(offset, piece)?;
                    stream.upload(to.split_at(offset)?.1, piece)?;
                }
                Ok(())
            })
        })
    }

    /// Lends a buffer for one piece. If all are in use it is an ordinary one, because their holders
    /// may be making way for this very caller.
    fn with_buffer(
        &self,
        work: impl FnOnce(&mut [u8]) -> Result<(), DeviceError>,
    ) -> Result<(), DeviceError> {
        let Some(idle) = self.idle_buffers.lock().pop() else {
            return work(&mut vec![0; PIECE_BYTES]);
        };
        let mut idle = scopeguard::guard(idle, |buffer| self.idle_buffers.lock().push(buffer));
        let buffer = match idle.take() {
            Some(buffer) => buffer,
            None => HostBuffer::new(self.ordinal, PIECE_BYTES)?,
        };
        work(idle.insert(buffer).bytes_mut())
    }
}

/// Runs `work` on this many threads, of which the caller's is one. Each is given a function that
/// takes the next of the items. After the first failure there are no more.
pub(super) fn on_threads<Item>(
    threads: usize,
    items: impl Iterator<Item = Item> + Send,
    work: impl Fn(&dyn Fn() -> Option<Item>) -> Result<(), DeviceError> + Sync,
) -> Result<(), DeviceError> {
    let items = Mutex::new(Some(items));
    let run = || work(&|| items.lock().as_mut()?.next()).inspect_err(|_| *items.lock() = None);
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads).map(|_| scope.spawn(run)).collect();
        let own_outcome = run();
        helpers.into_iter().fold(own_outcome, |outcome, helper| {
            let joined = helper.join();
            outcome.and(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
