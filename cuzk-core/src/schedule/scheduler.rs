//! The state that all of an engine's jobs share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use blstrs::Scalar;
use cuzk_gpu::{Device, G2Pool, KeyShape};
use cuzk_synth::Witness;
use parking_lot::Mutex;

use super::admission::Admission;
use super::blocked_loads::BlockedLoads;
use super::devices::DevicePool;
use super::key_cache::KeyCache;
use super::memory::{self, HostMemory};
use super::partition::WitnessCopies;
use super::placer::PlacerThread;
use super::recycler::WitnessRecycler;
use super::semaphore::PrioritySemaphore;
use crate::{Config, Error};

pub(crate) struct Scheduler {
    pub config: Config,
    pub admission: Admission,
    pub memory: HostMemory,
    /// When the default host budget was last compared with the memory that is available.
    budget_checked: Mutex<Instant>,
    /// Bounds how many requests are checked, or circuits compiled, at once.
    pub preparing: PrioritySemaphore,
    #[cfg(feature = "filecoin")]
    pub circuits: crate::filecoin::CircuitRegistry,
    pub keys: Arc<KeyCache>,
    pub devices: DevicePool,
    pub(super) blocked_loads: BlockedLoads,
    /// For each priority, bounds the groups that hold memory for witnesses. An urgent job therefore
    /// waits for the memory of no more groups than can work at once.
    pub(super) groups: [PrioritySemaphore; 4],
    pub(super) recycler: WitnessRecycler,
    pub(super) g2_pool: Option<Arc<G2Pool>>,
    _placers: Vec<PlacerThread>,
}

impl Scheduler {
    pub fn new(config: Config, devices: Vec<Arc<dyn Device>>) -> Result<Arc<Self>, Error> {
        let budget = config
            .host_memory
            .unwrap_or_else(|| memory::default_budget("/".as_ref(), 0));
        let contention = config.contention;
        let recycled_bytes = memory::recycled_bytes(budget, contention);
        let groups_per_priority = config.workers.max(2) * devices.len();
        let g2_pool = || {
            G2Pool::new(
                contention.g2_threads,
                contention.pin_g2_threads,
                contention.yield_to_g2,
            )
        };
        let memory = HostMemory::new(budget, recycled_bytes);
        let keys = Arc::new(KeyCache::new(devices.len()));
        let devices = DevicePool::new(devices, config.workers);
        let gpus = devices
            .iter()
            .enumerate()
            .filter(|(_, state)| state.device.memory().is_some());
        let placers = gpus.map(|(index, state)| {
            PlacerThread::start(index, state, &keys, &memory.keys, config.placement_interval)
        });
        Ok(Arc::new(Self {
            _placers: placers.collect::<Result<_, _>>()?,
            admission: Admission::new(config.queue_limit),
            memory,
            budget_checked: Mutex::new(Instant::now()),
            preparing: PrioritySemaphore::new("preparing", [2, 2, 3, 4]),
            #[cfg(feature = "filecoin")]
            circuits: Default::default(),
            keys,
            devices,
            blocked_loads: BlockedLoads::default(),
            groups: [(); 4].map(|()| PrioritySemaphore::new("groups", [groups_per_priority; 4])),
            recycler: WitnessRecycler::new(recycled_bytes, contention.reaper),
            g2_pool: contention.g2_on_cpu.then(g2_pool).transpose()?,
            config,
        }))
    }

    /// Raises a default host budget if other programs have given memory back.
    pub(super) fn follow_available_memory(&self) {
        const INTERVAL: Duration = Duration::from_secs(10);
        let mut checked = self.budget_checked.lock();
        if self.config.host_memory.is_none() && checked.elapsed() >= INTERVAL {
            *checked = Instant::now();
            let budget = memory::default_budget("/".as_ref(), self.host_memory_used());
            self.memory.grow_to(budget);
        }
    }

    /// The bytes of the host budget that are reserved.
    pub fn host_memory_used(&self) -> usize {
        self.memory.used() + self.recycler.bytes()
    }

    /// The host memory that a group of `partitions` needs. Each partition needs its witness. Each
    /// worker also needs the traces that it makes a witness from, and the device's host buffers.
    pub(super) fn group_bytes(
        &self,
        shape: &KeyShape,
        partitions: usize,
        copies: WitnessCopies,
    ) -> usize {
        let most_wide = shape.most_wide();
        let bytes_with = |wide| Witness::<Scalar>::bytes_for(shape.circuit().columns(), wide);
        let witness = bytes_with(most_wide);
        let traces = match copies {
            WitnessCopies::One => bytes_with(0),
            WitnessCopies::Two => witness,
        };
        let device_buffers = self
            .devices
            .iter()
            .map(|state| state.device.host_bytes_per_proof(shape, most_wide))
            .max();
        let workers = partitions.min(self.config.workers * self.devices.len());
        partitions * witness + workers * (traces + device_buffers.unwrap_or(0))
    }
}
