//! The only code that loads, moves and evicts keys, and that watches their files.
//!
//! One thread goes round: it starts looks at the files that are due, makes a new plan if anything that
//! the plan rests on has changed, and starts a thread for each slot and arena that is not where the plan
//! says, and for each timing of a GPU's kernels that is due. It waits for none of them. Giving memory up always succeeds, and a move that needs memory
//! which has not been given up yet fails and is started again, so moves need no order among them.

use std::panic::{catch_unwind, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cuzk_gpu::{ArenaSize, DeviceLimits, GpuProfile, JobToken, KeyLayout, LoadRequest, Machine};
use parking_lot::MutexGuard;

use super::circuit::Circuit;
use super::planning::{wanted_keys, Plan, PlanInputs};
use super::slot::{KeyPoints, LoadedCopy, SlotState, SlotStep};
use super::state::{KeysState, Shared};
use super::usage::revise_shares;
use super::watch::{stamps, KeyOrigin, Occasion};
use crate::{DeviceError, Error, Priority};

/// How often an unloading looks whether the last worker has let go of the key.
const UNLOAD_POLL: Duration = Duration::from_millis(2);

pub(super) struct Manager {
    shared: Arc<Shared>,
    /// For each device, as last measured.
    profiles: Vec<Option<GpuProfile>>,
    measured_at: Instant,
}

impl Manager {
    pub fn new(shared: Arc<Shared>) -> Result<Self, Error> {
        let profiles = shared.devices.iter().map(|state| state.device.profile());
        let profiles = profiles.collect::<Result<Vec<_>, _>>()?;
        for (arena, profile) in shared.state.lock().arenas.iter_mut().zip(&profiles) {
            arena.size.bytes = profile.map_or(0, |profile| profile.small_arena_bytes);
        }
        Ok(Self {
            shared,
            profiles,
            measured_at: Instant::now(),
        })
    }

    pub fn run(mut self) {
        let shared = self.shared.clone();
        let config = &shared.config;
        let mut state = shared.state.lock();
        while !state.is_stopping {
            let changes = state.changes;
            state.circuits.retain(|_, circuit| {
                !circuit.is_dropped || circuit.slots.iter().any(|slot| !slot.is_empty())
            });
            for (&number, circuit) in &mut state.circuits {
                circuit.follow_key(config);
                self.look_if_due(number, circuit);
            }
            let usages = state
                .circuits
                .values_mut()
                .map(|circuit| &mut circuit.usage);
            revise_shares(usages, config.key_idle, Instant::now());
            self.plan_if_needed(&mut state);
            self.follow_plan(&mut state);

            state.answered_changes = changes;
            MutexGuard::unlocked(&mut state, || shared.rounds.send_replace(()));
            if state.changes == changes {
                shared.wake.wait_for(&mut state, config.intervals.round);
            }
        }
    }

    fn plan_inputs(&self, state: &KeysState) -> PlanInputs {
        let Shared { config, memory, .. } = &*self.shared;
        let devices: Vec<_> = self.shared.devices.in_service().collect();
        let assumed = |&device: &usize| {
            let mut measured = self.profiles[device]?;
            measured.limits = state.arenas[device].timer.limits.unwrap_or(measured.limits);
            let plan = state.plan.as_ref();
            Some(plan.map_or(measured, |plan| plan.profile_to_assume(device, measured)))
        };
        let machine = Machine {
            devices: devices.iter().map(assumed).collect(),
            leaves_room: config.leaves_room(),
            host_bytes: memory.keys.total(),
            loan_bytes: state.loans.first().map_or(0, |&(bytes, _)| bytes),
        };
        let (points, keys) = wanted_keys(state.circuits.values());
        PlanInputs {
            devices,
            machine,
            points,
            keys,
        }
    }

    fn plan_if_needed(&mut self, state: &mut MutexGuard<'_, KeysState>) {
        let holds = |state: &KeysState, inputs: &PlanInputs| {
            (state.plan.as_ref()).is_some_and(|plan| plan.holds_for(inputs))
        };
        let is_due = self.measured_at.elapsed() >= self.shared.config.intervals.memory
            && state.plan.as_ref().is_some_and(Plan::wants_more_memory);
        let is_outdated = !holds(state, &self.plan_inputs(state));
        // While memory is being taken or freed, what is free and what is used do not add up.
        if (is_due || is_outdated || state.doubts_free_memory) && !state.is_moving() {
            state.doubts_free_memory = false;
            MutexGuard::unlocked(state, || self.measure());
        }
        // A plan that counts on more than was measured is made again at once, for what there is.
        for _ in 0..2 {
            let inputs = self.plan_inputs(state);
            if !holds(state, &inputs) {
                state.plan = Some(MutexGuard::unlocked(state, || Plan::new(inputs)));
            }
        }
    }

    fn measure(&mut self) {
        self.measured_at = Instant::now();
        self.shared.memory.follow_available_memory();
        for device in self.shared.devices.in_service() {
            // A device that cannot even say this fails its next proof, and is tested then.
            if let Ok(profile) = self.shared.devices[device].device.profile() {
                self.profiles[device] = profile;
            }
        }
    }

    /// Starts the moves that the plan asks for, and cancels those that it no longer does.
    fn follow_plan(&self, state: &mut KeysState) {
        let Some(plan) = &state.plan else { return };
        if let Some((bytes, token)) = state.loans.first() {
            if plan.loan(*bytes).is_some_and(|outcome| outcome.is_err()) {
                token.cancel();
            }
        }
        for (device, arena) in state.arenas.iter_mut().enumerate() {
            let target = plan.arena(device);
            arena.failure.take_if(|(size, _)| Some(*size) != target);
            let may_start = arena.mover.may_start() && arena.failure.is_none();
            if let Some(size) = target.filter(|&size| size != arena.size && may_start) {
                // It takes a moment only, and a PoSt may be waiting for it.
                let token = JobToken::new(Priority::Critical);
                arena.mover.running = Some((size, token.clone()));
                self.spawn("cuzk-arena", move |shared| {
                    resize_arena(shared, device, size, &token)
                });
            }
            let interval = self.shared.config.intervals.timing;
            if let Some(token) = arena.timer.start_if_due(arena.size, interval) {
                self.spawn("cuzk-timing", move |shared| {
                    time_kernels(shared, device, &token)
                });
            }
        }

        // A key that loads has the disk before the less urgent ones that have not started to.
        let mut most_urgent_load = Priority::Low;
        let mut circuits: Vec<_> = state.circuits.iter_mut().collect();
        circuits.sort_by_key(|(_, circuit)| std::cmp::Reverse(circuit.priority));
        for (&number, circuit) in circuits {
            let points = circuit.points().cloned();
            for (device, slot) in circuit.slots.iter_mut().enumerate() {
                let planned =
                    |points| Some((points, &plan.key(points, device)?.as_ref().ok()?.layout));
                let target = points.as_ref().and_then(planned);
                if slot.is_empty() && circuit.priority < most_urgent_load {
                    continue;
                }
                // The first timing may change the key's form, and only a PoSt has no time for it.
                let awaits_timing = (plan.arena(device))
                    .is_some_and(|arena| state.arenas[device].timer.is_awaited(arena));
                if slot.is_empty() && circuit.priority < Priority::High && awaits_timing {
                    continue;
                }
                let token = || JobToken::new(circuit.priority);
                match (slot.step_towards(target), target) {
                    (SlotStep::Unload(copy), _) => {
                        slot.mover.running = Some((None, token()));
                        self.spawn("cuzk-unload", move |shared| {
                            unload(shared, number, device, copy)
                        });
                    }
                    (SlotStep::Place(copy), Some((points, layout))) => {
                        let placing = Placing {
                            number,
                            device,
                            points: points.clone(),
                            layout: layout.clone(),
                            token: token(),
                        };
                        let target = Some((points.clone(), layout.clone()));
                        slot.mover.running = Some((target, placing.token.clone()));
                        self.spawn("cuzk-load", move |shared| placing.run(shared, copy));
                    }
                    _ => {}
                }
                if target.is_some() && slot.serving().is_none() && slot.mover.is_running() {
                    most_urgent_load = most_urgent_load.max(circuit.priority);
                }
            }
        }
    }

    fn look_if_due(&self, number: u64, circuit: &mut Circuit) {
        let config = &self.shared.config;
        let Some(origin) = circuit.origin.clone() else {
            return;
        };
        let is_stalled = circuit.stalled_for(config).is_some();
        if is_stalled != std::mem::replace(&mut circuit.looks.is_reported_as_stalled, is_stalled) {
            let circuit = &circuit.name;
            match is_stalled {
                true => {
                    tracing::error!(%circuit, "the key's file system does not answer; what is in memory of the key goes on serving")
                }
                false => tracing::info!(%circuit, "the key's file system answers again"),
            }
        }

        let occasion = Occasion {
            is_requested: circuit.looks.requested > circuit.looks.started,
            is_serving: circuit.is_serving(),
        };
        let looks = &mut circuit.looks;
        let is_due = looks
            .last_start
            .is_some_and(|start| start.elapsed() >= config.intervals.files);
        let is_watched = (circuit.usage.is_wanted || circuit.files.problem.is_some()) && is_due;
        if looks.started == looks.finished && (occasion.is_requested || is_watched) {
            looks.started += 1;
            (looks.last_start, looks.awaits_stamps) = (Some(Instant::now()), true);
            self.spawn("cuzk-files", move |shared| {
                look(shared, number, &*origin, occasion)
            });
        }
    }

    /// A process that cannot start threads cannot prove either, so this waits until it can.
    fn spawn(&self, name: &str, work: impl FnOnce(&Shared) + Send + 'static) {
        let work = Arc::new(parking_lot::Mutex::new(Some(work)));
        loop {
            let (shared, work) = (self.shared.clone(), work.clone());
            let run = move || work.lock().take().map(|work| work(&shared));
            match std::thread::Builder::new().name(name.into()).spawn(run) {
                Ok(_) => return,
                Err(_) => std::thread::sleep(self.shared.config.intervals.round),
            }
        }
    }
}

/// A panic fails only the jobs that wait for this work.
fn without_panic<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let aborted = |_| Error::Aborted("the loading of a key panicked".into());
    catch_unwind(AssertUnwindSafe(work)).map_err(aborted)?
}

