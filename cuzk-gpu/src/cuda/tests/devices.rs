//! Opening, timing and testing a whole GPU.

use cuzk_ffi::{imitate_shared_memory, DeviceBuffer, Stream};

use super::*;

#[test]
#[ignore = "needs a GPU"]
fn gpu_passes_its_self_test_with_each_size_of_shared_memory() {
    let _gpu = exclusive();
    let own_bytes = device_info(0).unwrap().shared_bytes;
    let _restore = scopeguard::guard((), |()| imitate_shared_memory(0, own_bytes).unwrap());
    for bytes in [64 << 10, 99 << 10, own_bytes] {
        let imitation = Imitation::SharedMemory(bytes.min(own_bytes));
        let device = open_gpu(0, GpuMemoryLimits::default(), Some(imitation)).unwrap();
        assert!(device.has_sound_kernels(&JobToken::default()).unwrap());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_planned_for_by_its_timing() {
    let _gpu = exclusive();
    let device = open_gpu(0, GpuMemoryLimits::default(), None).unwrap();
    let limits = || device.profile().unwrap().unwrap().limits;
    assert_eq!(limits().slowdowns, None);
    let timed = device.time_kernels(&JobToken::default()).unwrap().unwrap();
    assert!(timed.slowdowns.is_some() && timed == limits());
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_is_found_and_described_by_its_pci_address() {
    let _gpu = exclusive();
    let text = cuzk_ffi::pci_address(0).unwrap();
    assert_eq!(gpu_at(PciAddress::parse(&text).unwrap()).unwrap(), 0);
    let device = open_gpu(0, GpuMemoryLimits::default(), None).unwrap();
    assert!(device.description().contains(&text));
    let error = gpu_at(PciAddress::parse("ffff:ff:1f.7").unwrap()).unwrap_err();
    assert!(error.to_string().contains(&text), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_neighbour_and_scrambled_memory() {
    let _gpu = exclusive();
    let stream = Stream::new(0).unwrap();
    let [stop, memory] = [4, MIB].map(|bytes| DeviceBuffer::new(0, bytes).unwrap());
    stream.fill(stop.slice(), 1).unwrap();
    stream.scramble(memory.slice()).unwrap();
    stream.occupy(2, stop.slice(), memory.slice()).unwrap();
    let mut words = vec![0_u128; MIB / 16];
    stream
        .download(bytemuck::cast_slice_mut(&mut words), memory.slice())
        .unwrap();
    assert!(words.iter().all(|word| word >> 124 == 0));
    assert_eq!(
        std::collections::HashSet::<_>::from_iter(&words).len(),
        words.len()
    );
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_plans_do_without_the_memory_of_loaded_bases() {
    use group::prime::PrimeCurveAffine;

    let _gpu = exclusive();
    let device = open_gpu(0, GpuMemoryLimits::default(), None).unwrap();
    let fixed_bytes = || device.profile().unwrap().unwrap().fixed_bytes;
    let (before, generator) = (fixed_bytes(), blstrs::G1Affine::generator());
    let bases = blstrs::G1Affine::on(&*device)
        .load_bases(&vec![generator; 1 << 18])
        .unwrap();
    assert_eq!(fixed_bytes() - before, 96 << 18);
    for count in [0, 1, 1 << 18] {
        let sum = bases
            .msm(&JobToken::default(), &vec![-Scalar::ONE; count])
            .unwrap();
        assert_eq!(sum, generator * -Scalar::from(count as u64));
    }
    let too_many = bases.msm(&JobToken::default(), &vec![Scalar::ONE; (1 << 18) + 1]);
    assert!(matches!(too_many, Err(DeviceError::LengthMismatch { .. })));
    drop(bases);
    assert_eq!(fixed_bytes(), before);
}
