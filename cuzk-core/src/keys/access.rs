//! How jobs reach the key manager. They say what they need, and wait until it has brought that about.

use std::sync::atomic::Ordering;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cuzk_gpu::{G2Pool, GpuProfile, JobToken, QueueOrder, Reservation};
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::circuit::Circuit;
use super::manager::Manager;
use super::proving_key::ProvingKey;
use super::slot::{LoadedCopy, SlotState};
use super::state::{KeysState, Prospect, Shared};
use super::watch::{warn_of_derived, KeyFiles};
use crate::job::devices::DevicePool;
use crate::job::host_memory::HostMemory;
use crate::{CircuitStatus, Config, Error, KeyProblem, KeyStatus, Priority};

/// A key is read from its file again once one of its copies has made this many proofs that did not verify.
const MOST_REJECTIONS: u32 = 2;
/// The plan has no time for the CPU. With this one it gets a partition only when the GPUs are far behind.
const CPU_PARTITION_TIME: Duration = Duration::from_secs(60);
/// How long an engine that is dropped waits for its moves to stop. One may hang on its disk.
const STOP_PATIENCE: Duration = Duration::from_secs(30);

/// Owns every key of an engine. Dropping it unloads them.
pub(crate) struct KeyManager {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl KeyManager {
    pub fn start(
        config: &Config,
        devices: Arc<DevicePool>,
        memory: Arc<HostMemory>,
    ) -> Result<Self, Error> {
        let contention = config.contention;
        let g2_pool = || {
            G2Pool::new(
                contention.g2_threads,
                contention.pin_g2_threads,
                contention.yield_to_g2,
            )
        };
        let state = KeysState {
            arenas: devices.iter().map(|_| Default::default()).collect(),
            ..KeysState::default()
        };
        let shared = Arc::new(Shared {
            config: config.clone(),
            devices,
            memory,
            g2_pool: contention.g2_on_cpu.then(g2_pool).transpose()?,
            state: Mutex::new(state),
            wake: Condvar::new(),
            rounds: watch::Sender::new(()),
        });
        let manager = Manager::new(shared.clone())?;
        let thread = std::thread::Builder::new().name("cuzk-keys".into());
        let thread = thread.spawn(|| manager.run());
        let thread =
            thread.map_err(|error| Error::Aborted(format!("cannot start a thread: {error}")))?;
        Ok(Self {
            shared,
            thread: Some(thread),
        })
    }

    /// Adds a circuit that stays with this file, and that is unloaded when the result is dropped. This
    /// looks for its derived key, and so blocks the thread.
    pub fn register(&self, priority: Priority, stock: Arc<ProvingKey>) -> CircuitHandle {
        let shared = self.shared.clone();
        let name = stock.path().to_string_lossy().into_owned();
        let files = KeyFiles::fixed(&shared.config, &name, stock);
        let circuit = Circuit::new(name, priority, files, shared.devices.len());
        let number = shared.state.lock().add(circuit);
        CircuitHandle { shared, number }
    }

    /// The circuit of this name whose files are watched. It is added if it is new, and never removed.
    #[cfg(feature = "filecoin")]
    pub fn watched<Origin: super::KeyOrigin + 'static>(
        &self,
        name: String,
        priority: Priority,
        origin: impl FnOnce() -> Origin,
    ) -> CircuitHandle {
        let shared = self.shared.clone();
        let mut state = self.shared.state.lock();
        let is_it = |circuit: &Circuit| circuit.origin.is_some() && circuit.name == name;
        let known = state.circuits.iter().find(|(_, circuit)| is_it(circuit));
        let number = known.map(|(&number, _)| number).unwrap_or_else(|| {
            let mut circuit =
                Circuit::new(name, priority, KeyFiles::default(), shared.devices.len());
            circuit.origin = Some(Arc::new(origin()));
            state.add(circuit)
        });
        CircuitHandle { shared, number }
    }

    pub fn status(&self) -> (Vec<CircuitStatus>, Vec<KeyStatus>) {
        let state = self.shared.state.lock();
        let circuits = state
            .circuits
            .values()
            .filter(|circuit| !circuit.is_dropped);
        let statuses = circuits
            .clone()
            .map(|circuit| circuit.status(&self.shared.config));
        (
            statuses.collect(),
            circuits
                .flat_map(|circuit| {
                    circuit.key_statuses(|points, device| state.forecast(points, device))
                })
                .collect(),
        )
    }

