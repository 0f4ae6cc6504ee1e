//! The smallest MSMs that have affine buckets, against the host device. racecheck slows their kernels a
//! thousandfold.

use blstrs::{G1Affine, G2Affine};
use cuzk_ffi::{DeviceBuffer, Stream};
use group::{Curve as _, Group as _};
use pasta_curves::{pallas, vesta};

use super::*;
use crate::cuda::lane::upload_new;
use crate::cuda::msm::{PartialSums, PlannedMsm};
use crate::cuda::plain::{bytes_of, CudaGroup};
use crate::cuda::queue::{KernelQueue, Timed};
use crate::plan::{MsmDemand, MsmPlan, MOST_PARTIAL_SUMS};

/// The bases come from a small pool, so that equal and opposite points meet in buckets.
fn check<G: CudaGroup>(shared_kib: usize, steps: usize) {
    let limits = limits(2, shared_kib);
    let plan = |step_terms| {
        let demand = MsmDemand {
            steps,
            step_terms,
            ..MsmDemand::in_one_step(size_of::<G>() / 2, steps * step_terms)
        };
        MsmPlan::new(demand, limits, usize::MAX)
    };
    let mut plans = (1..1 << 15).step_by(100).map(plan);
    let plan = plans.find(MsmPlan::has_affine_buckets).unwrap();
    let step_terms = plan.demand.step_terms;
    let rng = &mut ChaCha8Rng::seed_from_u64(3);
    let pool: Vec<G> = (0..61)
        .map(|_| G::Curve::random(&mut *rng).to_affine())
        .collect();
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
    let queue = &mut KernelQueue::new(stream, &token, None);
    let msm = PlannedMsm::begin(queue, Timed::MsmH, G::CURVE, &plan, scratch.slice()).unwrap();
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
