//! Seeded property tests of the planner, for the production circuits and for random ones.

mod checks;
mod choice;
mod circuits;
mod machine;
mod sequences;

use std::sync::Arc;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::checks::{check_batch_plan, check_key_plan, check_proof_plan};
use self::circuits::{random_key, ClusteredWitness};
use super::cards::{H100, RTX_2080_TI, RTX_3080};
use super::examples::{self, card, production};
use super::*;
use crate::{KeyForm, ProofPart, MAX_BATCHED_WITNESSES};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// A key for throughput, in a file that the page cache holds.
fn planned(name: &str, dimensions: &KeyDimensions) -> PlannedKey {
    PlannedKey {
        name: name.into(),
        dimensions: Arc::new(dimensions.clone()),
        host_bytes_per_copy: 0,
        file_bytes_per_second: 6e9,
        demand: Demand::Throughput { share: 1.0 },
        is_needed: true,
    }
}

/// Cards of which nothing is left to other programs.
fn machine(cards: &[GpuProfile], host_bytes: usize) -> Machine {
    Machine {
        devices: cards.iter().copied().map(Some).collect(),
        leaves_room: false,
        host_bytes,
        loan_bytes: 0,
    }
}

/// The plan for the only key on the only card.
fn alone(key: &KeyDimensions, card: GpuProfile, host_bytes: usize) -> (KeyPlan, ArenaSize) {
    let mut plan = MachinePlan::new(&machine(&[card], host_bytes), &[planned("key", key)]);
    (plan.keys[0].remove(0).unwrap(), plan.arenas[0])
}

/// Checks the plan, or else that the refusal names the least memory with which there is one.
fn check_plan_or_refusal(key: &KeyDimensions, mut card: GpuProfile, host_bytes: usize) {
    let outcome = |mut card: GpuProfile, bytes| {
        (card.allowed_bytes, card.attainable_bytes) = (bytes, bytes);
        let mut plan = MachinePlan::new(&machine(&[card], host_bytes), &[planned("key", key)]);
        plan.keys[0].remove(0).map_err(crate::DeviceError::from)
    };
    if let Err(crate::DeviceError::OutOfMemory { needed, .. }) = outcome(card, card.allowed_bytes) {
        assert!(needed > card.allowed_bytes && outcome(card, needed - 1).is_err());
        (card.allowed_bytes, card.attainable_bytes) = (needed, needed);
    }
    let (plan, arena) = alone(key, card, host_bytes);
    check_key_plan(key, card.limits, arena, &plan);
}

#[test]
fn production_circuits_have_sound_plans_from_3_to_140_gib() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    for (_, key) in production() {
        for gib in [3, 6, 8, 11, 16, 24, 48, 80, 140] {
            let limits = cards::ALL[rng.gen_range(0..cards::ALL.len())].1;
            let host = [5, 48, 96][rng.gen_range(0..3)] * GIB;
            check_plan_or_refusal(&key, card(limits, gib * GIB - rng.gen_range(0..GIB)), host);
        }
    }
}

#[test]
fn random_circuits_have_sound_plans() {
    for seed in 0..150 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let key = random_key(rng);
        let mut some = |most: usize| rng.gen_range(0..=most) >> rng.gen_range(0..3);
        let scale = key.vector_bytes() + 32 * key.columns + 4 * MIB;
        let free_bytes = [GIB + some(8 * scale), 6 * GIB + some(134 * GIB)][seed as usize % 2];
        let limits = cards::ALL[seed as usize / 2 % cards::ALL.len()].1;
        let host_bytes = key.vector_bytes() + some(8 * scale);
        check_plan_or_refusal(&key, card(limits, free_bytes), host_bytes);
    }
}

#[test]
fn any_witness_has_a_plan_in_the_arena_that_a_refusal_names() {
    for seed in 0..100 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let dimensions = &random_key(rng);
        let witness = ClusteredWitness::random(dimensions.columns, rng);
        let mut counts = || ByQuery::new(|query| rng.gen_range(0..=dimensions.chunks[query].len()));
        let layout = KeyLayout::new(dimensions, &counts(), &counts(), 6e9)
            .in_form(BaseForm::ALL[seed as usize % 2]);
        let key = layout.on(dimensions, RTX_3080);
        let uploaded = WitnessRegions::in_buffer(dimensions.columns, &witness, 128 * MIB).ok();
        let uploaded = uploaded.filter(|_| rng.gen());
        for part in [ProofPart::Whole, ProofPart::Quotient, ProofPart::Witness] {
            let plan = |arena_bytes| ProofPlan::new(key, part, &witness, uploaded, arena_bytes);
            let ArenaTooSmall(least) = plan(0).unwrap_err();
            assert_eq!(
                plan(least - 1).unwrap_err(),
                ArenaTooSmall(least),
                "seed {seed}"
            );
            for arena_bytes in [least, rng.gen_range(least..4 * least)] {
                check_proof_plan(
                    key,
                    part,
                    &witness,
                    arena_bytes,
                    &plan(arena_bytes).unwrap(),
                );
            }
        }
    }
}

