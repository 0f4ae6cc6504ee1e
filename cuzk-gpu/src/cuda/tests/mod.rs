//! Tests on a GPU whose limits they choose themselves.

mod buckets;
mod case;
mod convolutions;
mod devices;
mod memory;
mod plans;

use std::sync::Arc;

use blstrs::Scalar;
use cuzk_ffi::device_info;
use ff::Field;
use parking_lot::{Mutex, MutexGuard};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::case::Case;
use super::gpu::Gpu;
use super::key::CudaKey;
use super::memory::GpuMemory;
use crate::plan::{ByQuery, FixedMemory};
use crate::*;

const MIB: usize = 1 << 20;

/// Some of these tests take all of the GPU's memory, so they run one at a time.
fn exclusive() -> MutexGuard<'static, ()> {
    static GPU: Mutex<()> = Mutex::new(());
    GPU.lock()
}

fn limits(multiprocessors: usize, shared_kib: usize) -> DeviceLimits {
    DeviceLimits {
        multiprocessors,
        shared_bytes: device_info(0).unwrap().shared_bytes.min(shared_kib << 10),
        hertz: 2e9,
        bus_bytes_per_second: 1e9,
        memory_bytes_per_second: 1e12,
        slowdowns: None,
    }
}

/// With few multiprocessors, small MSMs have affine buckets too.
fn gpu(shared_kib: usize, upload_buffers: usize, budget: usize) -> Arc<Gpu> {
    gpu_with(limits(6, shared_kib), upload_buffers, budget)
}

fn gpu_with(limits: DeviceLimits, upload_buffers: usize, budget: usize) -> Arc<Gpu> {
    let fixed = FixedMemory {
        small_arena_bytes: MIB,
        upload_buffers,
    };
    Arc::new(Gpu::new(limits, fixed, GpuMemory::new(0, budget, 0).unwrap()).unwrap())
}
