//! One key on one device: absent, loading, ready or moving.

use std::sync::atomic::AtomicU32;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::{JobToken, KeyLayout, KeySource, LoadedKey, SharedChunks};

use super::proving_key::ProvingKey;
use crate::{DeviceError, Error};

/// The pause after a move has lacked memory. Another move may be about to free it.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

/// One reading of a key, which its copies on all devices share. A key that is suspected of having been
/// damaged in memory gets a new one.
pub(super) struct KeyPoints {
    pub key: Arc<ProvingKey>,
    pub source: Arc<dyn KeySource>,
    pub shared: Arc<SharedChunks>,
}

/// A key on a device. It stays there while a worker holds it.
pub(crate) struct LoadedCopy {
    pub on_device: Box<dyn LoadedKey>,
    pub(super) points: Arc<KeyPoints>,
    /// How often a satisfying witness has given no valid proof with it.
    pub(super) rejections: AtomicU32,
}

#[derive(Default)]
pub(super) enum SlotState {
    #[default]
    Absent,
    /// Not all of its points have been checked, so no job gets it.
    Loading(Arc<LoadedCopy>),
    Ready(Arc<LoadedCopy>, KeyLayout),
    /// It serves, although it is not yet where the plan has it.
    Moving(Arc<LoadedCopy>),
    /// It could not be loaded. That is tried again when a job asks, or when the files change.
    Failed(Arc<KeyPoints>, Error),
}

#[derive(Default)]
pub(super) struct Slot {
    pub state: SlotState,
    /// Its target is `None` for unloading.
    pub mover: Mover<Option<(Arc<KeyPoints>, KeyLayout)>>,
}

/// What the manager does next about a slot.
pub(super) enum SlotStep {
    Nothing,
    Unload(Arc<LoadedCopy>),
    /// Loads or moves the key, going on with this copy if there is one.
    Place(Option<Arc<LoadedCopy>>),
}

impl Slot {
    pub fn copy(&self) -> Option<&Arc<LoadedCopy>> {
        match &self.state {
            SlotState::Loading(copy) => Some(copy),
            _ => self.serving(),
        }
    }

    /// The copy, if jobs may use it.
    pub fn serving(&self) -> Option<&Arc<LoadedCopy>> {
        match &self.state {
            SlotState::Ready(copy, _) | SlotState::Moving(copy) => Some(copy),
            _ => None,
        }
    }

    pub fn failure(&self, points: &Arc<KeyPoints>) -> Option<&Error> {
        match &self.state {
            SlotState::Failed(failed, error) if Arc::ptr_eq(failed, points) => Some(error),
            _ => None,
        }
    }

    /// Whether it holds no memory, and is not about to.
    pub fn is_empty(&self) -> bool {
        self.copy().is_none() && !self.mover.is_running()
    }

    /// Whether it has these points in this layout.
    pub fn has_reached(&self, points: &Arc<KeyPoints>, wanted: &KeyLayout) -> bool {
        matches!(&self.state, SlotState::Ready(copy, layout)
            if Arc::ptr_eq(&copy.points, points) && layout.has_same_places(wanted))
    }

    /// Decides the next step towards a target, and cancels a move that has another one. A copy that is
    /// to be unloaded is taken out, so that no further job gets it.
    pub fn step_towards(&mut self, target: Option<(&Arc<KeyPoints>, &KeyLayout)>) -> SlotStep {
        if let Some((running, token)) = &self.mover.running {
            let is_current = |(points, layout): &(Arc<KeyPoints>, KeyLayout)| {
                target.is_some_and(|(p, l)| Arc::ptr_eq(p, points) && l.has_same_places(layout))
            };
            if running.as_ref().is_some_and(|running| !is_current(running)) {
                token.cancel();
            }
            return SlotStep::Nothing;
        }
        let copy = self.copy().cloned();
        let is_unwanted =
            |copy: &Arc<LoadedCopy>| target.is_none_or(|(p, _)| !Arc::ptr_eq(p, &copy.points));
        if let Some(copy) = copy.clone().filter(is_unwanted) {
            *self = Self::default();
            return SlotStep::Unload(copy);
        }
        match target {
            Some((points, layout))
                if !self.has_reached(points, layout)
                    && self.failure(points).is_none()
                    && self.mover.may_start() =>
            {
                if let Some(serving) = self.serving() {
                    self.state = SlotState::Moving(serving.clone());
                }
                SlotStep::Place(copy)
            }
            _ => SlotStep::Nothing,
        }
    }
}

/// The thread that brings a slot or an arena to its target. There is at most one at a time.
pub(super) struct Mover<Target> {
    pub running: Option<(Target, JobToken)>,
    shortage: Option<MoveShortage>,
}

struct MoveShortage {
    error: Error,
    first: Instant,
    last: Instant,
}

impl<Target> Default for Mover<Target> {
    fn default() -> Self {
        Self {
            running: None,
            shortage: None,
        }
    }
}

impl<Target> Mover<Target> {
    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// The pause after a lack of memory grows with the time for which that has lasted.
    pub fn may_start(&self) -> bool {
        let has_paused = |shortage: &MoveShortage| {
            let pause = (shortage.last - shortage.first) / 8;
            shortage.last.elapsed() >= pause.clamp(SHORTAGE_PAUSE, 40 * SHORTAGE_PAUSE)
        };
        !self.is_running() && self.shortage.as_ref().is_none_or(has_paused)
    }

    /// The error of moves that have lacked memory for at least this long.
    pub fn shortage_lasting(&self, time: Duration) -> Option<&Error> {
        let shortage = self.shortage.as_ref()?;
        (shortage.last - shortage.first >= time).then_some(&shortage.error)
    }

    /// Notes that the thread has ended. Returns its outcome unless the move is simply to be repeated,
    /// because it was cancelled or lacked memory.
    pub fn finish(&mut self, outcome: Result<(), Error>) -> Option<Result<(), Error>> {
        self.running = None;
        let first = self.shortage.take().map(|shortage| shortage.first);
        match outcome {
            Err(Error::Device(DeviceError::Cancelled)) => None,
            Err(Error::Device(error @ DeviceError::OutOfMemory { .. })) => {
                let last = Instant::now();
                self.shortage = Some(MoveShortage {
                    error: Error::MemoryTaken(error),
                    first: first.unwrap_or(last),
                    last,
                });
                None
            }
            other => Some(other),
        }
    }
}
