//! The plan that is in force, and when it is made anew.

use std::sync::Arc;
use std::time::Instant;

use cuzk_gpu::{ArenaSize, GpuProfile, KeyPlan, Machine, MachinePlan, PlannedKey, Shortage};

use super::circuit::Circuit;
use super::slot::KeyPoints;

/// Less GPU memory than this is not worth moving a key for.
const LEAST_GAIN_BYTES: usize = 256 << 20;

/// All that a plan is made from.
#[derive(Clone)]
pub(super) struct PlanInputs {
    /// The indices of the devices in service, which are those of `machine`.
    pub devices: Vec<usize>,
    pub machine: Machine,
    /// In the order of their rank.
    pub points: Vec<Arc<KeyPoints>>,
    pub keys: Vec<PlannedKey>,
}

/// The keys that are wanted, in the order of their rank. One that no device could load gets nothing.
pub(super) fn wanted_keys<'a>(
    circuits: impl Iterator<Item = &'a Circuit>,
) -> (Vec<Arc<KeyPoints>>, Vec<PlannedKey>) {
    let mut circuits: Vec<_> = circuits.collect();
    circuits.sort_by_key(|circuit| circuit.usage.rank(circuit.priority, circuit.is_loaded()));
    let planned = |circuit: &Circuit| {
        let points = circuit.points()?;
        let key = PlannedKey {
            name: circuit.name.clone(),
            dimensions: points.key.dimensions.clone(),
            host_bytes_per_copy: points.key.host_g2_bytes,
            file_bytes_per_second: points.key.file_bytes_per_second,
            demand: circuit.usage.demand,
            is_needed: circuit.usage.is_kept || !circuit.usage.jobs.is_empty(),
        };
        let has_hope = (circuit.slots.iter()).any(|slot| slot.failure(points).is_none());
        has_hope.then(|| (points.clone(), key))
    };
    circuits.into_iter().filter_map(planned).unzip()
}

pub(super) struct Plan {
    inputs: PlanInputs,
    result: MachinePlan,
}

impl Plan {
    /// This takes up to a second, so no lock is held meanwhile.
    pub fn new(inputs: PlanInputs) -> Self {
        let start = Instant::now();
        let result = MachinePlan::new(&inputs.machine, &inputs.keys);
        let (keys, milliseconds) = (inputs.keys.len(), start.elapsed().as_millis() as u64);
        tracing::debug!(keys, milliseconds, arenas = ?result.arenas, "made a new plan");
        Self { inputs, result }
    }

    /// Whether these inputs would give the same plan.
    pub fn holds_for(&self, new: &PlanInputs) -> bool {
        let old = &self.inputs;
        let is_unchanged = |(index, (points, key)): (usize, (&Arc<KeyPoints>, &PlannedKey))| {
            self.position(points).is_some_and(|position| {
                let has_same_rank =
                    (position, old.keys[position].is_needed) == (index, key.is_needed);
                old.keys[position].demand == key.demand
                    && (has_same_rank || !self.result.depends_on_order())
            })
        };
        (&old.devices, &old.machine, old.keys.len()) == (&new.devices, &new.machine, new.keys.len())
            && new
                .points
                .iter()
                .zip(&new.keys)
                .enumerate()
                .all(is_unchanged)
    }

    /// The profile that the next plan should assume for a GPU. Small changes are ignored, and so is a
    /// neighbour that takes only memory which this plan leaves free.
    pub fn profile_to_assume(&self, device: usize, measured: GpuProfile) -> GpuProfile {
        let Some(position) = self.device_position(device) else {
            return measured;
        };
        let assumed = self.inputs.machine.devices[position].unwrap_or(measured);
        let has_gained = measured.attainable_bytes >= assumed.attainable_bytes + LEAST_GAIN_BYTES;
        if !has_gained && measured.attainable_bytes >= self.result.device_bytes[position] {
            return GpuProfile {
                attainable_bytes: assumed.attainable_bytes,
                peak_attainable_bytes: assumed.peak_attainable_bytes,
                ..measured
            };
        }
        let is_new_peak =
            measured.attainable_bytes >= assumed.peak_attainable_bytes + LEAST_GAIN_BYTES;
        GpuProfile {
            peak_attainable_bytes: match is_new_peak {
                true => measured.attainable_bytes,
                false => assumed.peak_attainable_bytes,
            },
            ..measured
        }
    }

    fn position(&self, points: &Arc<KeyPoints>) -> Option<usize> {
        (self.inputs.points.iter()).position(|planned| Arc::ptr_eq(planned, points))
    }

    fn device_position(&self, device: usize) -> Option<usize> {
        self.inputs
            .devices
            .iter()
            .position(|&index| index == device)
    }

    /// What the plan says of a key on a device, if it knows both.
    pub fn key(
        &self,
        points: &Arc<KeyPoints>,
        device: usize,
    ) -> Option<&Result<KeyPlan, Shortage>> {
        Some(&self.result.keys[self.position(points)?][self.device_position(device)?])
    }

    pub fn arena(&self, device: usize) -> Option<ArenaSize> {
        Some(self.result.arenas[self.device_position(device)?])
    }

    /// What the plan assumes of a GPU.
    pub fn profile(&self, device: usize) -> Option<GpuProfile> {
        self.inputs.machine.devices[self.device_position(device)?]
    }

    /// Whether a loan of this size is granted, if the plan was asked for it.
    pub fn loan(&self, bytes: usize) -> Option<Result<(), Shortage>> {
        let outcome = self.result.loan_shortage.map_or(Ok(()), Err);
        (self.inputs.machine.loan_bytes == bytes).then_some(outcome)
    }

    /// Whether more free GPU memory could make it better.
    pub fn wants_more_memory(&self) -> bool {
        let is_content = |plan: &Result<KeyPlan, Shortage>| {
            let placement = plan.as_ref().map(|plan| plan.forecast.placement);
            placement.is_ok_and(|placement| placement.host + placement.file == 0)
        };
        !self.result.keys.iter().flatten().all(is_content)
    }
}
