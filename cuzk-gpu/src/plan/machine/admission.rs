//! Sets aside the least memory that each key needs, so that no key can keep another from loading.

use super::forms::best_form;
use super::inputs::{
    Demand, GpuProfile, Machine, PlannedKey, Shortage, DEVICE_MEMORY, HOST_MEMORY_FOR_KEYS,
};
use crate::plan::dimensions::Location;
use crate::plan::footprint::{least_arena_bytes, most_spill_bytes, KeyLayout, ProofFootprint};
use crate::plan::{BaseForm, FixedMemory};

/// The time in which a deadline's partitions must be proved. It is a sixth of Filecoin's half hour,
/// which leaves the rest for reading sectors, for a retry and for the chain.
pub(crate) const DEADLINE_SECONDS: f64 = 300.0;
const SECONDS_BETWEEN_DEADLINES: f64 = 1800.0;

/// What one key needs of one GPU.
#[derive(Clone, Copy)]
pub(super) struct KeyOnGpu {
    pub is_admitted: bool,
    pub form: BaseForm,
    pub least_arena_bytes: usize,
    pub ideal: ProofFootprint,
    /// The partitions that this GPU is expected to prove in a second.
    pub rate: f64,
}

/// A GPU, and the keys that it has been given.
pub(super) struct Gpu {
    pub profile: GpuProfile,
    pub keys: Vec<KeyOnGpu>,
    /// The pinned memory for a spilled vector if the arena takes all the room that the keys leave.
    pub least_spill_bytes: usize,
}

impl Gpu {
    fn new(profile: GpuProfile, keys: &[PlannedKey], forms: &[BaseForm]) -> Self {
        let needs = |(key, &form): (&PlannedKey, _)| KeyOnGpu {
            is_admitted: false,
            form,
            least_arena_bytes: least_arena_bytes(&key.dimensions, profile.limits),
            ideal: ProofFootprint::ideal(&key.dimensions, form, profile.limits),
            rate: 0.0,
        };
        Self {
            profile,
            keys: keys.iter().zip(forms).map(needs).collect(),
            least_spill_bytes: 0,
        }
    }

    /// The indices of the admitted keys.
    pub fn admitted(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        (0..self.keys.len()).filter(|&index| self.keys[index].is_admitted)
    }

    /// What the admitted keys take before the arena and any chunk.
    pub fn taken_bytes(&self, keys: &[PlannedKey]) -> usize {
        let circuits = self
            .admitted()
            .map(|index| keys[index].dimensions.circuit_bytes);
        self.profile.fixed_bytes + circuits.sum::<usize>()
    }

    /// What of `budget` is left for the arena and for the chunks that may lie elsewhere.
    pub fn room(&self, keys: &[PlannedKey], budget: usize) -> usize {
        budget.saturating_sub(bytes_set_aside(self.profile, keys, self.admitted()))
    }

    pub fn least_arena_bytes(&self) -> usize {
        let least = self
            .admitted()
            .map(|index| self.keys[index].least_arena_bytes);
        least.fold(self.profile.small_arena_bytes, usize::max)
    }

    pub fn spill_bytes(&self, keys: &[PlannedKey], arena_bytes: usize) -> usize {
        let spill = |index: usize| most_spill_bytes(&keys[index].dimensions, arena_bytes);
        self.admitted().map(spill).max().unwrap_or(0)
    }

    /// Admits a key if it fits beside the others, and returns the host memory that this takes.
    fn admit(&mut self, keys: &[PlannedKey], index: usize, host: Host) -> Result<usize, Shortage> {
        let profile = self.profile;
        let key = &keys[index];
        let alone = bytes_set_aside(profile, keys, [index].into_iter());
        let least_arena = (self.keys[index].least_arena_bytes).max(profile.small_arena_bytes);
        let device_shortage = |needed, is_permanent| Shortage {
            memory: DEVICE_MEMORY,
            needed,
            free: profile.attainable_bytes,
            total: profile.allowed_bytes,
            is_permanent,
        };
        if alone + least_arena > profile.allowed_bytes {
            return Err(device_shortage(alone + least_arena, true));
        }
        let least_spill = most_spill_bytes(&key.dimensions, profile.allowed_bytes - alone);
        let least_host_bytes = least_spill + key.host_bytes_per_copy;
        if least_host_bytes > host.total {
            return Err(host.shortage(least_host_bytes, true));
        }

        self.keys[index].is_admitted = true;
        let needed = bytes_set_aside(profile, keys, self.admitted()) + self.least_arena_bytes();
        let spill_bytes = self.spill_bytes(keys, self.room(keys, profile.attainable_bytes));
        let host_bytes = spill_bytes - self.least_spill_bytes + key.host_bytes_per_copy;
        let outcome = match needed > profile.attainable_bytes {
            true => Err(device_shortage(needed, false)),
            false if host_bytes > host.free => Err(host.shortage(host_bytes, false)),
            false => Ok(host_bytes),
        };
        match outcome {
            Ok(_) => self.least_spill_bytes = spill_bytes,
            Err(_) => self.keys[index].is_admitted = false,
        }
        outcome
    }

