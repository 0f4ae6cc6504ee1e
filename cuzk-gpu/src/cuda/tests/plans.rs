//! Every kind of plan and launch shape, against the host device.

use std::collections::HashSet;

use group::{Curve as _, Group as _};

use super::*;
use crate::plan::{ArenaTooSmall, BatchPlan, ProofPlan, QuotientPlan, QuotientStep};

/// Half of A and of B lies on the device, and a third of each query is pinned. H and L stream from
/// their first chunk, so that some plans prefetch.
fn mixed_layout(case: &Case) -> KeyLayout {
    let chunks = &case.dimensions.chunks;
    let resident = ByQuery::new(|query| match query {
        Query::H | Query::L => 0,
        _ => chunks[query].len() / 2,
    });
    let pinned = ByQuery::new(|query| chunks[query].len().div_ceil(3));
    KeyLayout::new(&case.dimensions, &resident, &pinned, 6e9)
}

fn load_in_all_places(case: &Case) -> CudaKey {
    let gpu = gpu(usize::MAX >> 10, 0, usize::MAX);
    case.load(&gpu, &mixed_layout(case)).unwrap()
}

/// Arenas from the smallest up, each with its plan for the quotient of a witness.
pub(super) fn plans_by_arena(
    key: &CudaKey,
    case: &Case,
    witness: usize,
    part: ProofPart,
) -> Vec<(usize, QuotientPlan)> {
    let layout = key.layout();
    let in_no_arena = ProofPlan::new(key.placed(&layout), part, &case.witnesses[witness], None, 0);
    let ArenaTooSmall(least_bytes) = in_no_arena.unwrap_err();
    let plan = |step: usize| {
        let arena_bytes = least_bytes + step * step * case.key.shape.circuit().domain_size() / 8;
        let placed = key.placed(&layout);
        let plan = ProofPlan::new(placed, part, &case.witnesses[witness], None, arena_bytes);
        Some((arena_bytes, plan.ok()?.quotient?))
    };
    (0..40).filter_map(plan).collect()
}