fn test_if_failed(shared: &Shared, device: usize, outcome: &Result<(), Error>) {
    if let Err(Error::Device(DeviceError::Cuda(_))) = outcome {
        shared.devices[device].self_test();
    }
}

fn look(shared: &Shared, number: u64, origin: &dyn KeyOrigin, occasion: Occasion) {
    let now = stamps(&shared.config, origin);
    let (name, mut files) = {
        let mut state = shared.state.lock();
        let circuit = state.circuit(number);
        circuit.looks.awaits_stamps = false;
        (circuit.name.clone(), circuit.files.clone())
    };
    let updated = without_panic(|| {
        files.update(&shared.config, &name, origin, now, occasion);
        Ok(())
    });
    files.problem = updated.err().map(Arc::new).or(files.problem);
    // The old files are closed after the lock is released.
    let _old = shared.change(|state| {
        let circuit = state.circuit(number);
        circuit.looks.finished += 1;
        std::mem::replace(&mut circuit.files, files)
    });
}

fn resize_arena(shared: &Shared, device: usize, size: ArenaSize, token: &JobToken) {
    let on_device = &shared.devices[device].device;
    let outcome = without_panic(|| Ok(on_device.set_arena(size, &shared.memory.keys, token)?));
    test_if_failed(shared, device, &outcome);
    shared.change(|state| match state.arenas[device].mover.finish(outcome) {
        Some(Ok(())) => state.arenas[device].size = size,
        Some(Err(error)) => state.arenas[device].failure = Some((size, error)),
        None => state.doubts_free_memory = true,
    });
}

