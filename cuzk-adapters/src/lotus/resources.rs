//! What the worker tells the miner's scheduler.
//!
//! The daemon schedules its own memory and GPUs, so the only limit that binds is the number of tasks.
//! The other resources are sized so that they are used up when the tasks are at that limit: the miner
//! chooses among workers by the share that is used.

use std::num::NonZeroU16;

use serde_json::{json, Map, Value};
use uuid::Uuid;

/// One task is proved, one is checked, and two are on their way from or to the miner.
const TASKS_PER_DEVICE: usize = 4;
/// Both tasks together then fill the daemon's default queue.
const MAX_DEFAULT_TASKS: usize = 32;
const POST_SLOTS: usize = 256;
const SEAL_TYPES: u64 = 20;
const MEMORY_PER_TASK: usize = 256 << 20;

/// The miner reads a worker's resources once for each session, so new resources need a new session.
#[derive(Clone)]
pub struct Offer {
    pub session: Uuid,
    /// The limit for each task and seal type.
    pub concurrent: usize,
    /// The daemon's devices; none while they are unknown.
    pub devices: Vec<String>,
}

impl Offer {
    pub fn new(concurrent: Option<NonZeroU16>, devices: Vec<String>) -> Self {
        let default = MAX_DEFAULT_TASKS.min(TASKS_PER_DEVICE * devices.len().max(1));
        Self {
            session: Uuid::new_v4(),
            concurrent: concurrent.map_or(default, |count| count.get().into()),
            devices,
        }
    }

    /// The miner fails a WinningPoSt that finds no slot, and lets a WindowPoSt wait beyond its deadline.
    pub fn for_post(&self) -> Self {
        Self {
            concurrent: POST_SLOTS,
            ..self.clone()
        }
    }

    /// The result of the method `Info`.
    pub fn info(&self, task_types: &[&str]) -> Value {
        let all_tasks = task_types.len() * self.concurrent;
        let needs = json!({
            "MinMemory": MEMORY_PER_TASK,
            "MaxMemory": MEMORY_PER_TASK,
            "BaseMinMemory": 0,
            "GPUUtilization": self.devices.len() as f64 / all_tasks as f64,
            "MaxParallelism": 1,
            "MaxParallelismGPU": 1,
            "MaxConcurrent": self.concurrent,
        });
        // A type that is left out would get the stock prover's needs.
        let by_seal_type: Map<_, _> = (0..SEAL_TYPES)
            .map(|seal_type| (seal_type.to_string(), needs.clone()))
            .collect();
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        json!({
            "Hostname": format!("cuzk@{}", host.trim()),
            "IgnoreResources": true,
            "Resources": {
                "MemPhysical": all_tasks * MEMORY_PER_TASK,
                "MemUsed": 0,
                "MemSwap": 0,
                "MemSwapUsed": 0,
                "CPUs": all_tasks,
                "GPUs": self.devices,
                "Resources": by_task_type(task_types, by_seal_type.into()),
            },
        })
    }
}

/// An object that has `value` for each of these tasks.
pub fn by_task_type(task_types: &[&str], value: Value) -> Value {
    (task_types.iter().map(|&name| (name, value.clone()))).collect()
}
