//! The memory of a GPU as numbers, for a host device that stands in for one.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::Arc;

use cuzk_gpu::{KeyShape, LoadRequest, Reservation};
use parking_lot::Mutex;

use crate::{DeviceError, Placement};

pub const GIB: u64 = 1 << 30;

#[derive(Default)]
pub struct Card {
    pub total: u64,
    /// What another process has.
    pub neighbour: AtomicU64,
    /// The free memory that a proof of a key of at least 1 GiB needs.
    pub proof_bytes: AtomicU64,
    /// The size that the next new key is taken to have.
    pub next_key_bytes: AtomicU64,
    pub used: AtomicU64,
    key_bytes: Mutex<Vec<(Arc<KeyShape>, u64)>>,
}

impl Card {
    pub fn new(total: u64) -> Arc<Self> {
        Arc::new(Self {
            total,
            ..Self::default()
        })
    }

    pub fn in_use(&self) -> u64 {
        self.used.load(SeqCst) + self.neighbour.load(SeqCst)
    }

    pub fn free(&self) -> u64 {
        self.total.saturating_sub(self.in_use())
    }

    /// Has another process take all the free memory but this much.
    pub fn leave_free(&self, bytes: u64) {
        self.neighbour.fetch_add(self.free() - bytes, SeqCst);
    }

    /// Fails as a GPU does, which counts what the engine has as both needed and free.
    fn check_free(&self, bytes: u64) -> Result<(), DeviceError> {
        let used = self.used.load(SeqCst);
        let free = self.free();
        if bytes <= free {
            return Ok(());
        }
        Err(DeviceError::OutOfMemory {
            memory: "device memory",
            needed: (used + bytes) as usize,
            free: (used + free) as usize,
            total: self.total as usize,
        })
    }

    pub fn place(
        self: &Arc<Self>,
        shape: &Arc<KeyShape>,
        request: LoadRequest<'_>,
    ) -> Result<PlacedKey, DeviceError> {
        let mut sizes = self.key_bytes.lock();
        let known = sizes.iter().find(|(known, _)| Arc::ptr_eq(known, shape));
        let bytes = known.map_or(self.next_key_bytes.load(SeqCst), |&(_, bytes)| bytes);
        sizes.push((shape.clone(), bytes));
        let resident = if request.may_stream { 0 } else { bytes };
        self.check_free(circuit_bytes(bytes) + resident)?;
        self.used.fetch_add(circuit_bytes(bytes), SeqCst);
        let mut key = PlacedKey {
            card: self.clone(),
            bytes,
            placement: Placement::default(),
            pinned: None,
        };
        key.relocate(request);
        Ok(key)
    }
}

/// What a key takes on the card even if all its points stream.
fn circuit_bytes(key_bytes: u64) -> u64 {
    key_bytes / 32
}

pub struct PlacedKey {
    card: Arc<Card>,
    bytes: u64,
    pub placement: Placement,
    pinned: Option<Reservation>,
}

impl PlacedKey {
    /// Fills the card, then pins what the host's budget allows, and says whether that is a change.
    pub fn relocate(&mut self, request: LoadRequest<'_>) -> bool {
        let before = self.placement;
        let room = self.card.free() + before.device;
        let device = self.bytes.min(room).min(request.most_resident as u64);
        self.card
            .used
            .fetch_add(device.wrapping_sub(before.device), SeqCst);
        self.pinned = None;
        let host = (self.bytes - device).min(request.host.free() as u64);
        self.pinned = Some(request.host.reserve(host as usize).unwrap());
        self.placement.device = device;
        self.placement.host = host;
        self.placement.file = self.bytes - device - host;
        self.placement != before
    }

    pub fn check_proof_fits(&self) -> Result<(), DeviceError> {
        match self.bytes >= GIB {
            true => self.card.check_free(self.card.proof_bytes.load(SeqCst)),
            false => Ok(()),
        }
    }
}

impl Drop for PlacedKey {
    fn drop(&mut self) {
        let bytes = circuit_bytes(self.bytes) + self.placement.device;
        self.card.used.fetch_sub(bytes, SeqCst);
    }
}
