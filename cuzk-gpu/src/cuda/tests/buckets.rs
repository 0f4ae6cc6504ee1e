//! The smallest MSMs that have each kind of buckets, against the host device. racecheck slows their kernels a
//! thousandfold.

use blstrs::{G1Affine, G2Affine};
use cuzk_ffi::{Curve, DeviceBuffer, Stream};
use group::{Curve as _, Group as _};
use pasta_curves::{pallas, vesta};

use super::*;
use crate::cuda::lane::upload_new;
use crate::cuda::msm::{PartialSums, PlannedMsm};
use crate::cuda::plain::{bytes_of, bytes_of_mut, CudaGroup};
use crate::cuda::queue::{KernelQueue, Timed};
use crate::plan::{MsmDemand, MsmPlan, MOST_PARTIAL_SUMS};

/// The bases come from a small pool, so that equal and opposite points meet in buckets.
fn check<G: CudaGroup>(shared_kib: usize, steps: usize) {
    check_kind::<G>(
        limits(2, shared_kib),
        steps,
        G::CURVE,
        MsmPlan::has_affine_buckets,
    );
}

/// The same for the smallest MSM that is of some kind, with the bases in the form of `curve`.
fn check_kind<G: CudaGroup>(
    limits: DeviceLimits,
    steps: usize,
    curve: Curve,
    is_of_kind: fn(&MsmPlan) -> bool,
) {
    let is_hessian = curve == Curve::HessianG1;
    let plan = |step_terms| {
        let demand = MsmDemand {
            steps,
            step_terms,
            form: BaseForm::ALL[usize::from(is_hessian)],
            ..MsmDemand::in_one_step(size_of::<G>() / 2, steps * step_terms)
        };
        MsmPlan::new(demand, limits, usize::MAX)
    };
    let mut plans = (1..1 << 15).step_by(100).map(plan);
    let plan = plans.find(is_of_kind).unwrap();
    let step_terms = plan.demand.step_terms;
    let rng = &mut ChaCha8Rng::seed_from_u64(3);
    let mut pool: Vec<G> = (0..61)
        .map(|_| G::Curve::random(&mut *rng).to_affine())
        .collect();
    pool[7] = G::Curve::identity().to_affine();
    let bases = Vec::from_iter(pool.into_iter().cycle().take(steps * step_terms));
    let scalars: Vec<_> = bases.iter().map(|_| G::Scalar::random(&mut *rng)).collect();

    let stream = &Stream::new(0).unwrap();
    let token = JobToken::default();
    let [scratch, out] = [
        plan.scratch().bytes,
        MOST_PARTIAL_SUMS * size_of::<G::Curve>(),
    ]
    .map(|bytes| DeviceBuffer::new(0, bytes).unwrap());
    let [all_bases, all_scalars] =
        [bytes_of(&bases), bytes_of(&scalars)].map(|bytes| upload_new(0, stream, bytes).unwrap());
    if is_hessian {
        let points: &[[u8; 96]] = bytemuck::cast_slice(bytes_of(&bases));
        let encoded = points.iter().flat_map(|bytes| {
            let mut point = [G1Affine::default()];
            bytes_of_mut(&mut point).copy_from_slice(bytes);
            point[0].to_uncompressed()
        });
        stream
            .upload(all_bases.slice(), &Vec::from_iter(encoded))
            .unwrap();
        stream.fill(out.slice(), 0xff).unwrap();
        stream
            .decode_points(curve, all_bases.slice(), true, out.slice())
            .unwrap();
        assert_eq!(stream.download_word(out.slice()).unwrap(), u32::MAX);
    }
    let queue = &mut KernelQueue::new(stream, &token, None);
    let msm = PlannedMsm::begin(queue, Timed::MsmH, curve, &plan, scratch.slice()).unwrap();
    for step in 0..steps {
        let terms = step * step_terms..(step + 1) * step_terms;
        let own = all_bases.slice().elements(terms.clone(), size_of::<G>());
        let added = msm.add_all(queue, step, own.unwrap(), all_scalars.slice(), terms, 0);
        added.unwrap();
    }
    msm.reduce(queue, out.slice()).unwrap();
    let mut sums = PartialSums::<G>::default();
    sums.download(stream, out.slice(), &plan.shifts()).unwrap();
    assert_eq!(
        sums.total(),
        G::on(&*cpu())
            .msm(&JobToken::default(), &bases, &scalars)
            .unwrap()
    );
}

fn check_every_launch_shape<G: CudaGroup>() {
    let _gpu = exclusive();
    for shared_kib in [64, 99, 227] {
        check::<G>(shared_kib, 1);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_affine_stage_in_g1() {
    check_every_launch_shape::<G1Affine>();
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_affine_stage_in_g2() {
    check_every_launch_shape::<G2Affine>();
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_affine_stage_in_the_pasta_curves() {
    check_every_launch_shape::<pallas::Affine>();
    check_every_launch_shape::<vesta::Affine>();
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_later_steps_add_to_affine_buckets() {
    let _gpu = exclusive();
    check::<G1Affine>(227, 3);
    check::<G2Affine>(99, 2);
}

/// With the radix sort and with each tile of the counting sort, in a first step and in a later one.
#[test]
#[ignore = "needs a GPU"]
fn gpu_small_projective_stage() {
    let _gpu = exclusive();
    let slow_memory = |shared_kib| DeviceLimits {
        slowdowns: Some(ByKernel {
            affine: 1e3,
            ..ByKernel::ONES
        }),
        ..limits(2, shared_kib)
    };
    let is_counted = |plan: &MsmPlan| {
        plan.accumulation(1, 0..1, true).sort_tile > 0 && plan.demand.step_terms > 1000
    };
    for shared_kib in [64, 99, 227] {
        check_kind::<G1Affine>(slow_memory(shared_kib), 2, Curve::HessianG1, is_counted);
    }
    check_kind::<G1Affine>(slow_memory(64), 2, Curve::HessianG1, |plan| {
        plan.demand.step_terms > 100
    });
    check_kind::<G1Affine>(slow_memory(64), 2, Curve::G1, is_counted);
    check_kind::<G2Affine>(slow_memory(64), 2, Curve::G2, is_counted);
    check_kind::<pallas::Affine>(slow_memory(64), 2, Curve::Pallas, is_counted);
}

/// The points (0, ±2) lie on the curve, but have order 3.
#[test]
#[ignore = "needs a GPU"]
fn gpu_small_point_without_a_hessian_form_is_named() {
    let _gpu = exclusive();
    let mut points = [blstrs::G1Projective::generator()
        .to_affine()
        .to_uncompressed(); 5];
    points[3] = [0; 96];
    points[3][95] = 2;
    let stream = Stream::new(0).unwrap();
    let [points, verdict] =
        [points.as_flattened(), &[0xff; 4]].map(|bytes| upload_new(0, &stream, bytes).unwrap());
    stream
        .decode_points(Curve::HessianG1, points.slice(), false, verdict.slice())
        .unwrap();
    assert_eq!(stream.download_word(verdict.slice()).unwrap(), 3);
}