fn time_kernels(shared: &Shared, device: usize, token: &JobToken) {
    let outcome = without_panic(|| Ok(shared.devices[device].device.time_kernels(token)?));
    let limits = outcome.as_ref().ok().copied().flatten();
    match &outcome {
        Ok(_) => {
            tracing::debug!(device, timing = ?limits.map(DeviceLimits::timing), "timed the kernels")
        }
        Err(Error::Device(DeviceError::Cancelled)) => {}
        Err(error) => tracing::warn!(device, "cannot time the kernels: {error}"),
    }
    test_if_failed(shared, device, &outcome.map(drop));
    shared.change(|state| state.arenas[device].timer.finish(limits));
}

/// Frees a copy here and not on a worker, because that takes seconds.
fn unload(shared: &Shared, number: u64, device: usize, copy: Arc<LoadedCopy>) {
    while Arc::strong_count(&copy) > 1 {
        std::thread::sleep(UNLOAD_POLL);
    }
    drop(copy);
    shared.change(|state| state.circuit(number).slots[device].mover.finish(Ok(())));
}

/// One attempt to load a key on a device, or to move it there.
struct Placing {
    number: u64,
    device: usize,
    points: Arc<KeyPoints>,
    layout: KeyLayout,
    token: JobToken,
}

impl Placing {
    fn run(self, shared: &Shared, mut copy: Option<Arc<LoadedCopy>>) {
        let key = &self.points.key;
        let outcome = without_panic(|| self.place(shared, &mut copy).map_err(|e| key.blame(e)));
        test_if_failed(shared, self.device, &outcome);
        // A copy that has failed is freed after the lock is released.
        shared.change(|state| self.record(state, copy.as_ref(), outcome));
    }

