//! Seeded property tests of the planner, for the production circuits and for random ones.

mod checks;
mod circuits;
mod sequences;

use blstrs::Scalar;
use cuzk_synth::{Sink, Trace, Witness};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::checks::{check_batch_plan, check_key_plan, check_proof_plan};
use self::circuits::{production, random_key, ClusteredWitness, H100, RTX_2080_TI, RTX_3080};
use super::dimensions::WideValues;
use super::*;
use crate::{KeyForm, ProofPart, MAX_BATCHED_WITNESSES};

const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// The budgets of the only key on a device.
fn alone(device: usize, host: usize) -> KeyBudgets {
    KeyBudgets {
        device,
        others_least_arena: 0,
        others_arena: 0,
        most_resident: usize::MAX,
        may_stream: true,
        host,
    }
}

/// What is left for one large key of a card that has this much free before the program starts, once
/// an H100's large context, the fixed memory and a WinningPoSt key are there.
fn on_card(free_mib: usize) -> usize {
    let after_context = free_mib * MIB - 800 * MIB - FixedMemory::MARGIN;
    after_context - FixedMemory::for_budget(after_context).bytes() - FixedMemory::CRITICAL_RESERVE
}

/// Checks the plan, or else that the refusal names the least budget with which there is one.
fn check_plan_or_refusal(key: &KeyDimensions, limits: DeviceLimits, budgets: KeyBudgets) {
    let plan = |device| KeyPlan::new(key, limits, KeyBudgets { device, ..budgets });
    let device = plan(budgets.device).map_or_else(|Needs(bytes)| bytes, |_| budgets.device);
    assert!(device == budgets.device || (device > budgets.device && plan(device - 1).is_err()));
    check_key_plan(
        key,
        limits,
        KeyBudgets { device, ..budgets },
        &plan(device).unwrap(),
    );
}

#[test]
fn production_circuits_have_sound_plans_from_6_to_140_gib() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    for (_, key) in production() {
        for gib in [3, 6, 8, 11, 16, 24, 48, 80, 140] {
            let limits = [H100, RTX_3080, RTX_2080_TI][rng.gen_range(0..3)];
            let host = [5, 48, 96][rng.gen_range(0..3)] * GIB;
            check_plan_or_refusal(&key, limits, alone(gib * GIB - rng.gen_range(0..GIB), host));
        }
    }
}

#[test]
fn random_circuits_have_sound_plans_beside_other_keys() {
    for seed in 0..150 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let key = random_key(rng);
        let mut some = |most: usize| rng.gen_range(0..=most) >> rng.gen_range(0..3);
        let scale = key.vector_bytes() + 32 * key.columns + 4 * MIB;
        let others_least_arena = some(scale);
        let budgets = KeyBudgets {
            device: [some(8 * scale), 6 * GIB + some(134 * GIB)][seed as usize % 2],
            others_least_arena,
            others_arena: others_least_arena + some(3 * scale),
            most_resident: [usize::MAX, some(6 * scale)][usize::from(seed % 5 == 1)],
            may_stream: seed % 5 != 0,
            host: some(8 * scale),
        };
        check_plan_or_refusal(
            &key,
            [H100, RTX_3080, RTX_2080_TI][seed as usize % 3],
            budgets,
        );
    }
}

#[test]
fn any_witness_has_a_plan_in_the_arena_that_a_refusal_names() {
    for seed in 0..100 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let dimensions = &random_key(rng);
        let witness = ClusteredWitness::random(dimensions.columns, rng);
        let budgets = KeyBudgets {
            most_resident: rng.gen_range(0..=12 * dimensions.vector_bytes()),
            ..alone(140 * GIB, rng.gen_range(0..=8 * dimensions.vector_bytes()))
        };
        let locations = &KeyPlan::new(dimensions, RTX_3080, budgets)
            .unwrap()
            .locations;
        let key = PlacedKey {
            dimensions,
            locations,
            limits: RTX_3080,
        };
        let uploaded = WitnessRegions::in_buffer(dimensions.columns, &witness, 128 * MIB).ok();
        let uploaded = uploaded.filter(|_| rng.gen());
        for part in [ProofPart::Whole, ProofPart::Quotient, ProofPart::Witness] {
            let plan = |arena_bytes| ProofPlan::new(key, part, &witness, uploaded, arena_bytes);
            let Needs(least) = plan(0).unwrap_err();
            assert_eq!(plan(least - 1).unwrap_err(), Needs(least), "seed {seed}");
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
        let plan = KeyPlan::new(&key, H100, alone(on_card(7680), 48 * GIB)).unwrap();
        let in_file = KeyPlan::placement(&key, &plan.locations).file;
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
            let plans =
                cards.map(|mib| KeyPlan::new(&key, limits, alone(on_card(mib), 96 * GIB)).unwrap());
            let seconds = plans.each_ref().map(|plan| plan.proving.cost.seconds);
            let ideal = seconds[cards.len() - 1];
            for pair in seconds.windows(2) {
                assert!(pair[1] < pair[0] || pair[0] == ideal, "{name}: {seconds:?}");
            }
            let resident = KeyPlan::placement(&key, &plans[cards.len() - 1].locations);
            assert_eq!(resident.host + resident.file, 0, "{name}");
        }
    }
}

