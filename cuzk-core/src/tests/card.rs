//! A GPU's allocations as numbers, for a host device that stands in for one. The planner, the key
//! manager and the leases above it are the real ones.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::Arc;

use cuzk_gpu::cards::RTX_3080;
use cuzk_gpu::examples::card;
use cuzk_gpu::{
    ArenaSize, Budget, GpuProfile, KeyDimensions, KeyLayout, LoadRequest, Reservation,
    SharedChunks, DEVICE_MEMORY,
};
use parking_lot::Mutex;

use crate::{DeviceError, DeviceMemory, Placement};

pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// For each reading of a key, what each card has pinned of it, and the memory that they share.
pub type PinnedKeys = Mutex<HashMap<usize, (HashMap<usize, usize>, Option<Reservation>)>>;

pub struct Card {
    ordinal: usize,
    profile: GpuProfile,
    /// What another process has.
    pub neighbour: AtomicUsize,
    /// The free memory that a proof of a large key needs beside the arena.
    pub proof_bytes: AtomicUsize,
    used: Mutex<usize>,
    arena: Mutex<(usize, Option<Reservation>)>,
    pinned: Arc<PinnedKeys>,
}

impl Card {
    pub fn new(ordinal: usize, bytes: usize, pinned: Arc<PinnedKeys>) -> Arc<Self> {
        let profile = card(RTX_3080, bytes);
        Arc::new(Self {
            ordinal,
            profile,
            neighbour: 0.into(),
            proof_bytes: 0.into(),
            used: Mutex::new(profile.fixed_bytes + profile.small_arena_bytes),
            arena: Mutex::new((profile.small_arena_bytes, None)),
            pinned,
        })
    }

    pub fn used(&self) -> usize {
        *self.used.lock()
    }

    fn attainable(&self) -> usize {
        self.profile.allowed_bytes - self.neighbour.load(SeqCst)
    }

    pub fn free(&self) -> usize {
        self.attainable() - self.used()
    }

    /// Has another process take all the free memory but this much.
    pub fn leave_free(&self, bytes: usize) {
        self.neighbour.fetch_add(self.free() - bytes, SeqCst);
    }

    pub fn profile(&self) -> GpuProfile {
        GpuProfile {
            attainable_bytes: self.attainable(),
            peak_attainable_bytes: self.attainable(),
            ..self.profile
        }
    }

    pub fn memory(&self) -> DeviceMemory {
        let [total, budget, used] = [self.profile.allowed_bytes, self.attainable(), self.used()];
        DeviceMemory::new(
            self.ordinal as u32,
            total as u64,
            budget as u64,
            used as u64,
        )
    }

    /// Changes an allocation's size, or fails as a GPU does and leaves it as it is.
    fn resize(&self, old_bytes: usize, new_bytes: usize) -> Result<(), DeviceError> {
        let mut used = self.used.lock();
        let needed = *used - old_bytes + new_bytes;
        if new_bytes > old_bytes && needed > self.attainable() {
            return Err(DeviceError::OutOfMemory {
                memory: DEVICE_MEMORY,
                needed,
                free: self.attainable(),
                total: self.profile.allowed_bytes,
            });
        }
        *used = needed;
        Ok(())
    }

    pub fn set_arena(&self, size: ArenaSize, host: &Budget) -> Result<(), DeviceError> {
        let (bytes, spill) = &mut *self.arena.lock();
        *spill = None;
        *spill = Some(host.reserve(size.spill_bytes)?);
        self.resize(*bytes, size.bytes)
            .map(|()| *bytes = size.bytes)
    }

    pub fn load(self: &Arc<Self>, request: LoadRequest<'_>) -> Result<CardKey, DeviceError> {
        self.resize(0, request.dimensions.circuit_bytes())?;
        Ok(CardKey {
            card: self.clone(),
            dimensions: request.dimensions.clone(),
            shared: request.shared.clone(),
            host: request.host.clone(),
            placement: Mutex::default(),
        })
    }
}

pub struct CardKey {
    card: Arc<Card>,
    dimensions: Arc<KeyDimensions>,
    shared: Arc<SharedChunks>,
    host: Budget,
    placement: Mutex<Placement>,
}

impl CardKey {
    pub fn placement(&self) -> Placement {
        let mut placement = *self.placement.lock();
        placement.file = self.dimensions.bytes() as u64 - placement.device - placement.host;
        placement
    }

    /// Gives up what the layout does not have.
    pub fn release(&self, layout: &KeyLayout) {
        let (wanted, now) = (layout.placement(&self.dimensions), self.placement());
        (self.hold(wanted.device.min(now.device), wanted.host.min(now.host))).unwrap();
    }

    /// Takes what the layout has.
    pub fn fill(&self, layout: &KeyLayout) -> Result<(), DeviceError> {
        let wanted = layout.placement(&self.dimensions);
        self.hold(wanted.device, wanted.host)
    }

    fn hold(&self, device: u64, host: u64) -> Result<(), DeviceError> {
        let mut placement = self.placement.lock();
        self.card
            .resize(placement.device as usize, device as usize)?;
        placement.device = device;

        let mut pinned = self.card.pinned.lock();
        let (by_card, reservation) = pinned
            .entry(Arc::as_ptr(&self.shared) as usize)
            .or_default();
        let others = by_card
            .iter()
            .filter(|(&ordinal, _)| ordinal != self.card.ordinal);
        let bytes = others
            .map(|(_, &bytes)| bytes)
            .fold(host as usize, usize::max);
        let held = reservation.as_ref().map_or(0, Reservation::bytes);
        self.host.reserve(bytes.saturating_sub(held))?;
        *reservation = None;
        *reservation = self.host.reserve(bytes).ok();
        by_card.insert(self.card.ordinal, host as usize);
        placement.host = host;
        Ok(())
    }

    pub fn check_proof_fits(&self) -> Result<(), DeviceError> {
        let is_large = self.dimensions.bytes() >= GIB;
        let bytes = usize::from(is_large) * self.card.proof_bytes.load(SeqCst);
        self.card
            .resize(0, bytes)
            .and_then(|()| self.card.resize(bytes, 0))
    }
}

impl Drop for CardKey {
    fn drop(&mut self) {
        self.hold(0, 0).unwrap();
        self.card
            .resize(self.dimensions.circuit_bytes(), 0)
            .unwrap();
    }
}
