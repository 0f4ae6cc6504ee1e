//! Cards by their data sheets, for the planner's tests and for the benchmarks that imitate one.

#![allow(missing_docs)]

use super::limits::DeviceLimits;

/// The multiprocessors, the KiB of shared memory and the GHz of each, and the GB/s of the memory and the bus.
const fn limits(
    multiprocessors: usize,
    kib: usize,
    ghz: f64,
    memory: f64,
    bus: f64,
) -> DeviceLimits {
    DeviceLimits {
        multiprocessors,
        shared_bytes: kib << 10,
        hertz: 1e9 * ghz,
        bus_bytes_per_second: 1e9 * bus,
        memory_bytes_per_second: 1e9 * memory * DeviceLimits::USABLE_BANDWIDTH,
        slowdowns: None,
    }
}

pub const H100: DeviceLimits = limits(132, 227, 1.98, 3350.0, 45.0);
pub const A100: DeviceLimits = limits(108, 163, 1.41, 2039.0, 25.0);
pub const RTX_2080_TI: DeviceLimits = limits(68, 64, 1.545, 616.0, 12.0);
pub const RTX_3080: DeviceLimits = limits(68, 99, 1.71, 760.0, 25.0);
pub const RTX_3090: DeviceLimits = limits(82, 99, 1.7, 936.0, 25.0);
pub const RTX_A4000: DeviceLimits = limits(48, 99, 1.56, 448.0, 25.0);
pub const RTX_4090: DeviceLimits = limits(128, 99, 2.52, 1008.0, 25.0);
pub const L40S: DeviceLimits = limits(142, 99, 2.52, 864.0, 25.0);
pub const RTX_5070_TI: DeviceLimits = limits(70, 99, 2.45, 896.0, 25.0);
pub const RTX_5090: DeviceLimits = limits(170, 99, 2.41, 1792.0, 50.0);

/// Each card's short name, and the GiB that are free on it before any program starts.
pub const ALL: [(&str, DeviceLimits, f64); 10] = [
    ("h100", H100, 78.0),
    ("a100", A100, 78.0),
    ("2080ti", RTX_2080_TI, 10.5),
    ("3080", RTX_3080, 9.5),
    ("3090", RTX_3090, 23.0),
    ("a4000", RTX_A4000, 14.7),
    ("4090", RTX_4090, 23.0),
    ("l40s", L40S, 44.0),
    ("5070ti", RTX_5070_TI, 15.0),
    ("5090", RTX_5090, 31.0),
];
