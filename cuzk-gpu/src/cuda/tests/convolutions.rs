//! Transforms on the tensor cores, against plain NTTs.

use cuzk_ffi::{DeviceBuffer, TwiddleMatrices};
use rand::Rng;

use super::*;
use crate::cuda::lane::upload_new;
use crate::cuda::quotient::convolve;
use crate::plan::Convolution;

/// A scalar's words as the device holds them.
type Words = [u64; 4];

#[derive(Clone, Copy, Debug)]
enum Transform {
    Convolve(Convolution),
    Interpolate { on_coset: bool },
}

fn random_vector(log_n: u32) -> Vec<Words> {
    let rng = &mut ChaCha8Rng::seed_from_u64(5);
    let mut vector = vec![[0; 4]; 1 << log_n];
    rng.fill(vector.as_flattened_mut());
    for words in &mut vector {
        // This is the highest word of p.
        words[3] %= 0x73ed_a753_299d_7d48;
    }
    vector
}

fn compare_with_plain_ntts(multiprocessors: usize, vectors: impl IntoIterator<Item = Vec<Words>>) {
    let _gpu = exclusive();
    let gpu = gpu_with(limits(multiprocessors, usize::MAX >> 10), 0, usize::MAX);
    if gpu.limits().shared_bytes < 96 << 10 {
        // Turing cannot run these kernels, so no plan may ask for them.
        return assert!(!gpu.limits().has_tensor_convolutions());
    }
    let matrices = gpu.on_main_lane(0, &JobToken::default(), |lane| {
        let roots = lane.roots.get::<Scalar>();
        Ok(TwiddleMatrices::new(
            0,
            &lane.compute,
            roots,
            multiprocessors as u32,
        )?)
    });
    let matrices = matrices.unwrap();
    for vector in vectors {
        let bytes: &[u8] = bytemuck::cast_slice(&vector);
        let transformed = |transform: Transform, matrices: Option<&TwiddleMatrices>| {
            let result = gpu.on_main_lane(0, &JobToken::default(), |lane| {
                let stream = &lane.compute;
                let buffer = upload_new(0, stream, bytes)?;
                let (x, roots) = (buffer.slice(), lane.roots.get::<Scalar>());
                match transform {
                    Transform::Convolve(how) => convolve(stream, how, x, roots, matrices),
                    // The factor is the vector itself, so it is squared.
                    Transform::Interpolate { on_coset } => {
                        let factor = on_coset.then_some(x);
                        match matrices {
                            Some(own) => own.interpolate(stream, x, x, factor, roots, on_coset),
                            None => stream.interpolate(x, x, factor, roots, on_coset),
                        }
                    }
                }?;
                // Adding zero reduces the results.
                let zeros = DeviceBuffer::new(0, bytes.len())?;
                stream.fill(zeros.slice(), 0)?;
                stream.add(x, zeros.slice())?;
                let mut result = vec![0; bytes.len()];
                stream.download(&mut result, x)?;
                Ok(result)
            });
            result.unwrap()
        };
        for transform in [
            Transform::Convolve(Convolution::ToCoset),
            Transform::Convolve(Convolution::Derivative),
            Transform::Interpolate { on_coset: false },
            Transform::Interpolate { on_coset: true },
        ] {
            let is_equal = transformed(transform, Some(&matrices)) == transformed(transform, None);
            assert!(is_equal, "{transform:?} of {} elements", vector.len());
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_convolutions() {
    compare_with_plain_ntts(100, [random_vector(20)]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_convolutions_of_awkward_vectors() {
    let zeros = vec![[0; 4]; 1 << 20];
    // The first butterfly's carry runs through all digits.
    let mut long_carry = zeros.clone();
    long_carry[0] = [u64::MAX, u64::MAX, u64::MAX, 1 << 62];
    long_carry[1 << 19] = [1, 0, 0, 0];
    // Sums and differences of the highest digits, and of all lower ones, grow as fast as they can.
    let largest = [u64::MAX, u64::MAX, u64::MAX, 0x73ed_a753_299d_7d47];
    let alternating = (0..1 << 20).map(|i: u32| [largest, [0; 4]][i.count_ones() as usize % 2]);
    let vectors = [
        zeros,
        long_carry,
        vec![largest; 1 << 20],
        alternating.collect(),
    ];
    compare_with_plain_ntts(7, vectors);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_convolutions() {
    compare_with_plain_ntts(100, [random_vector(27)]);
}

/// The kernels that follow a convolution must take its unreduced results.
#[test]
#[ignore = "needs a GPU"]
fn gpu_every_sequence_with_convolutions_equals_the_host() {
    let _gpu = exclusive();
    for (form, sequences) in [(KeyForm::Stock, 3), (KeyForm::Derived, 2)] {
        let mut case = Case::new(200_000, form, 2);
        // A dense witness lies where the third vector will, and so never leads to a plan for two.
        case.sample.witnesses.remove(0);
        let expected = case.sums(&*case.load_on_host(), 0..1, ProofPart::Quotient);
        // With a resident key, a plan takes as many vectors as its arena holds.
        let key = case
            .load(&gpu(usize::MAX >> 10, 0, usize::MAX), &case.layout(6, 0))
            .unwrap();
        let mut plans = plans::plans_by_arena(&key, &case, 0, ProofPart::Quotient);
        plans.sort_by_key(|(_, plan)| plan.steps.len());
        plans.dedup_by_key(|(_, plan)| plan.steps.len());
        assert_eq!(plans.len(), sequences, "{form}");
        for (arena_bytes, plan) in plans {
            assert_eq!(plan.uses_tensor_cores, key.gpu().twiddle_matrices.is_some());
            case.resize_arena(key.gpu(), arena_bytes).unwrap();
            assert_eq!(case.sums(&key, 0..1, ProofPart::Quotient), expected);
        }
    }
}
