use super::*;

/// A host budget that holds two keys and five proofs.
const TWO_KEYS: u64 = 1100 << 10;

fn loaded<const N: usize>(provers: [&Prover; N]) -> [bool; N] {
    provers.map(|prover| placement(prover, 0).is_some())
}

#[tokio::test]
async fn the_least_recently_used_key_goes_and_comes_back_once_for_all() {
    let harness = Harness::new(1, Config::default().host_memory(TWO_KEYS)).await;
    let first = harness.register().await.unwrap();
    let second = harness.register().await.unwrap();
    first.prove(circuit(1)).await.unwrap();
    let third = harness.register().await.unwrap();
    assert_eq!(loaded([&first, &second, &third]), [true, false, true]);

    first.circuit.keep();
    let mut jobs = Vec::new();
    for priority in [Low, Normal, Normal, High, High, Critical] {
        jobs.push(harness.submit(&second, priority, circuit(1)).await);
    }
    for job in jobs {
        job.await.unwrap().unwrap();
    }
    assert_eq!(loaded([&first, &second, &third]), [true, true, false]);
    assert_eq!(harness.devices[0].loads.load(SeqCst), 4);

    // Kept keys give way to a job that cannot be proved beside them, and then come back.
    second.circuit.keep();
    third.prove(circuit(1)).await.unwrap();
    (harness.until(|_| loaded([&first, &second, &third]) == [true, true, false])).await;
}

#[tokio::test]
async fn an_urgent_load_waits_for_keys_in_use_but_not_for_later_jobs() {
    let harness = Harness::new(1, Config::default().host_memory(TWO_KEYS)).await;
    let evicted = harness.register().await.unwrap();
    let first = harness.register().await.unwrap();
    let second = harness.register().await.unwrap();
    harness.devices[0].paused.store(true, SeqCst);
    let running = [
        harness.submit(&first, Low, circuit(1)).await,
        harness.submit(&second, Low, circuit(1)).await,
    ];
    harness
        .until(|harness| harness.starts(Stage::Witness).len() == 2)
        .await;
    let waiting = harness.submit(&evicted, High, circuit(1)).await;
    harness
        .until(|_| loaded([&first, &second]) != [true; 2])
        .await;
    // These could keep both keys in use.
    let mut later = Vec::new();
    for prover in [&first, &second, &first, &second] {
        later.push(harness.submit(prover, Normal, circuit(1)).await);
    }
    assert!(!first.circuit.evict().await && !waiting.is_finished());

    harness.devices[0].paused.store(false, SeqCst);
    for job in running.into_iter().chain([waiting]).chain(later) {
        job.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn a_critical_key_loads_while_another_load_is_stuck() {
    let harness = Harness::new(1, Config::default()).await;
    let slow = harness.register().await.unwrap();
    let urgent = harness.imagine("winning-32g");
    assert!(slow.circuit.evict().await);
    harness.devices[0].sealing_reads_paused.store(true, SeqCst);
    let stuck = harness.submit(&slow, Normal, circuit(1)).await;
    (harness.until(|harness| harness.devices[0].loads.load(SeqCst) == 2)).await;
    // It asks for the same key first, and must not make the critical job wait behind the stuck one.
    let behind = harness.submit(&urgent, Low, circuit(1)).await;
    harness
        .submit(&urgent, Critical, circuit(1))
        .await
        .await
        .unwrap()
        .unwrap();
    assert!(!stuck.is_finished());
    harness.devices[0].sealing_reads_paused.store(false, SeqCst);
    stuck.await.unwrap().unwrap();
    behind.await.unwrap().unwrap();
}

#[tokio::test]
async fn what_can_never_fit_is_refused_with_the_numbers() {
    let harness = Harness::new(1, Config::default().host_memory(256 << 10)).await;
    let error = harness.register().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadInput);
    assert!(error.to_string().ends_with(
        "KiB of the host memory for keys are needed, but 80.0 KiB of 80.0 KiB are free"
    ));
}

#[tokio::test]
async fn jobs_for_one_circuit_run_together_where_keys_displace_each_other() {
    let harness = Harness::new(1, Config::default().host_memory(TWO_KEYS / 2)).await;
    let absent = harness.register().await.unwrap();
    let present = harness.register().await.unwrap();
    harness.devices[0].paused.store(true, SeqCst);
    let mut jobs = Vec::new();
    for prover in [&present, &absent].into_iter().cycle().take(8) {
        jobs.push(harness.submit(prover, Normal, circuit(1)).await);
    }
    (harness.until(|harness| harness.starts(Stage::LoadKey).len() >= 2 + 4)).await;
    harness.devices[0].paused.store(false, SeqCst);
    for job in jobs {
        job.await.unwrap().unwrap();
    }
    // In order of arrival they would take seven loads. One job may have come after the wait began.
    assert!(harness.devices[0].loads.load(SeqCst) <= 2 + 2);
}