#[test]
fn the_best_batch_has_a_sound_plan_and_only_sparse_witnesses_share_one() {
    for (name, dimensions) in &production() {
        for (mib, limits) in [(7680, RTX_2080_TI), (23552, RTX_3080), (80896, H100)] {
            let placed = KeyPlan::new(dimensions, limits, alone(on_card(mib), 96 * GIB)).unwrap();
            let key = PlacedKey {
                dimensions,
                locations: &placed.locations,
                limits,
            };
            let size = BatchPlan::best_size(key, dimensions.most_wide, placed.arena_bytes).get();
            if !dimensions.has_sparse_witnesses() {
                assert_eq!(size, 1, "{name}");
                continue;
            }
            let plan = |count| {
                BatchPlan::first(key, &vec![dimensions.most_wide; count], placed.arena_bytes)
            };
            let [best, alone] = [size, 10].map(|count| plan(count).unwrap());
            assert_eq!(best.witnesses.len(), size, "{name}, {mib} MiB");
            if name.starts_with("porep") && mib > 7680 {
                assert_eq!(size, MAX_BATCHED_WITNESSES, "{name}, {mib} MiB");
            }
            assert!(best.seconds_per_witness() <= alone.seconds_per_witness());
            check_batch_plan(key, placed.arena_bytes, &best);
        }
    }
}

#[test]
fn a_derived_key_needs_no_pinned_vector_on_an_8_gb_card() {
    for (name, key) in production()
        .into_iter()
        .filter(|(_, key)| key.form == KeyForm::Derived)
    {
        // Such a card holds a third of an H100's threads, so their stacks take 340 MiB less.
        let budgets = alone(on_card(7680) + 340 * MIB, 48 * GIB);
        let plan = KeyPlan::new(&key, RTX_3080, budgets).unwrap();
        assert_eq!(plan.proving.spill_bytes, 0, "{name}");
    }
}

#[test]
fn a_short_window_post_streams_only_the_chunks_of_its_own_sectors() {
    let is_stock_post = |(name, key): &(String, KeyDimensions)| {
        name.starts_with("wpost") && key.form == KeyForm::Stock
    };
    let (_, dimensions) = &production().into_iter().find(is_stock_post).unwrap();
    let placed = KeyPlan::new(dimensions, RTX_3080, alone(on_card(9728), 96 * GIB)).unwrap();
    let key = PlacedKey {
        dimensions,
        locations: &placed.locations,
        limits: RTX_3080,
    };
    let [tenth, whole] = [10, 1].map(|share| {
        let witness = ClusteredWitness(0..dimensions.columns / share / 2 * 2);
        let plan = ProofPlan::new(key, ProofPart::Witness, &witness, None, placed.arena_bytes);
        plan.unwrap().cost.bus_bytes
    });
    assert!(tenth < whole / 8, "{tenth} {whole}");
}

#[test]
fn a_witness_is_used_up_to_its_last_one_or_wide_value() {
    let used_words = |fill: fn(&mut Trace<Scalar>)| {
        let mut trace = Trace::default();
        trace.bits(0, 63);
        fill(&mut trace);
        (0..3).for_each(|_| trace.bits(0, 64));
        Witness::from_traces(vec![trace]).used_words()
    };
    // The constant one is the first of 64 columns before these.
    assert_eq!(used_words(|_| ()), Some(1));
    assert_eq!(used_words(|trace| trace.bits(1 << 63, 64)), Some(2));
    assert_eq!(used_words(|trace| trace.field(Scalar::from(2))), Some(2));
}

#[test]
fn a_winning_post_fits_the_smallest_express_lane_and_the_critical_reserve() {
    let (_, dimensions) = &production()
        .into_iter()
        .find(|(name, _)| name == "winning-32g")
        .unwrap();
    let locations = &KeyPlan::new(dimensions, H100, alone(GIB, 0))
        .unwrap()
        .locations;
    let resident = KeyPlan::placement(dimensions, locations).device as usize;
    assert!(resident + dimensions.circuit_bytes <= FixedMemory::CRITICAL_RESERVE);
    let key = PlacedKey {
        dimensions,
        locations,
        limits: H100,
    };
    let arena_bytes = FixedMemory::for_budget(6 * GIB).small_arena_bytes;
    let plan = ProofPlan::new(key, ProofPart::Whole, dimensions, None, arena_bytes).unwrap();
    assert_eq!(plan.spill_bytes(), 0);
}
