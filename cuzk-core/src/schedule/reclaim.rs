//! Takes memory from loaded keys for a load or a proof that lacks it.

use std::time::Duration;

use super::job::Job;
use super::key_cache::Reclaimed;
use super::key_slot::{KeySlot, KeyState};
use super::memory::HostMemory;
use crate::{DeviceError, Error, Priority};

/// A lack of memory for one job's key on one device. Its methods block the thread.
pub(super) struct Shortage<'a> {
    job: &'a Job,
    slot: &'a KeySlot,
    device: usize,
    memory: &'static str,
    /// For a GPU, this counts what the engine has already. For the host it does not.
    needed: usize,
    free: usize,
    total: usize,
}

impl<'a> Shortage<'a> {
    /// Gives the error back unless it is a lack of memory.
    pub fn new(
        job: &'a Job,
        slot: &'a KeySlot,
        device: usize,
        error: Error,
    ) -> Result<Self, Error> {
        match error {
            Error::Device(DeviceError::OutOfMemory {
                memory,
                needed,
                free,
                total,
            }) => Ok(Self {
                job,
                slot,
                device,
                memory,
                needed,
                free,
                total,
            }),
            other => Err(other),
        }
    }

    /// The GPU whose memory is short, or `None` if it is the host's, which all devices share.
    pub fn gpu(&self) -> Option<usize> {
        (self.memory != HostMemory::KEYS).then_some(self.device)
    }

    fn missing(&self) -> usize {
        self.needed.saturating_sub(self.free)
    }

    /// Whether other programs hold what is missing.
    pub fn is_due_to_other_programs(&self) -> bool {
        self.gpu().is_some() && self.needed <= self.total
    }

    /// Fails if not even the memory of all keys would be enough, so that none is disturbed in vain.
    pub fn check_keys_hold_enough(mut self) -> Result<Self, Error> {
        let held = match self.gpu() {
            Some(gpu) => self.job.scheduler.devices[gpu].bytes_held_by_keys(),
            None => self.total - self.free,
        };
        if self.missing() <= held {
            return Ok(self);
        }
        if self.gpu().is_some() {
            self.needed -= held;
        }
        Err(self.without_remedy())
    }

    /// The error when keys have nothing more to give. Only other programs may still help.
    pub fn without_remedy(self) -> Error {
        match self.is_due_to_other_programs() {
            true => self.for_now(),
            false => Error::Device(self.into_device_error()),
        }
    }

    /// The error that makes a job wait and try again.
    pub fn for_now(self) -> Error {
        Error::MemoryTaken(self.into_device_error())
    }

    fn into_device_error(self) -> DeviceError {
        let Self {
            memory,
            needed,
            free,
            total,
            ..
        } = self;
        DeviceError::OutOfMemory {
            memory,
            needed,
            free,
            total,
        }
    }

    /// Evicts a key that has been idle for this long and that holds the memory which is short.
    pub fn evict(&self, min_idle: Duration) -> Reclaimed {
        let is_critical = self.job.token.priority() == Priority::Critical;
        // WinningPoSt's key frees little, and another program could take its room for good.
        let is_spared = |key: &KeyState| {
            !is_critical
                && key.has_served_critical_job
                && !key.is_large()
                && key.placement.device > 0
        };
        let would_help = |slot: &KeySlot, device, key: Option<&KeyState>| {
            let holds_host_memory = key.is_none_or(|key| key.placement.host > 0);
            (device == self.device || (self.gpu().is_none() && holds_host_memory))
                && !std::ptr::eq(slot, self.slot)
                && !key.is_some_and(is_spared)
        };
        self.job.scheduler.keys.evict_one(min_idle, would_help)
    }

    /// Moves what is missing off the GPU, from the least used large key that has any part there.
    /// That key stays loaded, so a kept one gives way too. One that a more urgent job uses does not.
    pub fn demote(&self) -> Reclaimed {
        let Some(gpu) = self.gpu() else {
            return Reclaimed::Nothing;
        };
        let scheduler = &self.job.scheduler;
        let priority = self.job.token.priority();
        let mut outcome = Reclaimed::Nothing;
        for (entry, before) in scheduler.keys.loaded_on(gpu) {
            if !before.is_large() || before.placement.device == 0 {
                continue;
            }
            if before.in_use && before.last_priority > priority.max(Priority::Normal) {
                outcome = Reclaimed::TryLater;
                continue;
            }
            let slot = &entry.slots[gpu];
            let most_resident = before
                .placement
                .device
                .saturating_sub(self.missing().max(1) as u64);
            tracing::info!(key = %entry.name, device = gpu, "moving part of the key off the GPU");
            // A token of its own, since cancelling this job must not leave the move half done.
            let token = self.job.token.successor();
            let device = &*scheduler.devices[gpu].device;
            if let Err(error) = slot.relocate(device, &scheduler.memory.keys, &token, most_resident)
            {
                tracing::warn!(key = %entry.name, device = gpu, "cannot move the key: {error}");
            }
            if slot
                .state()
                .is_none_or(|after| after.placement.device < before.placement.device)
            {
                return Reclaimed::Some;
            }
        }
        outcome
    }

    /// Frees what it can after a proof ran out of memory, and returns that proof's error.
    pub fn relieve_after_proof(self) -> Error {
        let shortage = match self.check_keys_hold_enough() {
            Ok(shortage) => shortage,
            Err(error) => return error,
        };
        let may_succeed_later = shortage.evict(shortage.job.scheduler.config.key_idle)
            == Reclaimed::Some
            || shortage.demote() != Reclaimed::Nothing
            || shortage.is_due_to_other_programs()
            || shortage.evict(Duration::ZERO) != Reclaimed::Nothing;
        match may_succeed_later {
            true => shortage.for_now(),
            false => shortage.without_remedy(),
        }
    }
}
