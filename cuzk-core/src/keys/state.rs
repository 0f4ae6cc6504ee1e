//! All that is known of an engine's keys, under one lock.
//!
//! No one holds that lock while reading a file, planning, freeing memory or waiting for a device.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cuzk_gpu::{ArenaSize, G2Pool, JobToken};
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::circuit::Circuit;
use super::planning::Plan;
use super::slot::{KeyPoints, LoadedCopy, Mover};
use super::timing::KernelTimer;
use crate::job::devices::DevicePool;
use crate::job::host_memory::HostMemory;
use crate::{Config, Error, Forecast};

/// A move that has lacked memory for this long no longer waits for another move, but for a neighbour.
const LASTING_SHORTAGE: Duration = Duration::from_secs(30);

/// What the manager's threads and the jobs share.
pub(super) struct Shared {
    pub config: Config,
    pub devices: Arc<DevicePool>,
    pub memory: Arc<HostMemory>,
    pub g2_pool: Option<Arc<G2Pool>>,
    pub state: Mutex<KeysState>,
    /// Wakes the manager's thread.
    pub wake: Condvar,
    /// Changes after each of the manager's rounds, and so is also a clock for runtimes without timers.
    pub rounds: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct KeysState {
    pub circuits: BTreeMap<u64, Circuit>,
    /// For each device.
    pub arenas: Vec<Arena>,
    /// The bytes that derivations ask for, and their tokens. Only the first is planned for.
    pub loans: Vec<(usize, JobToken)>,
    pub plan: Option<Plan>,
    /// Counts the changes that the manager must answer.
    pub changes: u64,
    /// How many of those the plan and the running moves take account of.
    pub answered_changes: u64,
    /// Whether something has lacked memory that the plan counted on.
    pub doubts_free_memory: bool,
    pub is_stopping: bool,
}

#[derive(Default)]
pub(super) struct Arena {
    pub size: ArenaSize,
    pub mover: Mover<ArenaSize>,
    /// The size that the device could not be given, for a reason other than a lack of memory.
    pub failure: Option<(ArenaSize, Error)>,
    /// The device's kernels are timed in it.
    pub timer: KernelTimer,
}

/// What a job can expect of its key on one device, from the best to the worst.
pub(super) enum Prospect {
    /// The key serves. It may still be on its way to a better place.
    Ready {
        is_settled: bool,
    },
    Loading,
    /// Other programs or keys hold the memory.
    Waiting(Error),
    Failed(Error),
}

impl Shared {
    /// Changes the state, and has the manager answer that.
    pub fn change<T>(&self, change: impl FnOnce(&mut KeysState) -> T) -> T {
        let mut state = self.state.lock();
        state.changes += 1;
        self.wake.notify_all();
        change(&mut state)
    }

    /// Waits until the manager has answered all changes so far, and `check` then gives a value.
    pub async fn until<T>(&self, mut check: impl FnMut(&mut KeysState) -> Option<T>) -> T {
        let mut rounds = self.rounds.subscribe();
        let changes = self.state.lock().changes;
        loop {
            let outcome = {
                let mut state = self.state.lock();
                (state.answered_changes >= changes).then(|| check(&mut state))
            };
            match outcome.flatten() {
                Some(value) => return value,
                // The sender is a part of `self`, so this does not fail.
                None => drop(rounds.changed().await),
            }
        }
    }
}

impl KeysState {
    /// Returns the circuit's number.
    pub fn add(&mut self, circuit: Circuit) -> u64 {
        let number = self
            .circuits
            .last_key_value()
            .map_or(0, |(last, _)| last + 1);
        self.circuits.insert(number, circuit);
        number
    }

    /// A circuit stays until its last handle has been dropped, so whoever has its number finds it.
    pub fn circuit(&mut self, number: u64) -> &mut Circuit {
        (self.circuits.get_mut(&number)).expect("a circuit outlives its handles and its threads")
    }

    pub fn is_moving(&self) -> bool {
        let mut slots = self.circuits.values().flat_map(|circuit| &circuit.slots);
        slots.any(|slot| slot.mover.is_running())
            || self.arenas.iter().any(|arena| arena.mover.is_running())
    }

    pub fn running_timings(&self) -> impl Iterator<Item = &JobToken> {
        self.arenas.iter().flat_map(|arena| &arena.timer.running)
    }

    /// What the plan expects of a key on a device.
    pub fn forecast(&self, points: &Arc<KeyPoints>, device: usize) -> Option<Forecast> {
        Some(
            self.plan
                .as_ref()?
                .key(points, device)?
                .as_ref()
                .ok()?
                .forecast,
        )
    }

    /// A circuit's copy on a device, if the arena there is large enough for it.
    pub fn usable_copy(&self, number: u64, device: usize) -> Option<&Arc<LoadedCopy>> {
        let copy = self.circuits[&number].copy(device)?;
        let planned = self
            .plan
            .as_ref()?
            .key(&copy.points, device)?
            .as_ref()
            .ok()?;
        (self.arenas[device].size.bytes >= planned.least_arena_bytes).then_some(copy)
    }

    pub fn prospect(&self, number: u64, device: usize) -> Prospect {
        let circuit = &self.circuits[&number];
        let (slot, arena) = (&circuit.slots[device], &self.arenas[device]);
        let (Some(points), Some(plan)) = (circuit.points(), &self.plan) else {
            return Prospect::Loading;
        };
        if let Some(error) = slot.failure(points) {
            return Prospect::Failed(error.duplicate());
        }
        let layout = match plan.key(points, device) {
            None => return Prospect::Loading,
            Some(Ok(planned)) => &planned.layout,
            Some(&Err(shortage)) if shortage.is_permanent => {
                return Prospect::Failed(Error::Device(shortage.into()))
            }
            Some(&Err(shortage)) => return Prospect::Waiting(Error::MemoryTaken(shortage.into())),
        };
        let arena_failure = arena.failure.as_ref().map(|(_, error)| error);
        let shortage = (slot.mover.shortage_lasting(LASTING_SHORTAGE))
            .or(arena.mover.shortage_lasting(LASTING_SHORTAGE));
        match (self.usable_copy(number, device), arena_failure, shortage) {
            (Some(_), None, None) => Prospect::Ready {
                is_settled: slot.has_reached(points, layout)
                    && plan.arena(device) == Some(arena.size),
            },
            (Some(_), ..) => Prospect::Ready { is_settled: true },
            (None, Some(error), _) => Prospect::Failed(error.duplicate()),
            (None, _, Some(error)) => Prospect::Waiting(error.duplicate()),
            (None, None, None) => Prospect::Loading,
        }
    }
}