    /// What the plan assumes of a GPU.
    pub fn profile(&self, device: usize) -> Option<GpuProfile> {
        self.shared.state.lock().plan.as_ref()?.profile(device)
    }

    /// Has the free memory measured again, and waits a moment.
    pub async fn pause_for_memory(&self) {
        self.shared.state.lock().doubts_free_memory = true;
        let end = Instant::now() + self.shared.config.intervals.round;
        self.shared
            .until(|_| (Instant::now() >= end).then_some(()))
            .await;
    }

    /// Takes host memory from keys, as far as their deadlines allow. If a key comes to need it, the
    /// token is cancelled.
    pub async fn borrow(&self, bytes: usize, token: &JobToken) -> Result<Loan, Error> {
        self.shared
            .change(|state| state.loans.push((bytes, token.clone())));
        let mut loan = Loan {
            shared: self.shared.clone(),
            number: token.number(),
            reservation: None,
        };
        let granted = |state: &mut KeysState| {
            state
                .loans
                .first()
                .filter(|(_, first)| first.number() == token.number())?;
            match state.plan.as_ref()?.loan(bytes)? {
                Ok(()) => self.shared.memory.keys.reserve(bytes).ok().map(Ok),
                Err(shortage) if shortage.is_permanent => Some(Err(Error::Device(shortage.into()))),
                Err(shortage) => Some(Err(Error::MemoryTaken(shortage.into()))),
            }
        };
        loan.reservation = Some(self.shared.until(granted).await?);
        Ok(loan)
    }
}

impl Drop for KeyManager {
    fn drop(&mut self) {
        self.shared.change(|state| state.is_stopping = true);
        // This fails only if the thread has panicked.
        let _ = self.thread.take().map(JoinHandle::join);
        let mut state = self.shared.state.lock();
        let slots = state.circuits.values().flat_map(|circuit| &circuit.slots);
        slots
            .flat_map(|slot| &slot.mover.running)
            .for_each(|(_, token)| token.cancel());
        state.running_timings().for_each(JobToken::cancel);
        let is_busy =
            |state: &mut KeysState| state.is_moving() || state.running_timings().count() > 0;
        (self.shared.wake).wait_while_for(&mut state, is_busy, STOP_PATIENCE);
        let slots = state
            .circuits
            .values_mut()
            .flat_map(|circuit| &mut circuit.slots);
        let copies: Vec<_> = slots.map(|slot| std::mem::take(&mut slot.state)).collect();
        drop(state);
        drop(copies);
    }
}

/// Host memory that the plan has taken from keys. They get it back when this is dropped.
pub(crate) struct Loan {
    shared: Arc<Shared>,
    number: u64,
    reservation: Option<Reservation>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.reservation = None;
        (self.shared).change(|state| {
            state
                .loans
                .retain(|(_, token)| token.number() != self.number)
        });
    }
}

/// One circuit. None of its methods touches a disk or a device.
pub(crate) struct CircuitHandle {
    shared: Arc<Shared>,
    number: u64,
}