#[test]
fn every_large_circuit_fits_an_8_gb_card_with_its_key_pinned_in_a_64_gib_host() {
    for (name, key) in production() {
        let (plan, _) = alone(&key, card(H100, 7680 * MIB), 48 * GIB);
        let in_file = plan.forecast.placement.file;
        assert!(in_file == 0 || name.starts_with("wpost"), "{name}");
    }
}

#[test]
fn more_memory_buys_speed_until_the_key_is_resident() {
    let cards = [7680, 9728, 11878, 15053, 23552, 32256, 48128, 80896];
    for (name, key) in production()
        .into_iter()
        .filter(|(name, _)| !name.contains("winning"))
    {
        for limits in [H100, RTX_3080] {
            let plans = cards.map(|mib| alone(&key, card(limits, mib * MIB), 96 * GIB).0.forecast);
            let seconds = plans.map(|plan| plan.time_per_partition.unwrap());
            let ideal = seconds[cards.len() - 1];
            for pair in seconds.windows(2) {
                assert!(pair[1] < pair[0] || pair[0] == ideal, "{name}: {seconds:?}");
            }
            let resident = plans[cards.len() - 1].placement;
            assert_eq!(resident.host + resident.file, 0, "{name}");
        }
    }
}

#[test]
fn the_best_batch_has_a_sound_plan_and_only_sparse_witnesses_share_one() {
    for (name, dimensions) in &production() {
        for (mib, limits) in [(7680, RTX_2080_TI), (23552, RTX_3080), (80896, H100)] {
            let (placed, arena) = alone(dimensions, card(limits, mib * MIB), 96 * GIB);
            let key = placed.layout.on(dimensions, limits);
            let size = BatchPlan::best_size(key, dimensions.most_wide, arena.bytes).get();
            if !dimensions.has_sparse_witnesses() {
                assert_eq!(size, 1, "{name}");
                continue;
            }
            let plan =
                |count| BatchPlan::first(key, &vec![dimensions.most_wide; count], arena.bytes);
            let [best, alone] = [size, 10].map(|count| plan(count).unwrap());
            assert_eq!(best.witnesses.len(), size, "{name}, {mib} MiB");
            if name.starts_with("porep") && mib > 7680 {
                assert!(
                    (11..=MAX_BATCHED_WITNESSES).contains(&size),
                    "{name}, {mib} MiB"
                );
            }
            assert!(best.seconds_per_witness() <= alone.seconds_per_witness());
            check_batch_plan(key, arena.bytes, &best);
        }
    }
}

#[test]
fn a_derived_key_spills_nothing_to_the_host_on_an_8_gb_card() {
    for (name, key) in production()
        .into_iter()
        .filter(|(_, key)| key.form == KeyForm::Derived)
    {
        // Such a card holds a third of an H100's threads, so their stacks take 340 MiB less.
        let (plan, arena) = alone(&key, card(RTX_3080, (7680 + 340) * MIB), 48 * GIB);
        let placed = plan.layout.on(&key, RTX_3080);
        let proof = ProofPlan::new(placed, ProofPart::Whole, &key, None, arena.bytes);
        assert_eq!(proof.unwrap().spill_bytes(), 0, "{name}");
    }
}

#[test]
fn a_winning_post_fits_the_smallest_express_lane_and_the_critical_reserve() {
    let dimensions = &examples::key("winning-32g");
    assert!(dimensions.bytes() + dimensions.circuit_bytes <= FixedMemory::CRITICAL_RESERVE);
    let layout = KeyLayout::uniform(dimensions, Location::Device);
    let key = layout.on(dimensions, H100);
    let arena_bytes = FixedMemory::for_budget(6 * GIB).small_arena_bytes;
    let plan = ProofPlan::new(key, ProofPart::Whole, dimensions, None, arena_bytes).unwrap();
    assert_eq!(plan.spill_bytes(), 0);
}
