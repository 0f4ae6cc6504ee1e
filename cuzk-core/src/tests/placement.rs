//! The key manager follows the real planner's plans for Filecoin's keys, on cards that stand in for GPUs.

use std::time::Duration;

use cuzk_gpu::JobToken;

use super::*;

const WINNING: &str = "winning-32g";
const WINDOW: &str = "wpost-32g";
const POREP: &str = "porep-32g";
const SNAP: &str = "snap-32g";

fn with_budget(gib: u64) -> Config {
    Config::default().host_memory(gib << 30)
}

fn in_file(prover: &Prover) -> u64 {
    placement(prover, 0).map_or(u64::MAX, |placement| placement.file)
}

#[tokio::test]
async fn a_providers_keys_all_load_and_lie_in_the_same_places_whatever_their_order() {
    for card_mib in [10752, 23552] {
        let mut outcomes = Vec::new();
        for names in [[WINNING, WINDOW, POREP], [POREP, WINDOW, WINNING]] {
            let harness = Harness::with_cards(&[card_mib * MIB], with_budget(64)).await;
            let mut provers = std::collections::BTreeMap::new();
            for name in names {
                provers.insert(name, harness.register_as(name).await.unwrap());
            }
            for prover in provers.values() {
                harness.preload(prover).await.unwrap();
            }
            for prover in provers.values() {
                prover.prove(circuit(1)).await.unwrap();
            }
            let [winning, window, porep] =
                [WINNING, WINDOW, POREP].map(|name| placement(&provers[name], 0).unwrap());
            assert_eq!((winning.host + winning.file, porep.file), (0, 0));
            assert!(window.file > 32 << 30);
            assert!(card_mib < 23552 || harness.card(0).free() >= 10 * GIB);
            outcomes.push((winning, window, porep, harness.card(0).used()));
        }
        assert_eq!(outcomes[0], outcomes[1]);
    }
}

#[tokio::test]
async fn a_key_that_streams_moves_in_when_a_key_or_a_neighbour_leaves() {
    let harness = Harness::with_cards(&[80 * GIB], Config::default()).await;
    let is_resident = |prover: &Prover| placement(prover, 0).is_some_and(|p| p.host + p.file == 0);
    harness.card(0).leave_free(20 * GIB);
    let porep = harness.register_as(POREP).await.unwrap();
    assert!(!is_resident(&porep));
    harness.card(0).neighbour.store(0, SeqCst);
    harness.until(|_| is_resident(&porep)).await;

    let snap = harness.register_as(SNAP).await.unwrap();
    assert!(!is_resident(&porep) || !is_resident(&snap));
    drop(porep);
    harness.until(|_| is_resident(&snap)).await;
}

#[tokio::test]
async fn the_busy_key_gets_the_memory_and_an_occasional_job_of_another_does_not_take_it() {
    let harness = Harness::with_cards(&[23 * GIB], with_budget(64)).await;
    let snap = harness.register_as(SNAP).await.unwrap();
    snap.circuit.keep();
    let porep = harness.register_as(POREP).await.unwrap();
    assert!(in_file(&porep) > 0);

    // A job counts from its arrival, so this stands for a long day of sealing.
    drop(porep.circuit.add_job(&JobToken::default(), 3000));
    harness.until(|_| in_file(&porep) == 0).await;
    harness.preload(&snap).await.unwrap();
    let moves = harness.devices[0].moves.load(SeqCst);
    harness.prove_partitions(&snap, 4).await.unwrap();
    harness.preload(&snap).await.unwrap();
    assert_eq!(
        (harness.devices[0].moves.load(SeqCst), in_file(&porep)),
        (moves, 0)
    );
}

#[tokio::test]
async fn an_idle_key_gives_way_and_stays_loaded() {
    let config = with_budget(64).evict_keys_after(Duration::ZERO);
    let harness = Harness::with_cards(&[23 * GIB], config).await;
    let provers = [
        harness.register_as(POREP).await.unwrap(),
        harness.register_as(SNAP).await.unwrap(),
    ];
    for prover in &provers {
        let _job = prover.circuit.add_job(&JobToken::default(), 1);
        harness.until(|_| in_file(prover) == 0).await;
    }
    assert_eq!(harness.devices[0].loads.load(SeqCst), 2);
}

#[tokio::test]
async fn a_key_proves_while_it_moves_and_a_post_waits_for_no_backlog_and_no_other_load() {
    let harness = Harness::with_cards(&[10752 * MIB], with_budget(64)).await;
    let device = &harness.devices[0];
    let porep = harness.register_as(POREP).await.unwrap();
    device.sealing_reads_paused.store(true, SeqCst);
    let snap = harness.imagine(SNAP);
    let snap_job = harness.submit(&snap, Normal, circuit(1)).await;
    harness.until(|_| in_file(&porep) > 0).await;
    porep.prove(circuit(1)).await.unwrap();

    device.paused.store(true, SeqCst);
    let mut backlog = Vec::new();
    for _ in 0..8 {
        backlog.push(harness.submit(&porep, Normal, circuit(1)).await);
    }
    let window = harness.register_as(WINDOW).await.unwrap();
    harness
        .register_as(WINNING)
        .await
        .unwrap()
        .prove(circuit(1))
        .await
        .unwrap();
    assert!(!snap_job.is_finished() && backlog.iter().all(|job| !job.is_finished()));

    device.paused.store(false, SeqCst);
    window.prove(circuit(1)).await.unwrap();
    device.sealing_reads_paused.store(false, SeqCst);
    for job in backlog.into_iter().chain([snap_job]) {
        job.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_derivation_borrows_the_memory_of_loaded_keys_and_gives_it_back() {
    let harness = Harness::with_cards(&[23 * GIB], with_budget(64)).await;
    let window = harness.register_as(WINDOW).await.unwrap();
    window.circuit.keep();
    let porep = harness.register_as(POREP).await.unwrap();
    let keys = &harness.engine.scheduler.keys;
    let token = JobToken::taking_turns();
    let loan = keys.borrow(44 * GIB, &token).await.unwrap();
    assert!(in_file(&porep) > 20 << 30);
    tokio::try_join!(porep.prove(circuit(1)), window.prove(circuit(1))).unwrap();
    token.check().unwrap();

    drop(loan);
    harness.until(|_| in_file(&porep) == 0).await;
    let too_much = keys.borrow(49 * GIB, &token).await.err().unwrap();
    assert_eq!(too_much.kind(), ErrorKind::BadInput);
}

#[tokio::test]
async fn a_deadline_that_needs_borrowed_memory_gets_it_back() {
    let harness = Harness::with_cards(&[10752 * MIB], with_budget(64)).await;
    let token = JobToken::taking_turns();
    let loan = harness
        .engine
        .scheduler
        .keys
        .borrow(47 * GIB, &token)
        .await
        .unwrap();
    let derivation = async {
        harness.until(|_| token.check().is_err()).await;
        drop(loan);
    };
    let (window, ()) = tokio::join!(harness.register_as(WINDOW), derivation);
    window.unwrap().prove(circuit(1)).await.unwrap();
}