/// Proves once for each kind of plan, in the smallest arena that leads to it.
fn check_every_kind_of_plan(form: KeyForm, base_form: BaseForm, sequences: usize) {
    let _gpu = exclusive();
    let case = Case::new(26_000, form, 3);
    let key = load_in_all_places(&case);
    key.place(&mixed_layout(&case).in_form(base_form), &case.token)
        .unwrap();
    let Placement { device, host, file } = key.placement();
    assert!(device > 0 && host > 0 && file > 0, "{device} {host} {file}");

    let mut seen = HashSet::new();
    // The dense witness lies where the third vector will, so only the sparse one leads to two.
    for witness in [0, 2] {
        for (arena_bytes, quotient) in plans_by_arena(&key, &case, witness, ProofPart::Whole) {
            if seen.insert((
                quotient.steps.len(),
                quotient.row_groups.is_some(),
                quotient.prefetches_h,
            )) {
                case.resize_arena(key.gpu(), arena_bytes).unwrap();
                case.check_one(&key, witness);
                if quotient.spill.packing.is_some() {
                    // Many rows of this one are zero.
                    case.check_one(&key, 1);
                }
            }
        }
    }
    let lengths: HashSet<_> = seen.iter().map(|kind| kind.0).collect();
    assert_eq!(lengths.len(), sequences, "{seen:?}");
    assert!(
        seen.iter().any(|kind| kind.1) && seen.iter().any(|kind| kind.2),
        "{seen:?}"
    );
    case.check_batched(&key);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_stock_plans_equal_the_host() {
    for base_form in BaseForm::ALL {
        check_every_kind_of_plan(KeyForm::Stock, base_form, 3);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_derived_plans_equal_the_host() {
    for base_form in BaseForm::ALL {
        check_every_kind_of_plan(KeyForm::Derived, base_form, 2);
    }
}

/// The tests of every kind of plan launch too many kernels for the sanitizers. This one and the next
/// have the kernels that only the smallest arenas use, with a tenth of the launches.
#[test]
#[ignore = "needs a GPU"]
fn gpu_small_quotients_with_a_spilled_vector() {
    let _gpu = exclusive();
    for form in [KeyForm::Stock, KeyForm::Derived] {
        let case = Case::new(26_000, form, 1);
        let expected = case.sums(&*case.load_on_host(), 0..1, ProofPart::Quotient);
        let key = load_in_all_places(&case);
        let plans = plans_by_arena(&key, &case, 0, ProofPart::Quotient);
        let spills = |(_, plan): &&(usize, QuotientPlan)| plan.steps.contains(&QuotientStep::Spill);
        case.resize_arena(key.gpu(), plans.iter().rfind(spills).unwrap().0)
            .unwrap();
        assert_eq!(case.sums(&key, 0..1, ProofPart::Quotient), expected);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_proof_with_a_streamed_witness() {
    let _gpu = exclusive();
    let case = Case::new(6500, KeyForm::Derived, 1);
    let key = load_in_all_places(&case);
    let plans = plans_by_arena(&key, &case, 0, ProofPart::Whole);
    let streamed = plans.iter().rfind(|(_, plan)| plan.row_groups.is_some());
    case.resize_arena(key.gpu(), streamed.unwrap().0).unwrap();
    case.check_one(&key, 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_proofs_with_the_launch_shapes_for_each_size_of_shared_memory() {
    let _gpu = exclusive();
    let case = Case::new(26_000, KeyForm::Stock, 3);
    for shared_kib in [64, 99, 227] {
        let key = case
            .load(&gpu(shared_kib, 1, usize::MAX), &case.layout(6, 0))
            .unwrap();
        let layout = key.layout();
        let plan = ProofPlan::new(
            key.placed(&layout),
            ProofPart::Whole,
            &case.witnesses[0],
            None,
            key.gpu().arena_bytes(),
        );
        for query in plan.unwrap().witness_queries {
            assert!(
                query.msm.has_affine_buckets(),
                "no affine buckets for {}",
                query.steps.query
            );
        }
        case.check_one(&key, 0);
        let hessian = case.layout(6, 0).in_form(BaseForm::Hessian);
        key.place(&hessian, &case.token).unwrap();
        case.check_one(&key, 0);
    }
}

/// Chunks in every place change their form, on two GPUs that share those in pinned memory.
#[test]
#[ignore = "needs a GPU"]
fn gpu_small_keys_turn_hessian_and_back() {
    let _gpu = exclusive();
    for key_form in [KeyForm::Stock, KeyForm::Derived] {
        let case = Case::new(3000, key_form, 4);
        let layout = mixed_layout(&case);
        let keys = [64, 99].map(|kib| case.load(&gpu(kib, 0, usize::MAX), &layout).unwrap());
        let pinned_bytes = case.host.used();
        for form in [BaseForm::Hessian, BaseForm::Weierstrass] {
            for key in &keys {
                key.place(&layout.clone().in_form(form), &case.token)
                    .unwrap();
                assert_eq!(key.layout().form, form);
                keys.iter().for_each(|key| case.check_one(key, 2));
            }
            case.check_one(&keys[0], 0);
            case.check_batched(&keys[1]);
            assert_eq!(case.host.used(), pinned_bytes);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_domains_and_more_witnesses_than_a_batch() {
    let _gpu = exclusive();
    let gpu = gpu(99, 2, usize::MAX);
    for form in [KeyForm::Stock, KeyForm::Derived] {
        for (block_rows, witnesses) in [
            (2, 3),
            (101, MAX_BATCHED_WITNESSES + 3),
            (1637, 3),
            (1638, 3),
        ] {
            let case = Case::new(block_rows, form, witnesses);
            let key = case.load(&gpu, &case.layout(3, 6)).unwrap();
            case.check_one(&key, 1);
            case.check_batched(&key);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_small_batches_with_each_number_of_outputs() {
    let _gpu = exclusive();
    let case = Case::new(1637, KeyForm::Stock, 15);
    let expected = case.sums(&*case.load_on_host(), 0..15, ProofPart::Witness);
    let key = load_in_all_places(&case);
    let wide_counts = Vec::from_iter(case.witnesses.iter().map(|witness| witness.wide().count()));
    let mut seen = HashSet::new();
    for arena_bytes in (1..400).map(|step| step * step * 4096) {
        let plan = BatchPlan::first(key.placed(&key.layout()), &wide_counts, arena_bytes);
        let whole = plan.filter(|plan| plan.witnesses.len() == 15);
        if whole.is_some_and(|plan| seen.insert(plan.queries[2].wide.demand.outputs)) {
            case.resize_arena(key.gpu(), arena_bytes).unwrap();
            assert_eq!(case.sums(&key, 0..15, ProofPart::Witness), expected);
        }
    }
    // With eight, the second MSM has an output to spare.
    assert!(seen.contains(&15) && seen.contains(&8), "{seen:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tiles_of_points_go_through_an_upload_buffer_or_the_arena() {
    let _gpu = exclusive();
    let rng = &mut ChaCha8Rng::seed_from_u64(4);
    let factors: Vec<_> = (0..8 * 33).map(|_| Scalar::random(&mut *rng)).collect();
    let transformed = |device: &dyn G1Ntt| {
        let mut points = vec![blstrs::G1Projective::generator().to_affine(); factors.len()];
        let tile = G1Tile::new(&mut points, Some(&factors), 8, Direction::Forward).unwrap();
        device.transform(tile, &JobToken::default()).unwrap();
        points
    };
    let expected = transformed(cpu().g1_ntt());
    for upload_buffers in [0, 1] {
        assert_eq!(transformed(&*gpu(99, upload_buffers, usize::MAX)), expected);
    }
}
