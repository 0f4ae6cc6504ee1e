//! The plan for whole machines: mixed cards, all sets of the four circuits, and slow disks.

use rand::seq::SliceRandom;

use super::*;
use crate::Placement;

const CARD_MIB: [usize; 8] = [7680, 9728, 10752, 11878, 15053, 23552, 48128, 80896];
const DISKS: [f64; 4] = [150e6, 500e6, 2e9, 6e9];
/// What host budgets of 16, 32, 64, 128 and 512 GiB leave for keys.
const HOST_GIB: [usize; 5] = [5, 20, 48, 96, 384];

fn filecoin(name: &str, file_bytes_per_second: f64) -> PlannedKey {
    PlannedKey {
        file_bytes_per_second,
        demand: match name {
            "winning-32g" => Demand::Immediate,
            "wpost-32g" => Demand::Deadline { partitions: 1 },
            _ => Demand::Throughput { share: 1.0 },
        },
        ..planned(name, &examples::key(name))
    }
}

fn provider(disk: f64) -> [PlannedKey; 3] {
    ["winning-32g", "wpost-32g", "porep-32g"].map(|name| filecoin(name, disk))
}

/// One card that is shared with other programs, as by default.
fn shared(limits: DeviceLimits, card_mib: usize, host_gib: usize) -> Machine {
    Machine {
        leaves_room: true,
        ..machine(&[card(limits, card_mib * MIB)], host_gib * GIB)
    }
}

fn placement(plan: &MachinePlan, key: usize) -> Placement {
    plan.keys[key][0].as_ref().unwrap().forecast.placement
}

fn seconds(plan: &MachinePlan, key: usize) -> f64 {
    let forecast = plan.keys[key][0].as_ref().unwrap().forecast;
    forecast.time_per_partition.unwrap().as_secs_f64()
}

