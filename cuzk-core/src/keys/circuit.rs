//! A registered circuit: its files, its current key, and that key's slot on each device.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::proving_key::ProvingKey;
use super::slot::{KeyPoints, LoadedCopy, Slot};
use super::usage::Usage;
use super::watch::{warn_of_derived, KeyFiles, KeyOrigin};
use crate::{CircuitStatus, Config, Error, Forecast, KeyStatus, Priority};

pub(super) struct Circuit {
    pub name: String,
    /// The priority of its usual jobs.
    pub priority: Priority,
    /// `None` if it stays with the file that it was registered with.
    pub origin: Option<Arc<dyn KeyOrigin>>,
    pub files: KeyFiles,
    pub looks: Looks,
    pub usage: Usage,
    /// The derived key that is not used although it opened.
    pub bad_derived: Weak<ProvingKey>,
    /// What the slots are to hold.
    points: Option<Arc<KeyPoints>>,
    pub slots: Vec<Slot>,
    /// Whether the last job with this reading failed in a way that the key may be to blame for.
    pub has_failed: bool,
    /// Whether any proof of it has verified.
    pub has_proved: bool,
    /// Whether no one has a handle on it any more. It is forgotten once it is unloaded.
    pub is_dropped: bool,
}

/// The looks at a circuit's files, of which one runs at a time. They are numbered from 1.
#[derive(Default)]
pub(super) struct Looks {
    pub requested: u64,
    pub started: u64,
    pub finished: u64,
    pub last_start: Option<Instant>,
    /// Whether the running one has yet to learn whether the files have changed, which takes no time
    /// unless their file system hangs.
    pub awaits_stamps: bool,
    pub is_reported_as_stalled: bool,
}

impl Circuit {
    pub fn new(name: String, priority: Priority, files: KeyFiles, devices: usize) -> Self {
        Self {
            name,
            priority,
            origin: None,
            files,
            looks: Looks::default(),
            usage: Usage::new(priority, Instant::now()),
            bad_derived: Weak::new(),
            points: None,
            slots: (0..devices).map(|_| Slot::default()).collect(),
            has_failed: false,
            has_proved: false,
            is_dropped: false,
        }
    }

    /// The key that new work gets. All the sums of one proof must come from the same one.
    pub fn key(&self) -> Option<&Arc<ProvingKey>> {
        let is_good = |key: &&Arc<ProvingKey>| Arc::as_ptr(key) != self.bad_derived.as_ptr();
        let derived = self.files.derived.as_ref().filter(is_good);
        derived.or(self.files.stock.as_ref())
    }

    /// The reading of the current key that is loaded or is to be.
    pub fn points(&self) -> Option<&Arc<KeyPoints>> {
        let is_current = |key| self.key().is_some_and(|current| Arc::ptr_eq(key, current));
        (self.points.as_ref()).filter(|points| self.usage.is_wanted && is_current(&points.key))
    }

    /// Starts a new reading if the key has changed, and ends one that is no longer wanted.
    pub fn follow_key(&mut self, config: &Config) {
        if self.points().is_none() {
            self.has_failed = false;
            let key = self.key().filter(|_| self.usage.is_wanted);
            self.points = key.map(|key| {
                Arc::new(KeyPoints {
                    source: key.source(config),
                    key: key.clone(),
                    shared: Arc::default(),
                })
            });
        }
    }

    /// Has all copies unloaded, and the key read from its file anew.
    pub fn discard_copies(&mut self) {
        self.points = None;
    }

    /// The current key's copy on a device, if it is loaded there.
    pub fn copy(&self, device: usize) -> Option<&Arc<LoadedCopy>> {
        let points = self.points()?;
        (self.slots[device].serving()).filter(|copy| Arc::ptr_eq(&copy.points, points))
    }

    pub fn is_loaded(&self) -> bool {
        (0..self.slots.len()).any(|device| self.copy(device).is_some())
    }

    /// Whether its key is loaded somewhere, and works.
    pub fn is_serving(&self) -> bool {
        self.is_loaded() && !self.has_failed
    }

    /// Stops using a derived key, and says whether that was the current one. A warning names the
    /// `cause` if there is one.
    pub fn set_derived_aside(&mut self, key: &Arc<ProvingKey>, cause: Option<&Error>) -> bool {
        let is_current = self.key().is_some_and(|current| Arc::ptr_eq(current, key));
        if is_current {
            self.bad_derived = Arc::downgrade(key);
            cause.inspect(|error| warn_of_derived(&self.name, error));
        }
        is_current
    }

    /// How long the file system has left a look unanswered, if that is unusually long.
    pub fn stalled_for(&self, config: &Config) -> Option<Duration> {
        let waited = self.looks.last_start?.elapsed();
        (self.looks.awaits_stamps && waited >= config.intervals.stall).then_some(waited)
    }

    pub fn status(&self, config: &Config) -> CircuitStatus {
        let load_failure = || {
            let points = self.points().filter(|_| !self.is_loaded())?;
            self.slots.iter().find_map(|slot| slot.failure(points))
        };
        let problem = self.files.problem.as_deref().or_else(load_failure);
        CircuitStatus {
            name: self.name.clone(),
            form: self.key().map(|key| key.form()),
            problem: problem.map(Error::to_string),
            stalled_for: self.stalled_for(config),
        }
    }

    pub fn key_statuses<'a>(
        &'a self,
        forecast: impl Fn(&Arc<KeyPoints>, usize) -> Option<Forecast> + 'a,
    ) -> impl Iterator<Item = KeyStatus> + 'a {
        let status = move |(device, slot): (usize, &Slot)| {
            slot.serving().map(|copy| KeyStatus {
                name: self.name.clone(),
                form: copy.points.key.form(),
                device,
                placement: copy.on_device.placement(),
                forecast: forecast(&copy.points, device),
                in_use: !self.usage.jobs.is_empty(),
                idle: self.usage.last_used.elapsed(),
                kept: self.usage.is_kept,
            })
        };
        self.slots.iter().enumerate().filter_map(status)
    }
}
