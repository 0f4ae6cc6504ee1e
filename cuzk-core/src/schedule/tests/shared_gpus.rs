//! GPUs that other programs use too, and GPUs of different sizes.

use std::sync::atomic::AtomicUsize;
use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::schedule::{acquire_key, Job};

/// A configuration, and the number of waits for memory that it has seen begin.
fn counting_waits() -> (Config, Arc<AtomicUsize>) {
    let waits = Arc::<AtomicUsize>::default();
    let counter = waits.clone();
    let config = Config::default().progress(move |progress| {
        if (progress.task, progress.done) == ("waiting for memory", 0) {
            counter.fetch_add(1, SeqCst);
        }
    });
    (config, waits)
}

#[tokio::test]
async fn a_load_waits_for_a_neighbour_to_leave_while_loaded_keys_go_on() {
    let (config, waits) = counting_waits();
    let harness = Harness::with_cards(&[16], config.evict_keys_after(Duration::ZERO)).await;
    let large = harness.register_sized(8 * GIB).await.unwrap();
    assert!(large.circuit.proving_key().cached.evict(0));
    let small = harness.register_sized(GIB / 4).await.unwrap();
    small
        .with_priority(Critical)
        .prove(circuit(1))
        .await
        .unwrap();
    harness.card(0).leave_free(GIB / 8);

    let mut waiting = Vec::new();
    for _ in 0..4 {
        waiting.push(harness.submit(&large, Normal, circuit(1)).await);
    }
    harness
        .until(|harness| harness.starts(Stage::LoadKey).len() > 14)
        .await;
    for priority in [Critical, Normal, Low] {
        small
            .with_priority(priority)
            .prove(circuit(2))
            .await
            .unwrap();
    }
    assert!(waiting.iter().all(|job| !job.is_finished()));
    assert_eq!(
        harness.devices[0].loads.load(SeqCst),
        2,
        "the small key stayed"
    );

    harness.card(0).neighbour.store(0, SeqCst);
    for job in waiting {
        job.await.unwrap().unwrap();
    }
    assert_eq!(waits.load(SeqCst), 4);
    assert!(harness.starts(Stage::SelfTest).is_empty());
}

#[tokio::test]
async fn a_proof_that_lacks_memory_waits_without_its_worker_or_permits() {
    let (config, waits) = counting_waits();
    let harness = Harness::with_cards(&[16], config.workers_per_device(1)).await;
    let large = harness.register_sized(2 * GIB).await.unwrap();
    let small = harness.register_sized(GIB / 4).await.unwrap();
    harness.card(0).proof_bytes.store(8 * GIB, SeqCst);
    harness.card(0).leave_free(GIB / 2);

    let meanwhile = async {
        harness.until(|_| waits.load(SeqCst) == 3).await;
        small.with_priority(Low).prove(circuit(1)).await.unwrap();
        small.prove(circuit(1)).await.unwrap();
        assert_eq!(harness.devices[0].proofs.load(SeqCst), 2);
        harness.card(0).neighbour.store(0, SeqCst);
        Ok(())
    };
    let group = || harness.prove_partitions(&large, 3);
    tokio::try_join!(group(), group(), group(), meanwhile).unwrap();
    assert!(harness.starts(Stage::SelfTest).is_empty());
    assert_eq!(
        harness.devices[0].moves.load(SeqCst),
        0,
        "no move could have helped"
    );
}

#[tokio::test]
async fn a_proof_gets_working_memory_from_its_own_key() {
    let harness = Harness::with_cards(&[16], Config::default()).await;
    let prover = harness.register_sized(32 * GIB).await.unwrap();
    harness.card(0).proof_bytes.store(4 * GIB, SeqCst);
    prover.prove(circuit(1)).await.unwrap();
    assert_eq!(placement(&prover, 0).unwrap().device, 11 * GIB);
}

