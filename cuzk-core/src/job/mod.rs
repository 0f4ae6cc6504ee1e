//! What a job needs before it can be proved: admission, host memory, and a worker on a device.
//!
//! A job takes these in this order, and each wait serves jobs by priority, rank and arrival:
//!
//! 1. A place in a queue (`admission`), for which it never waits.
//! 2. Memory for its request (`host_memory`), and then for a moment a permit to check it.
//! 3. Its key (`keys::manager`). It holds nothing of what follows while it waits for that.
//! 4. For each group of partitions, a permit and memory for the witnesses.
//! 5. For each partition, a worker (`devices`), and then the device's lease.

pub(crate) mod admission;
pub(crate) mod devices;
pub(crate) mod discovery;
mod handle;
pub(crate) mod host_memory;
pub(crate) mod record;
mod scheduler;
mod self_test;
pub(crate) mod semaphore;

pub(crate) use handle::{blocking, Job};
pub(crate) use scheduler::Scheduler;
