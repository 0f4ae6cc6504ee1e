//! What proving a circuit would take on each device, or which budget would let it.

use cuzk_gpu::{Device, JobToken, KeyShape, LoadRequest};

use super::memory::{recycled_bytes, HostMemory};
use super::partition::WitnessCopies;
use super::scheduler::Scheduler;
use crate::{Contention, DeviceError, Error, Forecast, Priority};

const MIB: usize = 1 << 20;
/// What errors call the host's budget as a whole.
const WHOLE_BUDGET: &str = "host memory";

/// For each device, what it would do with a key if no other key were loaded.
pub(crate) fn forecast(
    scheduler: &Scheduler,
    shape: &KeyShape,
    token: &JobToken,
) -> Vec<Result<Forecast, Error>> {
    let on_device = |device: &dyn Device| {
        let within = |budget| forecast_within(scheduler, device, shape, token, budget);
        let budget = scheduler.memory.total();
        match within(budget)? {
            Some(forecast) => Ok(forecast),
            None => Err(Error::Device(DeviceError::OutOfMemory {
                memory: WHOLE_BUDGET,
                needed: least_budget(|budget| Ok(within(budget)?.is_some()))?,
                free: budget,
                total: budget,
            })),
        }
    };
    let devices = scheduler.devices.iter();
    devices.map(|state| on_device(&*state.device)).collect()
}

/// The forecast under a host budget of this many bytes, or `None` if those are too few.
fn forecast_within(
    scheduler: &Scheduler,
    device: &dyn Device,
    shape: &KeyShape,
    token: &JobToken,
    budget: usize,
) -> Result<Option<Forecast>, Error> {
    let memory = HostMemory::new(budget, recycled_bytes(budget, scheduler.config.contention));
    let request = LoadRequest {
        token,
        host: &memory.keys,
        may_stream: true,
        with_g2: true,
        most_resident: usize::MAX,
        pinned: &Default::default(),
    };
    let forecast = match device.plan(shape, request) {
        Err(DeviceError::OutOfMemory { memory, .. }) if memory == HostMemory::KEYS => None,
        outcome => Some(outcome?),
    };
    let one_partition = scheduler.group_bytes(shape, 1, WitnessCopies::Two);
    let witness_fits = memory.witnesses.check_possible(one_partition, token);
    Ok(forecast.filter(|_| witness_fits.is_ok()))
}

/// If an error is a lack of host memory, a value for [`Config::host_memory`](crate::Config::host_memory)
/// with which the part of the budget that it names would have been large enough.
pub fn sufficient_host_memory(error: &Error) -> Option<u64> {
    let &Error::Device(DeviceError::OutOfMemory {
        memory: name,
        needed,
        free,
        total,
    }) = error
    else {
        return None;
    };
    let contention = Contention {
        reuse_buffers: true,
        ..Contention::default()
    };
    let token = JobToken::new(Priority::Low);
    let is_enough = |budget| {
        let memory = HostMemory::new(budget, recycled_bytes(budget, contention));
        Ok(match name {
            HostMemory::KEYS => {
                memory.keys.total() >= total.saturating_sub(free).saturating_add(needed)
            }
            HostMemory::REQUESTS => memory.requests.check_possible(needed, &token).is_ok(),
            _ => memory.witnesses.check_possible(needed, &token).is_ok(),
        })
    };
    match name {
        WHOLE_BUDGET => Some(needed as u64),
        HostMemory::KEYS | HostMemory::REQUESTS | HostMemory::WITNESSES => {
            least_budget(is_enough).ok().map(|bytes| bytes as u64)
        }
        _ => None,
    }
}

/// The least whole number of MiB that is enough. Every part of a budget grows with it, so a
/// bisection finds that.
fn least_budget(is_enough: impl Fn(usize) -> Result<bool, Error>) -> Result<usize, Error> {
    let mut too_few = 0;
    let mut enough = 1 << 26;
    while enough - too_few > 1 {
        let middle = too_few + (enough - too_few) / 2;
        match is_enough(middle * MIB)? {
            true => enough = middle,
            false => too_few = middle,
        }
    }
    Ok(enough * MIB)
}