/// The set of circuits is given by the seed's low bits.
fn random_case(seed: u64) -> (Machine, Vec<PlannedKey>) {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let random_card = |rng: &mut ChaCha8Rng| {
        let limits = *[H100, RTX_3080, RTX_2080_TI].choose(rng).unwrap();
        card(limits, CARD_MIB.choose(rng).unwrap() * MIB)
    };
    let count = [1, 1, 1, 2, 2, 3, 4, 8][rng.gen_range(0..8)];
    let cards: Vec<_> = (0..count).map(|_| random_card(rng)).collect();
    let machine = Machine {
        leaves_room: rng.gen(),
        loan_bytes: if rng.gen_ratio(1, 4) { 44 * GIB } else { 0 },
        ..machine(&cards, HOST_GIB.choose(rng).unwrap() * GIB)
    };
    let disk = *DISKS.choose(rng).unwrap();
    let mut sealing = |names: [&'static str; 2]| *names.choose(rng).unwrap();
    let names = [
        "winning-32g",
        "wpost-32g",
        sealing(["porep-32g", "porep-32g, derived"]),
        sealing(["snap-32g", "snap-32g, derived"]),
    ];
    let chosen = (0..4).filter(|bit| (seed % 15 + 1) >> bit & 1 == 1);
    let mut keys: Vec<_> = chosen.map(|bit| filecoin(names[bit], disk)).collect();
    for key in &mut keys {
        match &mut key.demand {
            Demand::Throughput { share } => *share = rng.gen_range(0.001..1.0),
            Demand::Deadline { partitions } => *partitions = rng.gen_range(1..5),
            Demand::Immediate => {}
        }
    }
    (machine, keys)
}

/// Adds the memory up again from the layouts alone.
fn check_budgets(machine: &Machine, keys: &[PlannedKey], plan: &MachinePlan) {
    let mut host_bytes: usize = plan.arenas.iter().map(|arena| arena.spill_bytes).sum();
    host_bytes += machine.loan_bytes * usize::from(plan.loan_shortage.is_none());
    for (key, plans) in keys.iter().zip(&plan.keys) {
        for (query, chunks) in key.dimensions.chunks.iter() {
            for index in 0..chunks.len() {
                let mut layouts = plans.iter().flatten().map(|plan| &plan.layout);
                if layouts.any(|layout| layout.locations[query][index] == Location::Pinned) {
                    host_bytes += key.dimensions.bytes_of_chunk(query, index);
                }
            }
        }
    }
    assert!(host_bytes == plan.host_bytes && host_bytes <= machine.host_bytes);

    for (device, card) in machine.devices.iter().flatten().enumerate() {
        let mut bytes = card.fixed_bytes + plan.arenas[device].bytes;
        for (key, plans) in keys.iter().zip(&plan.keys) {
            let Ok(own) = &plans[device] else { continue };
            let placement = own.layout.placement(&key.dimensions);
            bytes += key.dimensions.circuit_bytes + placement.device as usize;
            assert!(key.demand != Demand::Immediate || placement.host + placement.file == 0);
            check_key_plan(&key.dimensions, card.limits, plan.arenas[device], own);
        }
        assert!(bytes == plan.device_bytes[device] && bytes <= card.attainable_bytes);
    }
}

#[test]
fn no_budget_is_exceeded_no_set_is_refused_and_the_order_changes_nothing() {
    for seed in 0..30 {
        let (machine, mut keys) = random_case(seed);
        let plan = MachinePlan::new(&machine, &keys);
        check_budgets(&machine, &keys, &plan);
        for plans in &plan.keys {
            assert!(plans.iter().any(Result::is_ok), "seed {seed}: {plans:?}");
        }

        keys.reverse();
        let mut reversed = MachinePlan::new(&machine, &keys);
        reversed.keys.reverse();
        // Only a host that cannot hold every card's spilled vector leaves a card without a key.
        let has_all = plan.keys.iter().flatten().all(Result::is_ok);
        assert!(has_all || machine.host_bytes <= 20 * GIB, "seed {seed}");
        assert!(reversed == plan || !has_all, "seed {seed}");
    }
}

#[test]
fn where_keys_fit_only_one_at_a_time_the_first_is_admitted() {
    let mut keys = ["porep-32g", "snap-32g"].map(|name| filecoin(name, 2e9));
    let on_cpu = Machine {
        devices: vec![None],
        ..machine(&[], 48 * GIB)
    };
    for _ in 0..2 {
        let plan = MachinePlan::new(&on_cpu, &keys);
        assert!(plan.keys[0][0].is_ok() && plan.depends_on_order());
        assert!(!plan.keys[1][0].as_ref().unwrap_err().is_permanent);
        keys.reverse();
    }
}

#[test]
fn sealing_is_hardly_slower_beside_the_post_keys() {
    for (limits, card_mib) in [(RTX_3080, 23552), (RTX_2080_TI, 10752), (H100, 80896)] {
        let machine = shared(limits, card_mib, 48);
        let keys = provider(2e9);
        let together = MachinePlan::new(&machine, &keys);
        let alone = MachinePlan::new(&machine, &keys[2..]);
        assert_eq!(placement(&together, 2).file, 0);
        assert!(seconds(&together, 2) <= 1.05 * seconds(&alone, 0));
    }
}

#[test]
fn a_deadline_takes_the_memory_that_it_needs_at_the_speed_of_the_file() {
    for disk in DISKS {
        for (card_mib, host_gib, partitions) in [(23552, 48, 1), (10752, 48, 3), (80896, 5, 3)] {
            let mut keys = provider(disk);
            keys[1].demand = Demand::Deadline { partitions };
            let plan = MachinePlan::new(&shared(RTX_3080, card_mib, host_gib), &keys);
            let seconds = partitions as f64 * seconds(&plan, 1);
            assert!(seconds <= 300.0, "{disk}, {card_mib} MiB: {seconds} s");
        }
    }
}

#[test]
fn a_small_host_pins_the_query_that_every_partition_reads() {
    let plan = MachinePlan::new(&shared(RTX_3080, 10752, 20), &provider(2e9));
    let layout = &plan.keys[2][0].as_ref().unwrap().layout;
    assert!(!layout.locations.h.contains(&Location::File));
    assert!(layout.locations.l.contains(&Location::File));
    assert_eq!(placement(&plan, 1).host, 0);
}

#[test]
fn memory_that_gains_little_stays_free_and_its_use_by_others_changes_nothing() {
    let keys = [filecoin("porep-32g, derived", 2e9)];
    for limits in [H100, RTX_3080] {
        let mut machine = shared(limits, 23552, 48);
        let plan = MachinePlan::new(&machine, &keys);
        assert!(plan.device_bytes[0] <= 23552 * MIB - 10 * GIB);
        machine.devices[0].as_mut().unwrap().attainable_bytes -= 10 * GIB;
        assert!(MachinePlan::new(&machine, &keys) == plan);
    }
    // Here each gigabyte counts.
    let plan = MachinePlan::new(&shared(RTX_3080, 7680, 48), &keys);
    assert!(plan.device_bytes[0] > 6 * GIB);
}

#[test]
fn a_loan_displaces_sealing_but_not_a_deadline() {
    let mut machine = shared(RTX_3080, 23552, 48);
    machine.loan_bytes = 44 * GIB;
    let plan = MachinePlan::new(&machine, &provider(2e9));
    assert!(plan.loan_shortage.is_none() && placement(&plan, 2).file > 30 << 30);
    let plan = MachinePlan::new(&machine, &provider(150e6));
    assert!(plan.loan_shortage.is_some() && placement(&plan, 1).host > 4 << 30);
}