impl CircuitHandle {
    fn read<T>(&self, read: impl FnOnce(&mut Circuit) -> T) -> T {
        read(self.shared.state.lock().circuit(self.number))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Circuit) -> T) -> T {
        self.shared
            .change(|state| change(state.circuit(self.number)))
    }

    pub fn name(&self) -> String {
        self.read(|circuit| circuit.name.clone())
    }

    /// The stock key, if the circuit's current key is loaded and works.
    #[cfg(feature = "filecoin")]
    pub fn stock_key_if_serving(&self) -> Option<Arc<ProvingKey>> {
        self.read(|circuit| circuit.files.stock.clone().filter(|_| circuit.is_serving()))
    }

    /// Has the files looked at now, and returns the stock key.
    #[cfg(feature = "filecoin")]
    pub async fn look(&self) -> Result<Arc<ProvingKey>, Error> {
        let look = self.change(|circuit| {
            circuit.looks.requested = circuit.looks.started + 1;
            circuit.looks.requested
        });
        let outcome = |state: &mut KeysState| {
            let circuit = state.circuit(self.number);
            let stock = || {
                circuit
                    .files
                    .stock
                    .clone()
                    .ok_or_else(|| problem_of(circuit))
            };
            (circuit.looks.finished >= look).then(stock)
        };
        self.shared.until(outcome).await
    }

    /// The key that new work gets.
    #[cfg(any(feature = "filecoin", test))]
    pub fn key(&self) -> Option<Arc<ProvingKey>> {
        self.read(|circuit| circuit.key().cloned())
    }

    /// Says that a job needs the key for this many partitions, until the result is dropped.
    pub fn add_job(&self, token: &JobToken, partitions: usize) -> Interest<'_> {
        let job = token.queue_order();
        self.change(|circuit| circuit.usage.add_job(job, partitions, Instant::now()));
        Interest { circuit: self, job }
    }

    /// Has the key loaded whenever its files are good, ahead of all keys that no job waits for.
    #[cfg(any(feature = "filecoin", test))]
    pub fn keep(&self) {
        self.change(|circuit| (circuit.usage.is_kept, circuit.usage.is_wanted) = (true, true));
    }

    /// Stops keeping the key, and unloads it unless a job needs it. Returns whether it was unloaded.
    #[cfg(any(feature = "filecoin", test))]
    pub async fn evict(&self) -> bool {
        let was_loaded = self.change(|circuit| {
            let was_loaded = circuit.is_loaded();
            circuit.usage.is_kept = false;
            circuit.usage.is_wanted = !circuit.usage.jobs.is_empty();
            if !circuit.usage.is_wanted {
                circuit.discard_copies();
                circuit.bad_derived = Default::default();
            }
            was_loaded
        });
        let is_unloaded = |state: &mut KeysState| match state.circuit(self.number) {
            circuit if circuit.usage.is_wanted => Some(false),
            circuit => circuit
                .slots
                .iter()
                .all(|slot| slot.is_empty())
                .then_some(true),
        };
        self.shared.until(is_unloaded).await && was_loaded
    }

    /// The devices that can prove with this key now, each with the time that the plan expects a partition
    /// to take there.
    pub fn devices_with(&self, key: &Arc<ProvingKey>) -> Vec<(usize, Duration)> {
        let with_time = |device| {
            let copy = self.copy(key, device)?;
            let forecast = self.shared.state.lock().forecast(&copy.points, device)?;
            Some((
                device,
                forecast.time_per_partition.unwrap_or(CPU_PARTITION_TIME),
            ))
        };
        self.shared
            .devices
            .in_service()
            .filter_map(with_time)
            .collect()
    }

    pub fn copy(&self, key: &Arc<ProvingKey>, device: usize) -> Option<Arc<LoadedCopy>> {
        let state = self.shared.state.lock();
        let copy = state.usable_copy(self.number, device);
        copy.filter(|copy| Arc::ptr_eq(&copy.points.key, key))
            .cloned()
    }

    /// Notes that satisfying witnesses gave no valid proof on these devices, and says whether one of
    /// their copies has now done that too often.
    pub fn record_rejection(&self, key: &Arc<ProvingKey>, devices: &[usize]) -> bool {
        let copies = devices.iter().filter_map(|&device| self.copy(key, device));
        let counts = copies.map(|copy| copy.rejections.fetch_add(1, Ordering::Relaxed) + 1);
        counts.max() >= Some(MOST_REJECTIONS)
    }

    /// Has the key read anew on all devices, since they share its pinned chunks, unless the copies that
    /// failed have gone meanwhile or their devices are out of service.
    pub fn reload_if_suspect(&self) {
        self.change(|circuit| {
            let mut copies = self.shared.devices.in_service().filter_map(|device| circuit.copy(device));
            if copies.any(|copy| copy.rejections.load(Ordering::Relaxed) >= MOST_REJECTIONS) {
                tracing::warn!(key = %circuit.name, "two proofs did not verify; loading the key anew");
                circuit.discard_copies();
            }
        });
    }

    /// Lets the stock key serve in place of this derived one, and says whether that is a change. A
    /// warning names the `cause`, if it is known that the derived key is bad.
    pub fn set_derived_aside(&self, key: &Arc<ProvingKey>, cause: Option<&Error>) -> bool {
        self.change(|circuit| circuit.set_derived_aside(key, cause))
    }

    /// Says that a derived key which was set aside is bad, since the stock key has done its work.
    pub fn blame_derived(&self, key: &ProvingKey) {
        let problem =
            "its proof did not verify, but the stock key's did; move it away and derive it again";
        warn_of_derived(
            &self.name(),
            &KeyProblem::Damaged(problem.into()).of(key.path()),
        );
    }

    /// Lets a derived key that was set aside serve again.
    pub fn restore_derived(&self) {
        self.change(|circuit| circuit.bad_derived = Default::default());
    }

    /// Notes how a job has ended. After a failure that the key may be to blame for, the loaded key no
    /// longer outlives its files, until it has made a good proof.
    pub fn record_outcome(&self, outcome: Result<(), &Error>) {
        self.read(|circuit| match outcome {
            Ok(()) => (circuit.has_proved, circuit.has_failed) = (true, false),
            Err(Error::Rejected { .. } | Error::Key { .. }) => circuit.has_failed = true,
            Err(_) => {}
        });
    }

    /// Whether any proof with this circuit's keys has verified.
    pub fn has_proved(&self) -> bool {
        self.read(|circuit| circuit.has_proved)
    }
}

