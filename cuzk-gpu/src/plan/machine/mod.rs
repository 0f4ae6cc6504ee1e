//! One plan for the machine: each GPU's arena, and the place of every chunk of every key.
//!
//! The plan is a pure function of the keys, their expected demand, the budgets and the speed of the
//! files. It is made in four steps:
//!
//! 1. `forms` chooses the coordinates of each key, and with them the kernels that add its points.
//! 2. `admission` sets aside the least memory that each key needs on each device, then the memory
//!    that deadlines need, and then a loan for deriving a key.
//! 3. `division` divides each GPU's memory between its arena, chunks and other programs, by
//!    estimating the time of the expected work for each division.
//! 4. `ranking` gives the GPUs and then pinned memory to the chunks that save the most seconds for
//!    each byte.

mod admission;
mod division;
mod forms;
pub(super) mod inputs;
mod ranking;

use std::time::Duration;

use rayon::prelude::*;

use self::admission::Admission;
use self::division::Division;
use self::inputs::{ArenaSize, Machine, PlannedKey, Shortage};
use self::ranking::Holdings;
use super::dimensions::Location;
use super::footprint::{KeyLayout, ProofFootprint};
use super::limits::DeviceLimits;
use crate::Forecast;

/// One key on one device.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyPlan {
    /// Where its chunks lie.
    pub layout: KeyLayout,
    /// What proving with it takes.
    pub forecast: Forecast,
    /// The smallest arena in which it proves.
    pub least_arena_bytes: usize,
}

/// Where everything lies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MachinePlan {
    /// For each device. That of the host's processors is empty.
    pub arenas: Vec<ArenaSize>,
    /// For each key in the order given, and within that for each device.
    pub keys: Vec<Vec<Result<KeyPlan, Shortage>>>,
    /// Why the loan is not granted, if it is not.
    pub loan_shortage: Option<Shortage>,
    /// For each device, all of its own memory that the plan takes.
    pub device_bytes: Vec<usize>,
    /// All the host memory that the plan takes, a granted loan included.
    pub host_bytes: usize,
}

impl MachinePlan {
    /// Plans for these keys. Where not all fit at once, the earlier ones are preferred.
    pub fn new(machine: &Machine, keys: &[PlannedKey]) -> Self {
        let admission = Admission::new(machine, keys);
        let divide = |device: usize| {
            let gpu = admission.gpus[device].as_ref()?;
            Some(Division::best(&admission, gpu, machine.leaves_room))
        };
        let devices = 0..machine.devices.len();
        let divisions: Vec<_> = devices.clone().into_par_iter().map(divide).collect();

        let gpus = || {
            admission
                .gpus
                .iter()
                .flatten()
                .zip(divisions.iter().flatten())
        };
        let spill_bytes: usize = gpus().map(|(_, division)| division.arena.spill_bytes).sum();
        let residents: Vec<_> = gpus().map(|(gpu, own)| (gpu, &own.resident)).collect();
        let host_room = admission.host_room() - spill_bytes;
        let pinned = Holdings::pinned(keys, &admission.deadline_bytes, &residents, host_room);

        let plan_key = |index: usize, device: usize| {
            admission.outcomes[index][device]?;
            let key = &keys[index];
            Ok(match (&admission.gpus[device], &divisions[device]) {
                (Some(gpu), Some(division)) => {
                    let layout = division
                        .resident
                        .layout(index, key, &pinned)
                        .in_form(gpu.keys[index].form);
                    let least = gpu.keys[index].least_arena_bytes;
                    KeyPlan::on_gpu(key, layout, gpu.profile.limits, division.arena, least)
                }
                _ => KeyPlan::on_host(key),
            })
        };
        let device_bytes = |(gpu, division): (&Option<admission::Gpu>, &Option<Division>)| {
            let (gpu, division) = gpu.as_ref().zip(division.as_ref())?;
            Some(
                gpu.taken_bytes(keys)
                    + division.arena.bytes
                    + division.resident.resident_bytes(keys),
            )
        };
        let arena = |division: &Option<Division>| Some(division.as_ref()?.arena);
        Self {
            arenas: divisions
                .iter()
                .map(arena)
                .map(Option::unwrap_or_default)
                .collect(),
            keys: (0..keys.len())
                .map(|index| {
                    devices
                        .clone()
                        .map(|device| plan_key(index, device))
                        .collect()
                })
                .collect(),
            loan_shortage: admission.loan_shortage,
            device_bytes: (admission.gpus.iter().zip(&divisions))
                .map(device_bytes)
                .map(Option::unwrap_or_default)
                .collect(),
            host_bytes: admission.host_taken + spill_bytes + pinned.pinned_bytes(keys),
        }
    }

    /// What [`Self::new`] would say of the loan, without the time that the rest of a plan takes.
    pub fn loan_shortage(machine: &Machine, keys: &[PlannedKey]) -> Option<Shortage> {
        Admission::new(machine, keys).loan_shortage
    }

    /// Whether some key or the loan would have been given memory if it had come earlier in the list.
    pub fn depends_on_order(&self) -> bool {
        let shortages = self
            .keys
            .iter()
            .flatten()
            .filter_map(|plan| plan.as_ref().err());
        shortages
            .chain(&self.loan_shortage)
            .any(|shortage| !shortage.is_permanent)
    }
}

impl KeyPlan {
    fn on_host(key: &PlannedKey) -> Self {
        let layout = KeyLayout::uniform(&key.dimensions, Location::Pinned);
        let mut forecast = Forecast::default();
        forecast.placement.host = (key.dimensions.bytes() + key.host_bytes_per_copy) as u64;
        Self {
            layout,
            forecast,
            least_arena_bytes: 0,
        }
    }

    fn on_gpu(
        key: &PlannedKey,
        layout: KeyLayout,
        limits: DeviceLimits,
        arena: ArenaSize,
        least_arena_bytes: usize,
    ) -> Self {
        let dimensions = &*key.dimensions;
        let footprint = ProofFootprint::new(layout.on(dimensions, limits), arena.bytes);
        let cost = footprint
            .map(|footprint| footprint.cost)
            .unwrap_or_default();
        let mut placement = layout.placement(dimensions);
        placement.host += key.host_bytes_per_copy as u64;
        let forecast = Forecast {
            placement,
            working_device_bytes: (arena.bytes + dimensions.circuit_bytes) as u64,
            working_host_bytes: arena.spill_bytes as u64,
            bus_bytes_per_partition: cost.bus_bytes as u64,
            memory_bytes_per_partition: cost.memory_bytes as u64,
            base_form: layout.form,
            bus_bytes_per_second: limits.bus_bytes_per_second as u64,
            time_per_partition: Duration::try_from_secs_f64(cost.seconds).ok(),
        };
        Self {
            layout,
            forecast,
            least_arena_bytes,
        }
    }
}
