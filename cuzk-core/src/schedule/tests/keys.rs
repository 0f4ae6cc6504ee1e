use std::time::Duration;

use super::*;
use crate::Prover;

/// Room for two keys and for five proofs.
const TWO_KEYS: u64 = 1100 << 10;

fn loaded<const N: usize>(provers: [&Prover; N]) -> [bool; N] {
    provers.map(|prover| prover.program.placement(0).is_some())
}

#[tokio::test]
async fn the_least_recently_used_key_goes_and_comes_back_once_for_all() {
    let rig = Rig::new(1, Config::default().host_memory(TWO_KEYS)).await;
    let (first, second) = (rig.register().await.unwrap(), rig.register().await.unwrap());
    first.prove(circuit(1)).await.unwrap();
    let third = rig.register().await.unwrap();
    assert_eq!(loaded([&first, &second, &third]), [true, false, true]);

    first.program.kept.store(true, SeqCst);
    let mut jobs = Vec::new();
    for priority in [Low, Normal, Normal, High, High, Critical] {
        jobs.push(rig.submit(&second, priority, circuit(1)).await);
    }
    for job in jobs {
        job.await.unwrap().unwrap();
    }
    assert_eq!(loaded([&first, &second, &third]), [true, true, false]);
    assert_eq!(rig.devices[0].loads.load(SeqCst), 4);

    second.program.kept.store(true, SeqCst);
    let no_room = third.prove(circuit(1)).await.unwrap_err().to_string();
    assert!(
        no_room.contains("of the host memory for keys are needed"),
        "{no_room}"
    );
}

#[tokio::test]
async fn an_urgent_load_waits_for_keys_in_use_but_not_for_later_jobs() {
    let config = Config::default()
        .host_memory(TWO_KEYS)
        .evict_keys_after(Duration::ZERO);
    let rig = Rig::new(1, config).await;
    let evicted = rig.register().await.unwrap();
    let (first, second) = (rig.register().await.unwrap(), rig.register().await.unwrap());
    rig.devices[0].held.store(true, SeqCst);
    let running = [
        rig.submit(&first, Low, circuit(1)).await,
        rig.submit(&second, Low, circuit(1)).await,
    ];
    rig.until(|rig| rig.starts(Stage::Witness).len() == 2).await;
    let waiting = rig.submit(&evicted, High, circuit(1)).await;
    rig.until(|rig| rig.starts(Stage::LoadKey).len() == 4).await;
    rig.until(|rig| !rig.engine.scheduler.starving.borrow().is_empty())
        .await;
    // These could keep both keys in use.
    let mut later = Vec::new();
    for prover in [&first, &second, &first, &second] {
        later.push(rig.submit(prover, Normal, circuit(1)).await);
    }
    assert!(!first.program.evict(0) && !waiting.is_finished());
    assert_eq!(loaded([&evicted, &first, &second]), [false, true, true]);

    rig.devices[0].held.store(false, SeqCst);
    for job in running.into_iter().chain([waiting]).chain(later) {
        job.await.unwrap().unwrap();
    }
    let events = rig.events.lock().unwrap();
    let loaded = events
        .iter()
        .position(|e| (e.stage, e.priority, e.is_end) == (Stage::LoadKey, High, true));
    let overtook = |e: &crate::Event| (e.stage, e.priority) == (Stage::Witness, Normal);
    assert!(!events[..loaded.unwrap()].iter().any(overtook));
}

#[tokio::test]
async fn a_critical_key_loads_while_another_load_is_stuck() {
    let rig = Rig::new(1, Config::default()).await;
    let (slow, urgent) = (rig.register().await.unwrap(), rig.register().await.unwrap());
    assert!(slow.program.evict(0) && urgent.program.evict(0));
    rig.devices[0].loads_held.store(true, SeqCst);
    let stuck = rig.submit(&slow, Normal, circuit(1)).await;
    rig.until(|rig| rig.starts(Stage::LoadKey).len() == 3).await;
    // It asks for the same key first, and must not make the critical job wait behind the stuck one.
    let behind = rig.submit(&urgent, Low, circuit(1)).await;
    rig.submit(&urgent, Critical, circuit(1))
        .await
        .await
        .unwrap()
        .unwrap();
    assert!(!stuck.is_finished());
    rig.devices[0].loads_held.store(false, SeqCst);
    stuck.await.unwrap().unwrap();
    behind.await.unwrap().unwrap();
}

#[tokio::test]
async fn what_can_never_fit_is_refused_with_the_numbers() {
    let rig = Rig::new(1, Config::default().host_memory(256 << 10)).await;
    let error = rig.register().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadInput);
    assert!(error.to_string().ends_with(
        "KiB of the host memory for keys are needed, but 80.0 KiB of 80.0 KiB are free"
    ));
}

#[tokio::test]
async fn jobs_for_one_circuit_run_together_where_keys_displace_each_other() {
    let rig = Rig::new(1, Config::default().host_memory(TWO_KEYS / 2)).await;
    let (absent, present) = (rig.register().await.unwrap(), rig.register().await.unwrap());
    rig.devices[0].held.store(true, SeqCst);
    let mut jobs = Vec::new();
    for prover in [&present, &absent].into_iter().cycle().take(8) {
        jobs.push(rig.submit(prover, Normal, circuit(1)).await);
    }
    rig.until(|rig| !rig.engine.scheduler.starving.borrow().is_empty())
        .await;
    rig.devices[0].held.store(false, SeqCst);
    for job in jobs {
        job.await.unwrap().unwrap();
    }
    // In order of arrival they would take seven loads. One job may have come after the wait began.
    assert!(rig.devices[0].loads.load(SeqCst) <= 2 + 2);
}