#[tokio::test]
async fn a_job_that_has_waited_too_long_is_busy_and_one_that_can_never_fit_is_refused() {
    let (mut config, waits) = counting_waits();
    config.memory_wait = Duration::from_millis(30);
    let harness = Harness::with_cards(&[8], config).await;
    let loaded = harness.register_sized(4 * GIB).await.unwrap();

    let never = harness.register_sized(32 * 20 * GIB).await.unwrap_err();
    assert_eq!((never.kind(), waits.load(SeqCst)), (ErrorKind::BadInput, 0));
    assert_eq!(
        never.to_string(),
        "20.0 GiB of device memory are needed, but 8.0 GiB of 8.0 GiB are free"
    );
    assert_eq!(placement(&loaded, 0).unwrap().device, 4 * GIB);

    drop(loaded);
    harness.until(|harness| harness.card(0).in_use() == 0).await;
    harness.card(0).leave_free(GIB / 2);
    let busy = harness.register_sized(32 * GIB).await.unwrap_err();
    assert_eq!((busy.kind(), waits.load(SeqCst)), (ErrorKind::Busy, 1));
    assert_eq!(
        busy.to_string(),
        "other programs or keys hold the memory: 1.0 GiB of device memory are needed, but 512.0 MiB of 8.0 GiB are free"
    );
    assert_eq!(in_service(&harness), [true]);
}

#[tokio::test]
async fn each_card_gets_only_what_it_can_prove() {
    let harness = Harness::with_cards(&[2, 24], Config::default()).await;
    let proofs = |device: usize| harness.devices[device].proofs.load(SeqCst);
    let too_large = harness.register_sized(32 * 4 * GIB).await.unwrap();
    assert!(placement(&too_large, 0).is_none());
    harness.prove_partitions(&too_large, 6).await.unwrap();
    assert_eq!([proofs(0), proofs(1)], [0, 7]);
    drop(too_large);
    harness.until(|harness| harness.card(1).in_use() == 0).await;

    // This key loads on both, and only its proof finds the first card too small.
    let loads_on_both = harness.register_sized(GIB).await.unwrap();
    let pinned = |device: usize| {
        *harness.devices[device]
            .pinned
            .lock()
            .unwrap()
            .last()
            .unwrap()
    };
    assert_eq!(pinned(0), pinned(1));
    harness.card(0).proof_bytes.store(4 * GIB, SeqCst);
    harness.prove_partitions(&loads_on_both, 6).await.unwrap();
    assert_eq!([proofs(0), proofs(1)], [0, 14]);
    assert!(harness.starts(Stage::SelfTest).is_empty());
}

#[tokio::test]
async fn a_load_that_is_blocked_on_one_card_neither_stalls_nor_evicts_on_the_other() {
    let harness = Harness::with_cards(&[1, 1], Config::default()).await;
    let cached = |prover: &Prover| prover.circuit.proving_key().cached.clone();
    let absent = harness.register_sized(32 * GIB).await.unwrap();
    assert!(cached(&absent).evict(0) && cached(&absent).evict(1));
    let running = harness.register_sized(GIB / 4).await.unwrap();
    assert!(cached(&running).evict(1));
    let elsewhere = harness.register_sized(GIB / 4).await.unwrap();
    assert!(cached(&elsewhere).evict(0));

    harness.devices[0].paused.store(true, SeqCst);
    let holder = harness.submit(&running, Normal, circuit(1)).await;
    harness
        .until(|harness| harness.starts(Stage::Device).len() == 1)
        .await;
    let job = Job::admit(&harness.engine.scheduler, High).unwrap();
    let key = absent.circuit.proving_key();
    let meanwhile = async {
        harness
            .until(|harness| !harness.engine.scheduler.blocked_loads.is_empty())
            .await;
        elsewhere.prove(circuit(1)).await.unwrap();
        assert!(!holder.is_finished());
        harness.devices[0].paused.store(false, SeqCst);
    };
    let (loaded, ()) = tokio::join!(acquire_key(&job, &key, 0), meanwhile);
    assert!(loaded.is_ok() && placement(&running, 0).is_none());
    assert_eq!(harness.devices[1].loads.load(SeqCst), 3);
    assert!(placement(&elsewhere, 1).is_some());
}
