//! Keys that move between a GPU and the host.

use std::time::Duration;

use super::*;

fn is_resident(prover: &Prover) -> bool {
    placement(prover, 0).is_some_and(|placement| placement.host + placement.file == 0)
}

async fn prove_times(prover: &Prover, times: usize) {
    for _ in 0..times {
        prover.prove(circuit(1)).await.unwrap();
    }
}

/// Leaves time for many rounds of the placer, to show that it does nothing.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

#[tokio::test]
async fn a_key_that_streams_moves_in_when_a_key_or_a_neighbour_leaves() {
    let harness = Harness::with_cards(&[80], Config::default()).await;
    harness.card(0).leave_free(50 * GIB);
    let first = harness.register_sized(32 * GIB).await.unwrap();
    let second = harness.register_sized(64 * GIB).await.unwrap();
    settle().await;
    assert_eq!(placement(&second, 0).unwrap().device, 15 * GIB);
    assert_eq!(harness.devices[0].moves.load(SeqCst), 0);

    drop(first);
    harness
        .until(|_| placement(&second, 0).unwrap().device == 48 * GIB)
        .await;
    harness.card(0).neighbour.store(0, SeqCst);
    harness.until(|_| is_resident(&second)).await;
    assert_eq!(harness.devices[0].loads.load(SeqCst), 2);
    second.prove(circuit(1)).await.unwrap();
}

#[tokio::test]
async fn the_busy_key_gets_the_card_and_keeps_it_through_the_others_occasional_job() {
    let harness = Harness::with_cards(&[80], Config::default()).await;
    let winning = harness.register_sized(GIB / 2 - 1).await.unwrap();
    let window = harness.register_sized(64 * GIB).await.unwrap();
    window.circuit.set_kept(true);
    let porep = harness.register_sized(32 * GIB).await.unwrap();
    assert!(is_resident(&window) && !is_resident(&porep));

    prove_times(&porep, 2).await;
    harness.until(|_| is_resident(&porep)).await;
    assert!(is_resident(&winning) && !is_resident(&window));
    let moves = harness.devices[0].moves.load(SeqCst);
    for _ in 0..3 {
        prove_times(&window.with_priority(High), 3).await;
        settle().await;
        prove_times(&porep, 3).await;
    }
    assert_eq!(harness.devices[0].moves.load(SeqCst), moves);

    // Once the work has really changed, the placement follows.
    prove_times(&window, 40).await;
    harness.until(|_| is_resident(&window)).await;
    assert!(is_resident(&winning));
    assert_eq!(harness.devices[0].loads.load(SeqCst), 3);
}

#[tokio::test]
async fn a_key_gives_way_only_as_far_as_the_host_can_pin_it() {
    let harness = Harness::with_cards(&[35], Config::default()).await;
    let idle = harness.register_sized(32 * GIB).await.unwrap();
    let busy = harness.register_sized(16 * GIB).await.unwrap();
    let keys = &harness.engine.scheduler.memory.keys;
    let _other_user = keys.reserve(keys.free()).unwrap();
    let pinned = placement(&busy, 0).unwrap().host;
    prove_times(&busy, 2).await;
    harness
        .until(|_| is_resident(&busy) && placement(&idle, 0).unwrap().file == 0)
        .await;
    assert_eq!(placement(&idle, 0).unwrap().host, pinned);
}

#[tokio::test]
async fn no_key_is_sent_to_its_file_for_another() {
    let harness = Harness::with_cards(&[35], Config::default()).await;
    let keys = &harness.engine.scheduler.memory.keys;
    let _other_user = keys.reserve(keys.free()).unwrap();
    let idle = harness.register_sized(32 * GIB).await.unwrap();
    let busy = harness.register_sized(16 * GIB).await.unwrap();
    prove_times(&busy, 3).await;
    settle().await;
    assert!(is_resident(&idle));
}

#[tokio::test]
async fn on_a_full_card_a_kept_key_makes_room_for_the_next_and_stays_loaded() {
    let harness = Harness::with_cards(&[8], Config::default()).await;
    let first = harness.register_sized(32 * GIB).await.unwrap();
    first.circuit.set_kept(true);
    assert_eq!(placement(&first, 0).unwrap().device, 7 * GIB);
    let second = harness.register_sized(64 * GIB).await.unwrap();
    assert_eq!(placement(&first, 0).unwrap().device, 5 * GIB);
    first.prove(circuit(1)).await.unwrap();
    second.prove(circuit(1)).await.unwrap();
    assert_eq!(harness.devices[0].loads.load(SeqCst), 2);
}

#[tokio::test]
async fn a_move_holds_up_only_the_jobs_of_its_own_key() {
    let harness = Harness::with_cards(&[80], Config::default()).await;
    let window = harness.register_sized(8 * GIB).await.unwrap();
    harness.card(0).leave_free(8 * GIB);
    let porep = harness.register_sized(32 * GIB).await.unwrap();
    let device = &harness.devices[0];
    device.moves_paused.store(true, SeqCst);
    harness.card(0).neighbour.store(0, SeqCst);
    harness.until(|_| device.moves.load(SeqCst) == 1).await;

    let mut held_up = Vec::new();
    for _ in 0..4 {
        held_up.push(harness.submit(&porep, Normal, circuit(1)).await);
    }
    prove_times(&window.with_priority(High), 2).await;
    assert_eq!(harness.starts(Stage::Witness).len(), 2);
    device.moves_paused.store(false, SeqCst);
    for job in held_up {
        job.await.unwrap().unwrap();
    }
    assert!(is_resident(&porep));
}
