//! The state that all of an engine's jobs share.

use std::sync::Arc;

use cuzk_gpu::Device;

use super::admission::Admission;
use super::devices::DevicePool;
use super::host_memory::HostMemory;
use super::semaphore::PrioritySemaphore;
use crate::keys::KeyManager;
use crate::prove::batching::SharingGroups;
use crate::prove::recycler::WitnessRecycler;
use crate::{Config, Error};

pub(crate) struct Scheduler {
    pub config: Config,
    pub admission: Admission,
    pub memory: Arc<HostMemory>,
    /// Bounds how many requests are checked at once.
    pub checking: PrioritySemaphore,
    pub keys: KeyManager,
    pub devices: Arc<DevicePool>,
    /// For each priority, bounds the groups that hold memory for witnesses. An urgent job therefore
    /// waits for the memory of no more groups than can work at once.
    pub groups: [PrioritySemaphore; 4],
    pub sharing_groups: SharingGroups,
    pub recycler: WitnessRecycler,
    #[cfg(feature = "filecoin")]
    pub aggregation_powers: parking_lot::Mutex<Option<Arc<AggregationPowers>>>,
}

/// As much of the reference string for aggregation as any aggregate needs.
#[cfg(feature = "filecoin")]
type AggregationPowers = bellperson::groth16::aggregate::GenericSRS<blstrs::Bls12>;

impl Scheduler {
    pub fn new(config: Config, devices: Vec<Arc<dyn Device>>) -> Result<Arc<Self>, Error> {
        let groups_per_priority = config.workers.max(2) * devices.len();
        let gpus = devices.iter().filter(|device| device.memory().is_some());
        let memory = Arc::new(HostMemory::for_config(&config, gpus.count()));
        let devices = Arc::new(DevicePool::new(devices, config.workers));
        Ok(Arc::new(Self {
            admission: Admission::new(config.queue_limit),
            checking: PrioritySemaphore::new("checking", [2, 2, 3, 4]),
            keys: KeyManager::start(&config, devices.clone(), memory.clone())?,
            groups: [(); 4].map(|()| PrioritySemaphore::new("groups", [groups_per_priority; 4])),
            sharing_groups: SharingGroups::default(),
            recycler: WitnessRecycler::new(memory.recycled_bytes, config.contention.reaper),
            #[cfg(feature = "filecoin")]
            aggregation_powers: Default::default(),
            memory,
            devices,
            config,
        }))
    }

    /// The bytes of the host budget that are reserved.
    pub fn host_memory_used(&self) -> usize {
        self.memory.used() + self.recycler.bytes()
    }
}
