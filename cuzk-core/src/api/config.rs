//! How an engine is set up, and how it reports on long work.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cuzk_gpu::{Device, Imitation};
use parking_lot::Mutex;

use crate::api::timeline::{Event, Timeline};
use crate::{Contention, DeviceChoice, Label};

/// How far a long task has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, for people to read.
    pub task: &'a str,
    /// The work done, in the task's own unit. It never falls.
    pub done: u64,
    /// The value of `done` at the end.
    pub total: u64,
}

impl Progress<'_> {
    /// The `task` of a derivation.
    pub const DERIVING: &'static str = "deriving the key";
    pub(crate) const HASHING: &'static str = "checking the key's digest";
    pub(crate) const CHECKING_DERIVED: &'static str = "checking the derived key";

    /// Whether the task takes minutes for a large key.
    pub fn is_long(&self) -> bool {
        [Self::DERIVING, Self::HASHING, Self::CHECKING_DERIVED].contains(&self.task)
    }
}

type Observer = Arc<dyn Fn(Progress<'_>) + Send + Sync>;
type DeviceWrapper = Arc<dyn Fn(Arc<dyn Device>) -> Arc<dyn Device> + Send + Sync>;

/// The settings of an [`Engine`](crate::Engine). Start from the default.
///
/// The default takes every usable GPU, or the CPU if the machine has none. Each method changes one setting.
///
/// ```
/// use cuzk_core::{Config, DeviceChoice, Engine};
///
/// let config = Config::default()
///     .device(DeviceChoice::Cpu)
///     .host_memory(4 << 30)
///     .queue_limit(64);
/// let status = Engine::new(config)?.status();
/// assert_eq!((status.devices.len(), status.host_memory_budget), (1, 4 << 30));
/// # Ok::<(), cuzk_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Config {
    pub(crate) devices: Vec<DeviceChoice>,
    pub(crate) device_memory: Option<usize>,
    pub(crate) device_memory_reserve: Option<usize>,
    pub(crate) host_memory: Option<usize>,
    derived_keys: Option<PathBuf>,
    pub(crate) queue_limit: usize,
    pub(crate) workers: usize,
    pub(crate) contention: Contention,
    pub(crate) key_idle: Duration,
    pub(crate) intervals: Intervals,
    pub(crate) shares_passes: bool,
    pub(crate) timeline: Option<Timeline>,
    observer: Option<Observer>,
    pub(crate) device_wrapper: Option<DeviceWrapper>,
    pub(crate) imitation: Option<Imitation>,
    #[cfg(feature = "filecoin")]
    pub(crate) params: crate::keys::params_dir::ParamsDir,
}

/// How often the engine does things by itself, and how long it waits. Only tests change them.
#[derive(Clone, Copy)]
pub(crate) struct Intervals {
    /// From one round of the key manager to the next, if nothing wakes it.
    pub round: Duration,
    /// From one look at a key's files to the next.
    pub files: Duration,
    /// A look that has had no answer for this long is reported.
    pub stall: Duration,
    /// From one measurement of the free memory to the next.
    pub memory: Duration,
    /// From one timing of a GPU's kernels to the next.
    pub timing: Duration,
    /// How long a job waits for memory that other programs hold.
    pub memory_wait: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            devices: Vec::new(),
            device_memory: None,
            device_memory_reserve: None,
            host_memory: None,
            derived_keys: None,
            queue_limit: 1024,
            workers: 2,
            contention: Contention::default(),
            key_idle: Duration::from_secs(5 * 60),
            intervals: Intervals {
                round: Duration::from_millis(100),
                files: Duration::from_secs(1),
                stall: Duration::from_secs(10),
                memory: Duration::from_secs(5),
                timing: Duration::from_secs(10 * 60),
                memory_wait: Duration::from_secs(10 * 60),
            },
            shares_passes: true,
            timeline: None,
            observer: None,
            device_wrapper: None,
            imitation: None,
            #[cfg(feature = "filecoin")]
            params: Default::default(),
        }
    }
}

impl Config {
    /// Adds a device. With none added, the engine takes every usable GPU or, if the machine has no
    /// GPU, the CPU.
    pub fn device(mut self, device: DeviceChoice) -> Self {
        if !self.devices.contains(&device) {
            self.devices.push(device);
        }
        self
    }

    /// Has every GPU stand in for a lesser card, for benchmarks.
    #[doc(hidden)]
    pub fn imitate(mut self, imitation: Imitation) -> Self {
        self.imitation = Some(imitation);
        self
    }

    /// Caps the bytes used on each GPU, and lets the engine use all of them that make it any faster.
    ///
    /// With neither this nor [`Self::device_memory_reserve`], the engine takes what other programs
    /// leave free, less up to 10 GiB that would gain it little.
    pub fn device_memory(mut self, bytes: u64) -> Self {
        self.device_memory = Some(bytes.try_into().unwrap_or(usize::MAX));
        self
    }

