//! Decides which job gets memory, keys and devices, and when.
//!
//! A job passes through the modules in this order:
//!
//! 1. `admission` counts it, or refuses it at once. From then on it is a [`Job`].
//! 2. `memory` reserves host memory for its request, which is then checked.
//! 3. `registry` supplies its compiled circuit and its key file.
//! 4. `proving` splits its partitions into groups. Each group takes a permit and memory for its
//!    witnesses.
//! 5. For each partition, `dispatch` has `devices` pick a device, `key_loader` find the key in
//!    `key_cache` or load it, and `devices` supply a worker.
//! 6. `partition` computes the witness, runs the device and verifies the proof. Through `batching`,
//!    groups of different jobs share passes over the key.
//! 7. `self_test` tests a device whose proof failed.
//!
//! Where memory is short, `reclaim` takes some from other keys, or else the job waits in
//! `memory_wait`. `fallback` repeats a job whose derived key is bad. Apart from any job, `placer`
//! moves the keys on each GPU, and `base_sums` prepares a key for short WindowPoSt partitions.
//!
//! Every job takes these resources in the same order, so no two jobs can deadlock. Every wait is on
//! a `semaphore`, which serves jobs by priority, rank and arrival.

mod admission;
mod base_sums;
mod batching;
mod blocked_loads;
mod devices;
mod dispatch;
mod fallback;
#[cfg(feature = "filecoin")]
mod forecast;
mod job;
mod key_cache;
mod key_loader;
mod key_slot;
mod memory;
mod memory_wait;
mod partition;
mod placer;
mod proving;
mod reclaim;
mod recycler;
mod registry;
mod scheduler;
mod self_test;
mod semaphore;
#[cfg(test)]
mod tests;

#[cfg(feature = "filecoin")]
pub(crate) use admission::JobCounter;
#[cfg(feature = "filecoin")]
pub(crate) use forecast::forecast;
#[cfg(feature = "filecoin")]
pub use forecast::sufficient_host_memory;
pub(crate) use job::{blocking, Job};
#[cfg(test)]
pub(crate) use key_loader::acquire_key;
pub(crate) use key_loader::preload_circuit;
#[cfg(feature = "filecoin")]
pub(crate) use partition::WitnessCopies;
pub(crate) use partition::{ProofResult, WitnessAndInputs, WitnessSource};
pub(crate) use proving::prove_partitions;
#[cfg(feature = "filecoin")]
pub(crate) use proving::{prove_with_key, Proved};
pub(crate) use registry::{G2Location, RegisteredCircuit};
pub(crate) use scheduler::Scheduler;
