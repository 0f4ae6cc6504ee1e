//! Keys that move, and memory that is shared, refused or taken.

use std::sync::atomic::Ordering;

use cuzk_ffi::{free_memory, DeviceBuffer};

use super::*;
use crate::cuda::memory::REFUSES_TO_PIN;

#[test]
#[ignore = "needs a GPU"]
fn gpu_two_budgets_share_one_pinned_copy_and_a_key_moves() {
    let _gpu = exclusive();
    let case = Case::new(26_000, KeyForm::Stock, 3);
    let tight = FixedMemory::MARGIN + FixedMemory::CRITICAL_RESERVE + 30 * MIB;
    let small = case.load(&gpu(99, 0, tight), usize::MAX).unwrap();
    assert!(small.placement().host > 0 && small.gpu.memory.used() <= tight);
    let large = case.load(&gpu(99, 0, usize::MAX), 0).unwrap();
    assert_eq!(large.placement().host as usize, case.key_bytes());
    assert_eq!(case.pinned.bytes(), case.key_bytes());
    assert_eq!(case.host.used(), case.key_bytes() + small.gpu.spill_bytes());
    std::thread::scope(|scope| {
        scope.spawn(|| case.check_batched(&small));
        case.check_batched(&large);
    });
    drop(small);

    for (most_resident, moves) in [
        (usize::MAX, true),
        (usize::MAX, false),
        (case.key_bytes() / 2, true),
    ] {
        assert_eq!(large.relocate(case.request(most_resident)).unwrap(), moves);
        let Placement { device, host, file } = large.placement();
        assert!(
            device as usize <= most_resident
                && (host == 0) == (most_resident == usize::MAX)
                && file == 0
        );
        assert_eq!(case.host.used(), host as usize);
        case.check_one(&large, 2);
    }
    let gpu = large.gpu.clone();
    drop(large);
    assert_eq!((gpu.arena_bytes(), case.host.used()), (MIB, 0));
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_key_that_cannot_be_pinned_is_read_from_its_file() {
    let _gpu = exclusive();
    let case = Case::new(3000, KeyForm::Stock, 3);
    REFUSES_TO_PIN.store(true, Ordering::Relaxed);
    let _restored = scopeguard::guard((), |()| REFUSES_TO_PIN.store(false, Ordering::Relaxed));
    let key = case.load(&gpu(99, 0, usize::MAX), 0).unwrap();
    assert_eq!(key.placement().file as usize, case.key_bytes());
    case.check_batched(&key);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_staged_uploads_arrive_whole_unless_they_are_cancelled() {
    let _gpu = exclusive();
    let gpu = gpu(99, 0, usize::MAX);
    let words: Vec<u32> = (0..10 << 20).collect();
    let bytes: &[u8] = bytemuck::cast_slice(&words);
    let buffer = DeviceBuffer::new(0, bytes.len()).unwrap();
    let stream = &gpu.copies;
    for length in [0, 12 * MIB - 1, 12 * MIB, 37 * MIB + 5] {
        stream.fill(buffer.slice(), 0xff).unwrap();
        let sent = &bytes[..length];
        gpu.staging.upload(stream, buffer.slice(), sent).unwrap();
        let mut arrived = vec![0; length + 1];
        stream.download(&mut arrived, buffer.slice()).unwrap();
        assert!(arrived == [sent, &[0xff]].concat(), "{length} bytes");
    }

    let cancel = || Err(DeviceError::Cancelled);
    let outcome = (gpu.staging).upload_making_way(stream, buffer.slice(), bytes, &cancel);
    assert!(matches!(outcome, Err(DeviceError::Cancelled)));
    let too_short = buffer.slice().get(0..20 * MIB).unwrap();
    assert!(gpu.staging.upload(stream, too_short, bytes).is_err());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_taken_memory_fails_no_loaded_key_and_is_used_again_when_it_returns() {
    let _gpu = exclusive();
    let [first, second] = [3000, 26_000].map(|rows| Case::new(rows, KeyForm::Stock, 3));
    let gpu = gpu(99, 0, usize::MAX);
    let loaded = first.load(&gpu, usize::MAX).unwrap();
    first.check_batched(&loaded);
    let arena_bytes = gpu.arena_bytes();

    let neighbour = DeviceBuffer::new(0, free_memory(0).unwrap() - 128 * MIB).unwrap();
    let is_temporary = |error| matches!(error, DeviceError::OutOfMemory { needed, free, total, .. } if free < needed && needed <= total);
    // This asks without looking at what is free, so it is the allocation that fails.
    let grown = loaded
        .claim
        .set(loaded.claim.needs(), 1024 * MIB, &first.host, &first.token);
    assert!(is_temporary(grown.unwrap_err()));
    assert_eq!(gpu.arena_bytes(), arena_bytes);
    let whole = LoadRequest {
        may_stream: false,
        ..second.request(usize::MAX)
    };
    let refusal = CudaKey::load(
        gpu.clone(),
        second.key.shape.clone(),
        second.key.clone(),
        whole,
    );
    assert!(is_temporary(refusal.map(drop).unwrap_err()));
    first.check_batched(&loaded);

    drop(neighbour);
    let key = CudaKey::load(gpu, second.key.shape.clone(), second.key.clone(), whole).unwrap();
    second.check_one(&key, 0);
}
