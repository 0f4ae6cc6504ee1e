//! What a plan says of a key, and which work it can be asked to plan.

use std::time::Duration;

use super::limits::BaseForm;

/// Where the bytes of a loaded key's points are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// On the GPU.
    pub device: u64,
    /// In host memory; for a GPU, pinned and streamed from there.
    pub host: u64,
    /// Read from the file for every partition.
    pub file: u64,
}

/// What proving a circuit on a device would take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Forecast {
    /// Where the key's points would be.
    pub placement: Placement,
    /// The GPU memory beside those: the circuit's matrices, and the arena that all circuits share.
    pub working_device_bytes: u64,
    /// The host memory beside those, for buffers that a GPU copies from and to.
    pub working_host_bytes: u64,
    /// The bytes that would cross the bus for each partition.
    pub bus_bytes_per_partition: u64,
    /// The bytes that kernels would read from the GPU's memory and write to it, for each partition.
    pub memory_bytes_per_partition: u64,
    /// The coordinates of the key's points, which decide the kernels that add them.
    pub base_form: BaseForm,
    /// The speed of the bus, as measured when the GPU was opened.
    pub bus_bytes_per_second: u64,
    /// An estimate from that speed and those of the GPU's kernels. There is none for the CPU.
    pub time_per_partition: Option<Duration>,
}

/// Which of a proof's sums to compute. Those of the two halves add up to the whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProofPart {
    /// All of them.
    Whole,
    /// The H query times the quotient.
    Quotient,
    /// The L, A and B queries times the witness. Several witnesses can share most of that work.
    Witness,
}
