use super::*;
use crate::Contention;

#[tokio::test]
async fn workers_go_by_priority_then_arrival_and_a_critical_job_does_not_wait() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].paused.store(true, SeqCst);
    let mut jobs = vec![harness.submit(&prover, Low, circuit(1)).await];
    harness
        .until(|harness| harness.starts(Stage::Device).len() == 1)
        .await;
    // The first of these takes the second worker, and the first high one takes the third.
    let arrivals = [
        (Low, 2),
        (Low, 2),
        (Normal, 2),
        (High, 3),
        (Normal, 3),
        (High, 3),
    ];
    for (priority, started) in arrivals {
        jobs.push(harness.submit(&prover, priority, circuit(2)).await);
        harness
            .until(|harness| harness.starts(Stage::Witness).len() == started)
            .await;
    }
    harness
        .submit(&prover, Critical, circuit(3))
        .await
        .await
        .unwrap()
        .unwrap();
    assert!(jobs.iter().all(|job| !job.is_finished()));

    // Each proof that ends frees a worker for the next job, except the one kept for high jobs.
    for (passes, started) in [(1, 5), (2, 6), (1, 7), (1, 8)] {
        harness.devices[0].passes.store(passes, SeqCst);
        harness
            .until(|harness| harness.starts(Stage::Witness).len() == started)
            .await;
    }
    harness.devices[0].paused.store(false, SeqCst);
    for job in jobs {
        job.await.unwrap().unwrap();
    }
    let admitted = &harness.starts(Stage::Job)[1..];
    let position = |event: &crate::Event| admitted.iter().position(|a| a.job == event.job).unwrap();
    let served: Vec<usize> = harness
        .starts(Stage::Witness)
        .iter()
        .map(position)
        .collect();
    assert_eq!(served, [0, 1, 4, 7, 6, 3, 5, 2]);
}

#[tokio::test]
async fn one_jobs_partitions_spread_over_the_devices_and_come_back_in_order() {
    let harness = Harness::new(3, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.prove_partitions(&prover, 20).await.unwrap();
    let shared = harness
        .starts(Stage::Device)
        .into_iter()
        .filter(|e| e.partition.is_none());
    assert_eq!(shared.count(), 2, "two groups of ten");
    // Each partition ran on the device that its events name, and on no other.
    for (index, device) in harness.devices.iter().enumerate() {
        let named = harness
            .starts(Stage::Device)
            .into_iter()
            .filter(|e| e.device == Some(index));
        assert_eq!(device.proofs.load(SeqCst), named.count());
        assert!(device.proofs.load(SeqCst) >= 3);
    }
}

#[tokio::test]
async fn admission_is_bounded_with_room_for_post_and_shutdown_drains() {
    let harness = Harness::new(1, Config::default().queue_limit(8)).await;
    let prover = harness.register().await.unwrap();
    harness
        .until(|harness| harness.engine.status().jobs == 0)
        .await;
    harness.devices[0].paused.store(true, SeqCst);
    let mut jobs = Vec::new();
    for priority in [Normal; 40].into_iter().chain([High; 3]) {
        jobs.push(harness.submit(&prover, priority, circuit(1)).await);
    }
    assert_eq!(harness.engine.status().jobs, 6 + 1);
    harness
        .submit(&prover, Critical, circuit(1))
        .await
        .await
        .unwrap()
        .unwrap();

    let engine = harness.engine.clone();
    let shutdown = tokio::spawn(async move { engine.shutdown().await });
    tokio::task::yield_now().await;
    let late = harness
        .submit(&prover, Critical, circuit(1))
        .await
        .await
        .unwrap();
    assert!(matches!(late, Err(Error::ShuttingDown)) && !shutdown.is_finished());
    harness.devices[0].paused.store(false, SeqCst);
    shutdown.await.unwrap();
    let mut outcomes = Vec::new();
    for job in jobs {
        outcomes.push(job.await.unwrap().map_err(|error| error.kind()).err());
    }
    assert_eq!(
        outcomes.iter().filter(|outcome| outcome.is_none()).count(),
        7
    );
    assert_eq!(outcomes[6], Some(ErrorKind::Busy));
}

#[tokio::test]
async fn cancelling_frees_everything_while_the_device_is_still_stuck() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    let idle = harness.engine.status().host_memory_used;
    harness.devices[0].paused.store(true, SeqCst);
    let mut jobs = Vec::new();
    for _ in 0..5 {
        jobs.push(harness.submit(&prover, Normal, circuit(1)).await);
    }
    // One has the lease, one waits for it, and three wait for a worker.
    harness
        .until(|harness| {
            harness.starts(Stage::Device).len() == 1 && harness.starts(Stage::Witness).len() == 2
        })
        .await;
    assert!(harness.engine.status().host_memory_used > idle);
    jobs.iter().for_each(|job| job.abort());
    harness
        .until(|harness| harness.engine.status().jobs == 0)
        .await;
    let status = harness.engine.status();
    assert!(status.host_memory_used == idle && !status.keys[0].in_use);
    assert!(harness.starts(Stage::Finish).is_empty());
}

#[tokio::test]
async fn an_urgent_job_overtakes_groups_between_their_partitions() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].paused.store(true, SeqCst);
    let urgent = async {
        harness
            .until(|harness| harness.starts(Stage::Witness).len() == 2)
            .await;
        let high = harness.submit(&prover, High, circuit(1)).await;
        harness
            .until(|harness| harness.starts(Stage::Witness).len() == 3)
            .await;
        harness.devices[0].paused.store(false, SeqCst);
        high.await.unwrap()
    };
    let group = || harness.prove_partitions(&prover, 8);
    tokio::try_join!(group(), group(), group(), urgent).unwrap();
    assert_eq!(harness.starts(Stage::Witness)[2].priority, High);
}

#[tokio::test]
async fn every_contention_control_gives_the_same_proofs_within_the_budget() {
    let controls = Contention {
        reuse_buffers: true,
        reaper: true,
        g2_on_cpu: true,
        g2_threads: 2,
        pin_g2_threads: true,
        yield_to_g2: true,
    };
    // The smaller budget has room for groups of one alone.
    for budget in [768 << 10, 1 << 30] {
        let config = Config::default().contention(controls).host_memory(budget);
        let harness = Harness::new(1, config.workers_per_device(3)).await;
        let prover = harness.register().await.unwrap();
        let key = harness.engine.status().host_memory_used;
        let mut kept = Vec::new();
        for _ in 0..3 {
            harness.prove_partitions(&prover, 5).await.unwrap();
            harness
                .until(|harness| harness.engine.scheduler.memory.witnesses.used() == 0)
                .await;
            kept.push(harness.engine.status().host_memory_used - key);
        }
        assert!(kept[0] > 0 && kept[2] < 2 * kept[0] + 1000, "{kept:?}");
        assert!(kept[2] <= budget / 32);
    }
}
