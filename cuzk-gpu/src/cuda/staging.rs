//! Uploads witnesses and chunks of key files through pinned buffers, on several threads.
//!
//! The driver stages a copy from pageable memory on one thread, at a fraction of the bus's speed, and
//! holds up other threads' work on the device meanwhile. A WindowPoSt's values take gigabytes.

use cuzk_ffi::{CudaError, DeviceSlice, Stream};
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

/// Where some bytes go, and those bytes.
pub(super) type Upload<'a> = (DeviceSlice<'a>, &'a [u8]);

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
        self.upload_all(stream, &[(to, from)], &|| Ok(()))
    }

    /// The same for several copies, which share the threads. `make_way` is called before each piece, and
    /// may pause the upload or end it.
    pub fn upload_all(
        &self,
        stream: &Stream,
        uploads: &[Upload<'_>],
        make_way: &(dyn Fn() -> Result<(), DeviceError> + Sync),
    ) -> Result<(), DeviceError> {
        if uploads.iter().map(|(_, from)| from.len()).sum::<usize>() < LEAST_STAGED_BYTES {
            make_way()?;
            return (uploads.iter()).try_for_each(|&(to, from)| Ok(stream.upload(to, from)?));
        }
        let mut all = Vec::new();
        for &(to, from) in uploads {
            let pieces = pieces_of(to.get(0..from.len())?)?;
            all.extend(pieces.into_iter().zip(from.chunks(PIECE_BYTES)));
        }
        self.fill_pieces(stream, all, |from, piece| {
            make_way().map(|()| piece.copy_from_slice(from))
        })
    }

    /// Fills all of `to` with the pieces that `produce` writes.
    pub fn fill(
        &self,
        stream: &Stream,
        to: DeviceSlice<'_>,
        produce: &Produce<'_>,
    ) -> Result<(), DeviceError> {
        let with_offsets = pieces_of(to)?.into_iter().zip((0..).step_by(PIECE_BYTES));
        self.fill_pieces(stream, with_offsets.collect(), produce)
    }

    fn fill_pieces<Source: Send>(
        &self,
        stream: &Stream,
        pieces: Vec<(DeviceSlice<'_>, Source)>,
        produce: impl Fn(Source, &mut [u8]) -> Result<(), DeviceError> + Sync,
    ) -> Result<(), DeviceError> {
        let threads = (pieces.len().min(MOST_THREADS)).min(rayon::current_num_threads());
        on_threads(threads, pieces.into_iter(), |next| {
            self.with_buffer(|buffer| {
                while let Some((to, source)) = next() {
                    let piece = &mut buffer[..to.bytes()];
                    produce(source, piece)?;
                    stream.upload(to, piece)?;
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

fn pieces_of(whole: DeviceSlice<'_>) -> Result<Vec<DeviceSlice<'_>>, CudaError> {
    let piece = |start: usize| whole.get(start..whole.bytes().min(start + PIECE_BYTES));
    (0..whole.bytes()).step_by(PIECE_BYTES).map(piece).collect()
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