    /// Keys with a deadline get their partitions, and those for throughput keep the GPU busy. The
    /// rates times the seconds of a partition then add up to the share of the GPU's time that the
    /// work takes, which is about 1 while there is sealing and all is ideal.
    fn expect_work(&mut self, keys: &[PlannedKey], gpus: usize) {
        let share = |index: usize| match keys[index].demand {
            Demand::Throughput { share } => share,
            _ => 0.0,
        };
        let seconds = |index: usize| share(index) * self.keys[index].ideal.cost.seconds;
        let round_seconds: f64 = in_order_of_names(keys, self.admitted()).map(seconds).sum();
        for (index, key) in self.keys.iter_mut().enumerate() {
            key.rate = match keys[index].demand {
                Demand::Immediate => 0.0,
                Demand::Deadline { partitions } => {
                    partitions as f64 / SECONDS_BETWEEN_DEADLINES / gpus as f64
                }
                Demand::Throughput { share } => share / round_seconds.max(f64::MIN_POSITIVE),
            };
        }
    }
}

/// Sums of floating-point numbers and ties depend on the order, so they follow this one.
pub(super) fn in_order_of_names(
    keys: &[PlannedKey],
    indices: impl Iterator<Item = usize>,
) -> impl Iterator<Item = usize> + Clone {
    let mut indices: Vec<_> = indices.collect();
    indices.sort_by_key(|&index| &keys[index].name);
    indices.into_iter()
}

/// The fixed memory, the circuits, and the keys for immediate proofs. Room for one of those is kept
/// even while there is none.
fn bytes_set_aside(
    profile: GpuProfile,
    keys: &[PlannedKey],
    indices: impl Iterator<Item = usize>,
) -> usize {
    let (mut immediate, mut circuits) = (0, 0);
    for key in indices.map(|index| &keys[index]) {
        match key.demand {
            Demand::Immediate => immediate += key.dimensions.circuit_bytes + key.dimensions.bytes(),
            _ => circuits += key.dimensions.circuit_bytes,
        }
    }
    profile.fixed_bytes + circuits + immediate.max(FixedMemory::CRITICAL_RESERVE)
}

#[derive(Clone, Copy)]
struct Host {
    free: usize,
    total: usize,
}

impl Host {
    fn shortage(self, needed: usize, is_permanent: bool) -> Shortage {
        Shortage {
            memory: HOST_MEMORY_FOR_KEYS,
            needed,
            free: if is_permanent { self.total } else { self.free },
            total: self.total,
            is_permanent,
        }
    }

    fn admit(self, bytes: usize) -> Result<usize, Shortage> {
        match bytes <= self.free {
            true => Ok(bytes),
            false => Err(self.shortage(bytes, bytes > self.total)),
        }
    }
}

/// Which device has which key, and what that leaves.
pub(super) struct Admission<'a> {
    pub keys: &'a [PlannedKey],
    /// For each device; `None` for the host's processors.
    pub gpus: Vec<Option<Gpu>>,
    /// For each key and device.
    pub outcomes: Vec<Vec<Result<(), Shortage>>>,
    /// For each key, the bytes that must not be read from its file if its deadline is to hold.
    pub deadline_bytes: Vec<usize>,
    pub loan_shortage: Option<Shortage>,
    /// The host memory of the loan, and of copies that lie wholly or partly on the host's processors.
    pub host_taken: usize,
    host_total: usize,
}

