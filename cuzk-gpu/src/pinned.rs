//! The pinned chunks of a key, of which all GPUs share one copy.

#[cfg(feature = "cuda")]
use {
    crate::{budget::Reservation, DeviceError, Query},
    parking_lot::Mutex,
    std::collections::HashMap,
    std::sync::{Arc, Weak},
};

/// Finds the chunks of one key that some GPU has pinned. Each is freed when no GPU uses it any more.
///
/// Every load of the same points is given the same one, and a load of other points another.
#[derive(Debug, Default)]
pub struct PinnedChunks {
    #[cfg(feature = "cuda")]
    chunks: Mutex<HashMap<(Query, usize), Arc<Entry>>>,
}

/// It is locked while its chunk is loaded, so that a second GPU waits for that and loads nothing.
#[cfg(feature = "cuda")]
type Entry = Mutex<Weak<PinnedChunk>>;

/// A chunk's decoded points.
#[cfg(feature = "cuda")]
pub(crate) struct PinnedChunk {
    pub buffer: cuzk_ffi::PinnedBuffer,
    pub reservation: Reservation,
}

#[cfg(feature = "cuda")]
impl PinnedChunks {
    /// The size of the chunks that are pinned now.
    pub(crate) fn bytes(&self) -> usize {
        let entries = self.chunks.lock();
        let chunks = entries
            .values()
            .filter_map(|entry| entry.try_lock()?.upgrade());
        chunks.map(|chunk| chunk.reservation.bytes()).sum()
    }

    pub(crate) fn get_or_load(
        &self,
        query: Query,
        index: usize,
        load: impl FnOnce() -> Result<Option<PinnedChunk>, DeviceError>,
    ) -> Result<Option<Arc<PinnedChunk>>, DeviceError> {
        let entry = self
            .chunks
            .lock()
            .entry((query, index))
            .or_default()
            .clone();
        let mut entry = entry.lock();
        if let Some(chunk) = entry.upgrade() {
            return Ok(Some(chunk));
        }
        Ok(load()?
            .map(Arc::new)
            .inspect(|chunk| *entry = Arc::downgrade(chunk)))
    }
}
