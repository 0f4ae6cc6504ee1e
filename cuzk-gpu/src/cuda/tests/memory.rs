//! Keys that move, and memory that is shared, refused or taken.

use std::sync::atomic::Ordering;

use cuzk_ffi::{free_memory, DeviceBuffer};

use super::*;
use crate::cuda::memory::REFUSES_TO_PIN;
use crate::cuda::staging::PIECE_BYTES;

#[test]
#[ignore = "needs a GPU"]
fn gpu_two_copies_share_their_pinned_chunks_and_a_key_proves_while_it_moves() {
    let _gpu = exclusive();
    let case = Case::new(26_000, KeyForm::Stock, 3);
    let [first, second] = [3, 0].map(|resident| {
        let layout = case.layout(resident, 6);
        case.load(&gpu(99, 0, usize::MAX), &layout).unwrap()
    });
    assert!(first.placement().host > 0);
    assert_eq!(second.placement().host as usize, case.key_bytes());
    assert_eq!(case.host.used(), case.key_bytes());
    std::thread::scope(|scope| {
        scope.spawn(|| case.check_batched(&first));
        case.check_batched(&second);
    });
    drop(first);

    for (resident, pinned) in [(6, 0), (6, 0), (3, 6), (0, 0), (1, 2), (4, 1)] {
        let layout = case.layout(resident, pinned);
        std::thread::scope(|scope| {
            scope.spawn(|| case.check_batched(&second));
            second.place(&layout, &case.token).unwrap();
        });
        assert_eq!(*second.layout(), layout);
        case.check_one(&second, 2);
    }
    let gpu = second.reader.gpu.clone();
    drop(second);
    case.resize_arena(&gpu, MIB).unwrap();
    let profile = gpu.profile().unwrap();
    assert_eq!(
        (gpu.memory.used(), case.host.used()),
        (profile.fixed_bytes + MIB, 0)
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_move_that_lacks_host_memory_keeps_what_it_has_pinned_and_goes_on_later() {
    let _gpu = exclusive();
    let mut case = Case::new(26_000, KeyForm::Stock, 3);
    case.sample.host = Budget::new("host memory", case.key_bytes() / 2);
    let key = case
        .load(&gpu(99, 0, usize::MAX), &case.layout(0, 0))
        .unwrap();
    let all_pinned = case.layout(0, 6);
    let outcome = key.place(&all_pinned, &case.token);
    assert!(matches!(outcome, Err(DeviceError::OutOfMemory { .. })));
    assert!(key.placement().host > 0 && key.placement().host as usize == case.host.used());

    case.host.grow_to(2 * case.key_bytes());
    key.place(&all_pinned, &case.token).unwrap();
    assert_eq!(*key.layout(), all_pinned);
    case.check_one(&key, 2);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_key_that_cannot_be_pinned_is_read_from_its_file() {
    let _gpu = exclusive();
    let case = Case::new(3000, KeyForm::Stock, 3);
    REFUSES_TO_PIN.store(true, Ordering::Relaxed);
    let _restored = scopeguard::guard((), |()| REFUSES_TO_PIN.store(false, Ordering::Relaxed));
    let key = case
        .load(&gpu(99, 0, usize::MAX), &case.layout(0, 6))
        .unwrap();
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
    for length in [0, 3 * PIECE_BYTES - 1, 3 * PIECE_BYTES, 37 * MIB + 5] {
        stream.fill(buffer.slice(), 0xff).unwrap();
        let sent = &bytes[..length];
        gpu.staging.upload(stream, buffer.slice(), sent).unwrap();
        let mut arrived = vec![0; length + 1];
        stream.download(&mut arrived, buffer.slice()).unwrap();
        assert!(arrived == [sent, &[0xff]].concat(), "{length} bytes");
    }

    let (low, high) = buffer.slice().split_at(13 * MIB).unwrap();
    let (first, second) = bytes.split_at(27 * MIB);
    let swapped = [(high, first), (low, second)];
    gpu.staging
        .upload_all(stream, &swapped, &|| Ok(()))
        .unwrap();
    let mut arrived = vec![0; bytes.len()];
    stream.download(&mut arrived, buffer.slice()).unwrap();
    assert!(arrived == [second, first].concat());

    let cancel = || Err(DeviceError::Cancelled);
    let outcome = (gpu.staging).upload_all(stream, &[(buffer.slice(), bytes)], &cancel);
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
    let loaded = first.load(&gpu, &first.layout(6, 0)).unwrap();
    first.check_batched(&loaded);
    let arena_bytes = gpu.arena_bytes();

    let neighbour = DeviceBuffer::new(0, free_memory(0).unwrap() - 128 * MIB).unwrap();
    let is_temporary = |error| matches!(error, DeviceError::OutOfMemory { needed, free, total, .. } if free < needed && needed <= total);
    assert!(is_temporary(
        first.resize_arena(&gpu, 1024 * MIB).unwrap_err()
    ));
    assert_eq!(gpu.arena_bytes(), arena_bytes);
    let profile = gpu.profile().unwrap();
    assert_eq!(profile.attainable_bytes, gpu.memory.used());
    first.check_batched(&loaded);

    drop(neighbour);
    assert!(gpu.profile().unwrap().attainable_bytes > profile.attainable_bytes);
    let key = second.load(&gpu, &second.layout(6, 0)).unwrap();
    second.check_one(&key, 0);
}