    /// Leaves this many bytes of each GPU to other programs, such as Curio's tree building, whether
    /// they use them at the moment or not. The engine uses all the rest that makes it any faster.
    pub fn device_memory_reserve(mut self, bytes: u64) -> Self {
        self.device_memory_reserve = Some(bytes.try_into().unwrap_or(usize::MAX));
        self
    }

    /// Whether the engine decides by itself how much of a GPU it leaves to other programs.
    pub(crate) fn leaves_room(&self) -> bool {
        self.device_memory.is_none() && self.device_memory_reserve.is_none()
    }

    /// Names the directory of derived keys, which give the same proofs with less work.
    ///
    /// The key that is derived from the file `NAME` is `NAME.derived` in this directory. It is looked
    /// for when a circuit is registered, and every few seconds for a Filecoin circuit. If it is damaged,
    /// or belongs to another circuit or key, a warning through `tracing` names it and the stock key serves.
    pub fn derived_keys(mut self, directory: impl Into<PathBuf>) -> Self {
        self.derived_keys = Some(directory.into());
        self
    }

    /// Where the key that is derived from this stock key belongs, if there is a directory for it.
    pub(crate) fn derived_key_path(&self, stock: &Path) -> Option<PathBuf> {
        let mut name = stock.file_name()?.to_owned();
        name.push(".derived");
        Some(self.derived_keys.as_ref()?.join(name))
    }

    /// Sets the host's budget for requests, witnesses and keys, in bytes. The default is most of
    /// what is available, within the limits of the process's control groups. It grows when other
    /// programs give memory back.
    pub fn host_memory(mut self, bytes: u64) -> Self {
        self.host_memory = Some(bytes.try_into().unwrap_or(usize::MAX));
        self
    }

    /// Sets the most jobs that may wait or run, 1,024 by default. Further ones are refused as busy.
    /// The last eighth is reserved for critical jobs, and the eighth before it for high and critical
    /// ones.
    pub fn queue_limit(mut self, jobs: usize) -> Self {
        self.queue_limit = jobs;
        self
    }

    /// Sets the number of worker threads for each device, from 1 to 64. With the default of two, one
    /// computes the next witness or finishes a proof while the other runs kernels. Each device
    /// has one more for high and critical jobs, and another for critical ones.
    pub fn workers_per_device(mut self, workers: usize) -> Self {
        self.workers = workers.clamp(1, 64);
        self
    }

    /// Sets the options that reduce contention for the host's cores and memory bus.
    pub fn contention(mut self, controls: Contention) -> Self {
        self.contention = controls;
        self
    }

    /// Sets how long a key must have been idle before it gives its memory to keys that are in use.
    /// The default is five minutes.
    pub fn evict_keys_after(mut self, idle: Duration) -> Self {
        self.key_idle = idle;
        self
    }

    /// Has `observer` called at the start and the end of every stage. It runs on the engine's
    /// threads, so it should be quick.
    pub fn timeline(self, observer: impl Fn(Event) + Send + Sync + 'static) -> Self {
        self.labelled_timeline(move |event, _| observer(event))
    }

    /// The same for an observer that is also given the job's label.
    pub fn labelled_timeline(
        mut self,
        observer: impl Fn(Event, Option<&Label>) + Send + Sync + 'static,
    ) -> Self {
        self.timeline = Some(Arc::new(observer));
        self
    }

    /// Has `observer` called, from any thread, as keys are made, checked or loaded and as
    /// partitions are proved.
    pub fn progress(mut self, observer: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Replaces each device that the engine opens by what `wrap` makes of it. This is for soak tests,
    /// and is not part of the stable API.
    #[doc(hidden)]
    pub fn wrap_devices(
        mut self,
        wrap: impl Fn(Arc<dyn Device>) -> Arc<dyn Device> + Send + Sync + 'static,
    ) -> Self {
        self.device_wrapper = Some(Arc::new(wrap));
        self
    }

    /// Keeps jobs from sharing passes over a key. This is for the benchmark that measures their gain,
    /// and is not part of the stable API.
    #[doc(hidden)]
    pub fn without_shared_passes(mut self) -> Self {
        self.shares_passes = false;
        self
    }

    /// Creates a task whose progress is reported from the first call of [`Task::advance`] on.
    pub(crate) fn task(&self, name: &'static str, total: u64) -> Task {
        Task {
            observer: self.observer.clone(),
            name,
            done: Mutex::new(0),
            total,
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("devices", &self.devices)
            .finish_non_exhaustive()
    }
}

/// A long-running task, which reports to the observer of [`Config::progress`].
pub(crate) struct Task {
    observer: Option<Observer>,
    name: &'static str,
    done: Mutex<u64>,
    total: u64,
}

impl Task {
    pub fn advance(&self, by: u64) {
        let Some(observer) = &self.observer else {
            return;
        };
        let mut done = self.done.lock();
        // A key that streams from its file goes on being read after its loading has ended.
        if *done == self.total {
            return;
        }
        *done = self.total.min(*done + by);
        observer(Progress {
            task: self.name,
            done: *done,
            total: self.total,
        });
    }
}