impl<'a> Admission<'a> {
    pub fn new(machine: &Machine, keys: &'a [PlannedKey]) -> Self {
        let forms: Vec<_> = keys.iter().map(|key| best_form(machine, key)).collect();
        let gpu =
            |profile: &Option<GpuProfile>| profile.map(|profile| Gpu::new(profile, keys, &forms));
        let mut admission = Self {
            keys,
            gpus: machine.devices.iter().map(gpu).collect(),
            outcomes: vec![Vec::new(); keys.len()],
            deadline_bytes: vec![0; keys.len()],
            loan_shortage: None,
            host_taken: 0,
            host_total: machine.host_bytes,
        };
        let (needed, others): (Vec<_>, Vec<_>) =
            (0..keys.len()).partition(|&index| keys[index].is_needed);
        admission.admit(&needed);
        let for_loan = Host {
            free: admission.spare_host_bytes(),
            total: machine.host_bytes,
        };
        match for_loan.admit(machine.loan_bytes) {
            Ok(bytes) => admission.host_taken += bytes,
            Err(shortage) => admission.loan_shortage = Some(shortage),
        }
        admission.admit(&others);

        let gpus = admission.gpu_count();
        for gpu in admission.gpus.iter_mut().flatten() {
            gpu.expect_work(keys, gpus);
        }
        admission
    }

    pub fn gpu_count(&self) -> usize {
        self.gpus.iter().flatten().count()
    }

    /// The host memory for spilled vectors and pinned chunks.
    pub fn host_room(&self) -> usize {
        self.host_total - self.host_taken
    }

    /// What the least spill buffers leave of that.
    pub fn host_room_for_chunks(&self) -> usize {
        let spills = self.gpus.iter().flatten().map(|gpu| gpu.least_spill_bytes);
        self.host_room() - spills.sum::<usize>()
    }

    /// What the deadlines leave of that.
    pub fn spare_host_bytes(&self) -> usize {
        (self.host_room_for_chunks()).saturating_sub(self.deadline_bytes.iter().sum())
    }

    /// Every key gets its first device before any gets its second, since copies on further devices
    /// may take host memory too.
    fn admit(&mut self, indices: &[usize]) {
        for &index in indices {
            while self.outcomes[index].len() < self.gpus.len() && !self.admit_on_next(index) {}
        }
        for &index in indices {
            while self.outcomes[index].len() < self.gpus.len() {
                self.admit_on_next(index);
            }
            self.deadline_bytes[index] = self.bytes_for_deadline(index);
        }
    }

    fn admit_on_next(&mut self, index: usize) -> bool {
        let key = &self.keys[index];
        let host = Host {
            free: self.host_room_for_chunks(),
            total: self.host_total,
        };
        let outcome = match &mut self.gpus[self.outcomes[index].len()] {
            Some(gpu) => (gpu.admit(self.keys, index, host)).map(|_| key.host_bytes_per_copy),
            None => host.admit(key.dimensions.bytes() + key.host_bytes_per_copy),
        };
        self.host_taken += outcome.unwrap_or(0);
        self.outcomes[index].push(outcome.map(drop));
        outcome.is_ok()
    }

    /// All GPUs read the same file, so the partitions of a deadline count as following one another.
    fn bytes_for_deadline(&self, index: usize) -> usize {
        let key = &self.keys[index];
        let Demand::Deadline { partitions } = key.demand else {
            return 0;
        };
        let slowest_seconds = |gpu: &Gpu| {
            let layout =
                KeyLayout::uniform(&key.dimensions, Location::Pinned).in_form(gpu.keys[index].form);
            let placed = layout.on(&key.dimensions, gpu.profile.limits);
            let footprint = ProofFootprint::new(placed, gpu.keys[index].least_arena_bytes);
            footprint.map_or(0.0, |footprint| footprint.cost.seconds)
        };
        let gpus = self.gpus.iter().flatten();
        let gpus = gpus.filter(|gpu| gpu.keys[index].is_admitted);
        let Some(proving_seconds) = gpus.map(slowest_seconds).reduce(f64::max) else {
            return 0;
        };
        let reading_seconds = DEADLINE_SECONDS / partitions.max(1) as f64 - proving_seconds;
        let from_file = (reading_seconds * key.file_bytes_per_second) as usize;
        key.dimensions.bytes().saturating_sub(from_file)
    }
}
