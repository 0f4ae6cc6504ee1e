//! Which kernels the plans choose, by a card's data sheet and by its timings.

use super::*;
use crate::plan::cards::{A100, RTX_4090};
use crate::plan::msm::LaunchShape;

fn plan_porep(limits: DeviceLimits, free_bytes: usize) -> (KeyPlan, ProofPlan) {
    let key = examples::key("porep-32g, derived");
    let (plan, arena) = alone(&key, card(limits, free_bytes), 48 * GIB);
    let placed = plan.layout.on(&key, limits);
    let quotient = ProofPlan::new(placed, ProofPart::Quotient, &key, None, arena.bytes).unwrap();
    (plan, quotient)
}

fn form_of(limits: DeviceLimits) -> BaseForm {
    plan_porep(limits, 23 * GIB).0.forecast.base_form
}

#[test]
fn only_cards_with_fast_memory_take_affine_sums() {
    for (name, limits, gib) in cards::ALL {
        let (plan, quotient) = plan_porep(limits, (gib * GIB as f64) as usize);
        let h = &quotient.quotient.as_ref().unwrap().h;
        let is_affine = [H100, A100].contains(&limits);
        assert_eq!(h.msm.has_affine_buckets(), is_affine, "{name}");
        assert_eq!(
            plan.forecast.base_form == BaseForm::Weierstrass,
            is_affine,
            "{name}"
        );
        assert!(h.msm.accumulation(1, 0..1, true).sort_tile > 0, "{name}");
    }
}

#[test]
fn the_path_for_little_bandwidth_moves_less_than_half_as_much() {
    let bytes = |limits| plan_porep(limits, 23 * GIB).1.cost.memory_bytes;
    assert!(bytes(RTX_4090) < 380_000_000_000 && 2 * bytes(RTX_4090) < bytes(H100));
}

#[test]
fn runs_in_g1_give_each_scheduler_as_many_warps() {
    let threads = |limits| timed_msm(BaseForm::Weierstrass, limits).run_threads();
    assert_eq!([H100, RTX_3080, RTX_2080_TI].map(threads), [384, 384, 256]);
    let hessian = LaunchShape::new(H100, 48, BaseForm::Hessian);
    assert_eq!(hessian.sum_bytes, 144);
}

#[test]
fn a_timing_overrules_the_data_sheet_either_way() {
    for (limits, form) in [(H100, BaseForm::Hessian), (RTX_4090, BaseForm::Weierstrass)] {
        let mut timing = limits.timing();
        let ByKernel {
            affine,
            projective,
            plain_ntts,
            tensor_ntts,
        } = &mut timing.seconds;
        *[affine, projective][usize::from(form == BaseForm::Weierstrass)] *= 3.0;
        std::mem::swap(plain_ntts, tensor_ntts);
        let timed = limits.corrected_by(timing);
        assert!(form_of(limits) != form && form_of(timed) == form);
        let on_tensor_cores = |limits: DeviceLimits| limits.convolves_on_tensor_cores(Timing::ROWS);
        assert_ne!(on_tensor_cores(limits), on_tensor_cores(timed));
        let ratio = timed.timing().seconds.affine / timing.seconds.affine;
        assert!((ratio - 1.0).abs() < 1e-9);
    }
}

#[test]
fn a_neighbour_changes_the_choice_only_while_it_stays() {
    let quiet = H100.timing();
    let mut jitter = quiet;
    jitter.seconds.affine *= 0.97;
    let noisy = DeviceLimits {
        memory_bytes_per_second: 500e9,
        ..H100
    }
    .timing();
    let (mut history, mut limits) = (TimingHistory::default(), H100);
    let [affine, hessian] = BaseForm::ALL;
    for (number, (timing, form, is_new_plan)) in [
        (noisy, hessian, true),
        (quiet, affine, true),
        (jitter, affine, false),
        (noisy, affine, false),
        (noisy, affine, false),
        (noisy, hessian, true),
        (quiet, affine, true),
    ]
    .into_iter()
    .enumerate()
    {
        let before = limits;
        limits = history.add(timing, limits);
        assert_eq!(
            (form_of(limits), limits != before),
            (form, is_new_plan),
            "{number}"
        );
    }
}

#[test]
fn unlike_cards_agree_on_the_form_that_serves_most_of_their_work() {
    let key = [planned("key", &examples::key("porep-32g"))];
    for (consumer_cards, form) in [(0, BaseForm::Weierstrass), (6, BaseForm::Hessian)] {
        let mut cards = vec![card(H100, 78 * GIB); 2];
        cards.extend(vec![card(RTX_4090, 23 * GIB); consumer_cards]);
        let plan = MachinePlan::new(&machine(&cards, 96 * GIB), &key);
        assert!(plan.keys[0]
            .iter()
            .flatten()
            .all(|plan| plan.layout.form == form));
    }
}

#[test]
fn an_imitated_card_takes_the_path_that_it_would_itself() {
    for (name, limits, _) in cards::ALL {
        let imitated = crate::Imitation::Card(limits).applied_to(H100);
        let on_tensor_cores = |limits: DeviceLimits| limits.convolves_on_tensor_cores(Timing::ROWS);
        assert_eq!(on_tensor_cores(imitated), on_tensor_cores(limits), "{name}");
        assert_eq!(form_of(imitated), form_of(limits), "{name}");
    }
}

#[test]
fn the_timed_msms_fit_their_arena() {
    for (_, limits, _) in cards::ALL {
        for form in BaseForm::ALL {
            let plan = timed_msm(form, limits);
            assert_eq!(plan.has_affine_buckets(), form == BaseForm::Weierstrass);
            assert!(plan.scratch().bytes + 128 * Timing::TERMS + MIB <= Timing::ARENA_BYTES);
        }
    }
}