    fn place(
        &self,
        shared: &Shared,
        copy: &mut Option<Arc<LoadedCopy>>,
    ) -> Result<(), DeviceError> {
        let KeyPoints { key, source, .. } = &*self.points;
        if let Some(copy) = copy {
            return copy.on_device.place(&self.layout, &self.token);
        }
        let device = &*shared.devices[self.device].device;
        let request = LoadRequest {
            shape: &key.shape,
            dimensions: &key.dimensions,
            source,
            shared: &self.points.shared,
            host: &shared.memory.keys,
            token: &self.token,
        };
        let on_device = match shared.g2_pool.as_ref().filter(|_| key.host_g2_bytes > 0) {
            Some(pool) => pool.load(device, request)?,
            None => device.load(request)?,
        };
        let copy = copy.insert(Arc::new(LoadedCopy {
            on_device,
            points: self.points.clone(),
            rejections: 0.into(),
        }));
        copy.on_device.place(&self.layout, &self.token)
    }

    fn record(
        &self,
        state: &mut KeysState,
        copy: Option<&Arc<LoadedCopy>>,
        outcome: Result<(), Error>,
    ) {
        let (device, key) = (self.device, &self.points.key);
        let circuit = state.circuit(self.number);
        if let Some(error) = outcome
            .as_ref()
            .err()
            .filter(|e| key.is_about_derived_file(e))
        {
            circuit.set_derived_aside(key, Some(error));
        }
        let (name, slot) = (&circuit.name, &mut circuit.slots[device]);
        let was_serving = slot.serving().is_some();
        match (slot.mover.finish(outcome), copy.cloned()) {
            (None, copy) => {
                if !was_serving {
                    slot.state = copy.map(SlotState::Loading).unwrap_or_default();
                }
                state.doubts_free_memory = true;
            }
            // A key that could not be moved stays as it is, since it reads from its file what it lacks.
            (Some(outcome), Some(copy)) if was_serving || outcome.is_ok() => {
                let placement = copy.on_device.placement();
                match outcome {
                    Ok(()) if was_serving => {
                        tracing::info!(key = %name, device, ?placement, "moved the key")
                    }
                    Ok(()) => circuit.usage.start_turn(),
                    Err(error) => {
                        tracing::warn!(key = %name, device, "cannot move the key: {error}")
                    }
                }
                slot.state = SlotState::Ready(copy, self.layout.clone());
            }
            (Some(outcome), _) => {
                let failed = |error| SlotState::Failed(self.points.clone(), error);
                slot.state = outcome.err().map(failed).unwrap_or_default();
            }
        }
    }
}
