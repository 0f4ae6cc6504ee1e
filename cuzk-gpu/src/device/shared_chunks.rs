//! What the copies of one key on all GPUs share: its pinned chunks, and which chunks have been checked.

#[cfg(feature = "cuda")]
use {
    crate::{BaseForm, Query, Reservation},
    parking_lot::Mutex,
    std::collections::HashMap,
    std::sync::{Arc, Weak},
};

/// Every load of the same points is given the same one, and a load of other points another. A pinned
/// chunk is freed when no GPU uses it any more.
#[derive(Debug, Default)]
pub struct SharedChunks {
    #[cfg(feature = "cuda")]
    chunks: Mutex<HashMap<(Query, BaseForm, usize), Entry>>,
}

/// It is locked while its chunk is read, so that a second GPU waits for that and reads nothing.
#[cfg(feature = "cuda")]
type Entry = Arc<Mutex<SharedChunk>>;

#[cfg(feature = "cuda")]
#[derive(Debug, Default)]
pub(crate) struct SharedChunk {
    pub pinned: Weak<PinnedChunk>,
    /// Whether its points have been found on their curve.
    pub is_checked: bool,
}

/// A chunk's decoded points.
#[cfg(feature = "cuda")]
pub(crate) struct PinnedChunk {
    pub buffer: cuzk_ffi::PinnedBuffer,
    pub _reservation: Reservation,
}

#[cfg(feature = "cuda")]
impl SharedChunks {
    pub(crate) fn get(&self, query: Query, form: BaseForm, index: usize) -> Entry {
        let mut chunks = self.chunks.lock();
        chunks.entry((query, form, index)).or_default().clone()
    }
}
