//! GPUs that other programs use too, and GPUs of different sizes.

use std::sync::atomic::AtomicUsize;
use std::sync::Arc;
use std::time::Duration;

use super::*;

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
    let harness = Harness::with_cards(&[16 * GIB], config).await;
    let small = harness.register_as("winning-32g").await.unwrap();
    harness.card(0).leave_free(GIB / 8);

    let large = harness.imagine("porep-32g");
    let mut waiting = Vec::new();
    for _ in 0..4 {
        waiting.push(harness.submit(&large, Normal, circuit(1)).await);
    }
    harness.until(|_| waits.load(SeqCst) == 4).await;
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
        1,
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
async fn a_neighbour_that_comes_during_a_load_gives_the_key_a_smaller_plan() {
    let harness = Harness::with_cards(&[80 * GIB], Config::default()).await;
    harness.devices[0].sealing_reads_paused.store(true, SeqCst);
    let neighbour = async {
        let has_arena = |harness: &Harness| harness.card(0).used() > 10 * GIB;
        (harness.until(|harness| has_arena(harness) && harness.devices[0].moves.load(SeqCst) > 0))
            .await;
        harness.card(0).leave_free(GIB);
        harness.devices[0].sealing_reads_paused.store(false, SeqCst);
    };
    let (porep, ()) = tokio::join!(harness.register_as("porep-32g"), neighbour);
    let porep = porep.unwrap();
    assert!(placement(&porep, 0).unwrap().host > 20 << 30);
    porep.prove(circuit(1)).await.unwrap();
}

#[tokio::test]
async fn a_proof_that_lacks_memory_waits_without_its_worker_or_permits() {
    let (config, waits) = counting_waits();
    let harness = Harness::with_cards(&[23 * GIB], config.workers_per_device(1)).await;
    let small = harness.register_as("winning-32g").await.unwrap();
    let large = harness.register_as("porep-32g").await.unwrap();
    harness.card(0).proof_bytes.store(GIB, SeqCst);
    harness.card(0).leave_free(GIB / 2);

    let meanwhile = async {
        harness.until(|_| waits.load(SeqCst) == 3).await;
        for priority in [Low, Normal] {
            small
                .with_priority(priority)
                .prove(circuit(1))
                .await
                .unwrap();
        }
        assert_eq!(harness.devices[0].proofs.load(SeqCst), 2);
        harness.card(0).neighbour.store(0, SeqCst);
        Ok(())
    };
    let group = || harness.prove_partitions(&large, 3);
    tokio::try_join!(group(), group(), group(), meanwhile).unwrap();
    assert!(harness.starts(Stage::SelfTest).is_empty());
}

#[tokio::test]
async fn a_job_that_has_waited_too_long_is_busy_and_one_that_can_never_fit_is_refused() {
    let (mut config, waits) = counting_waits();
    config.intervals.memory_wait = Duration::from_millis(30);
    let small = Harness::with_cards(&[4 * GIB], config.clone()).await;
    let loaded = small.register_as("winning-32g").await.unwrap();
    let never = small.register_as("porep-32g").await.unwrap_err();
    assert_eq!((never.kind(), waits.load(SeqCst)), (ErrorKind::BadInput, 0));
    let ending = "GiB of device memory are needed, but 4.0 GiB of 4.0 GiB are free";
    assert!(never.to_string().ends_with(ending), "{never}");
    assert!(placement(&loaded, 0).is_some());

    let full = Harness::with_cards(&[8 * GIB], config).await;
    full.card(0).neighbour.store(5 * GIB, SeqCst);
    let busy = full.register_as("porep-32g").await.unwrap_err();
    assert_eq!((busy.kind(), waits.load(SeqCst)), (ErrorKind::Busy, 1));
    let ending = "GiB of device memory are needed, but 3.0 GiB of 8.0 GiB are free";
    assert!(busy.to_string().ends_with(ending), "{busy}");
    assert_eq!(in_service(&full), [true]);
}

#[tokio::test]
async fn each_card_gets_what_it_can_prove_and_all_share_one_pinned_copy() {
    let config = Config::default().host_memory(64 << 30);
    let harness = Harness::with_cards(&[4 * GIB, 11 * GIB, 23 * GIB], config).await;
    let proofs = |device: usize| harness.devices[device].proofs.load(SeqCst);
    let porep = harness.register_as("porep-32g").await.unwrap();
    let in_file = [0, 1, 2].map(|device| Some(placement(&porep, device)?.file));
    assert_eq!(in_file, [None, Some(0), Some(0)]);
    harness.prove_partitions(&porep, 6).await.unwrap();
    assert!(proofs(0) == 0 && proofs(1) > 0 && proofs(2) > 0);

    let winning = harness.register_as("winning-32g").await.unwrap();
    assert!((0..3).all(|device| placement(&winning, device).is_some()));
    assert!(harness.starts(Stage::SelfTest).is_empty());
}
