//! This needs a process that has no CUDA context yet, and so a program of its own.

#![cfg(feature = "cuda")]

use cuzk_ffi::has_context;
use cuzk_gpu::{open_gpu, GpuMemoryLimits, JobToken};

#[test]
#[ignore = "needs a GPU"]
fn gpu_that_is_skipped_keeps_no_context_unless_it_had_one() {
    let too_little = GpuMemoryLimits {
        cap: 1 << 20,
        reserve: 0,
    };
    assert!(open_gpu(0, too_little, None).is_err());
    assert!(!has_context(0));

    let device = open_gpu(0, GpuMemoryLimits::default(), None).unwrap();
    assert!(open_gpu(0, too_little, None).is_err());
    assert!(has_context(0));
    assert!(device.has_sound_kernels(&JobToken::default()).unwrap());
}