impl Drop for CircuitHandle {
    fn drop(&mut self) {
        if self.read(|circuit| circuit.origin.is_none()) {
            self.change(|circuit| (circuit.is_dropped, circuit.usage.is_wanted) = (true, false));
        }
    }
}

fn problem_of(circuit: &Circuit) -> Error {
    let problem = circuit.files.problem.as_deref();
    problem.map_or_else(
        || Error::Aborted("the key has not been opened".into()),
        Error::duplicate,
    )
}

/// A job's need of a circuit's key. While it lasts, the manager loads the key and keeps it.
pub(crate) struct Interest<'a> {
    pub circuit: &'a CircuitHandle,
    job: QueueOrder,
}

impl Interest<'_> {
    /// The current key, if some device can prove with it now.
    pub fn key_if_ready(&self) -> Option<Arc<ProvingKey>> {
        let key = self.circuit.read(|circuit| circuit.key().cloned());
        key.filter(|key| !self.circuit.devices_with(key).is_empty())
    }

    /// Waits until one device can prove with the current key or, with `everywhere`, until the key is
    /// where the plan has it on all devices. [`Error::MemoryTaken`] says that a later call may succeed.
    pub async fn wait_for_key(&self, everywhere: bool) -> Result<Arc<ProvingKey>, Error> {
        let CircuitHandle { shared, number } = self.circuit;
        shared.change(|state| {
            state
                .arenas
                .iter_mut()
                .for_each(|arena| arena.failure = None);
            for slot in &mut state.circuit(*number).slots {
                if let SlotState::Failed(..) = slot.state {
                    slot.state = SlotState::Absent;
                }
            }
        });
        let outcome = |state: &mut KeysState| {
            let circuit = &state.circuits[number];
            let Some(key) = circuit.key().cloned() else {
                return Some(Err(problem_of(circuit)));
            };
            let (mut is_ready, mut is_pending, mut failure) = (false, false, Error::NoDevice);
            for device in shared.devices.in_service() {
                match state.prospect(*number, device) {
                    Prospect::Ready { is_settled } => {
                        is_ready = true;
                        is_pending |= !is_settled;
                    }
                    Prospect::Loading => is_pending = true,
                    Prospect::Waiting(error) => failure = error,
                    Prospect::Failed(error) if matches!(failure, Error::NoDevice) => {
                        failure = error
                    }
                    Prospect::Failed(_) => {}
                }
            }
            match is_pending && (everywhere || !is_ready) {
                true => None,
                false => Some(is_ready.then_some(key).ok_or(failure)),
            }
        };
        shared.until(outcome).await
    }
}

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        (self.circuit).change(|circuit| circuit.usage.remove_job(self.job, Instant::now()));
    }
}
