use std::sync::Arc;

use cuzk_synth::Witness;

use super::*;

#[tokio::test]
async fn workers_go_by_priority_then_arrival_and_a_critical_job_does_not_wait() {
    let rig = Rig::new(1, Config::default()).await;
    let prover = rig.register().await.unwrap();
    rig.devices[0].held.store(true, SeqCst);
    let mut jobs = vec![rig.submit(&prover, Low, circuit(1)).await];
    rig.until(|rig| rig.starts(Stage::Device).len() == 1).await;
    for priority in [Low, Low, Normal, High, Normal, High] {
        jobs.push(rig.submit(&prover, priority, circuit(2)).await);
        rig.until(|rig| rig.starts(Stage::Witness).len() == 2).await;
    }
    rig.submit(&prover, Critical, circuit(3))
        .await
        .await
        .unwrap()
        .unwrap();
    assert!(jobs.iter().all(|job| !job.is_finished()));

    // Each proof that ends frees a worker for the next job.
    for started in 4..=8 {
        rig.devices[0].passes.store(1, SeqCst);
        rig.until(|rig| rig.starts(Stage::Witness).len() == started)
            .await;
    }
    rig.devices[0].held.store(false, SeqCst);
    for job in jobs {
        job.await.unwrap().unwrap();
    }
    let admitted = &rig.starts(Stage::Job)[1..];
    let position = |event: &crate::Event| admitted.iter().position(|a| a.job == event.job).unwrap();
    let served: Vec<usize> = rig.starts(Stage::Witness).iter().map(position).collect();
    assert_eq!(served, [0, 1, 7, 4, 6, 3, 5, 2]);
}

#[tokio::test]
async fn one_jobs_partitions_spread_over_the_devices_and_come_back_in_order() {
    let rig = Rig::new(3, Config::default()).await;
    let prover = rig.register().await.unwrap();
    let awaited = rig.engine.scheduler.admit(Normal).unwrap();
    let prepare = |k: usize| {
        let circuit = circuit(k as u64);
        Ok((
            Arc::new(Witness::synthesize(circuit)?),
            circuit.inputs().to_vec(),
        ))
    };
    let (proofs, _) = awaited
        .0
        .prove(&prover.program, 20, Arc::new(prepare))
        .await
        .unwrap();
    assert_eq!(proofs.len(), 20);
    for (k, proof) in (0..).zip(&proofs) {
        assert!(crate::groth16::verify(
            prover.verifying_key(),
            proof,
            &circuit(k).inputs()
        ));
    }
    // Each partition ran on the device that its events name, and on no other.
    for (index, device) in rig.devices.iter().enumerate() {
        let named = rig
            .starts(Stage::Device)
            .into_iter()
            .filter(|e| e.device == Some(index));
        assert_eq!(device.proofs.load(SeqCst), named.count());
        assert!(device.proofs.load(SeqCst) >= 3);
    }
}

#[tokio::test]
async fn admission_is_bounded_with_room_for_post_and_shutdown_drains() {
    let rig = Rig::new(1, Config::default().queue_limit(8)).await;
    let prover = rig.register().await.unwrap();
    rig.until(|rig| rig.engine.status().jobs == 0).await;
    rig.devices[0].held.store(true, SeqCst);
    let mut jobs = Vec::new();
    for priority in [Normal; 40].into_iter().chain([High; 3]) {
        jobs.push(rig.submit(&prover, priority, circuit(1)).await);
    }
    assert_eq!(rig.engine.status().jobs, 6 + 1);
    rig.submit(&prover, Critical, circuit(1))
        .await
        .await
        .unwrap()
        .unwrap();

    let engine = rig.engine.clone();
    let shutdown = tokio::spawn(async move { engine.shutdown().await });
    tokio::task::yield_now().await;
    let late = rig
        .submit(&prover, Critical, circuit(1))
        .await
        .await
        .unwrap();
    assert!(matches!(late, Err(Error::ShuttingDown)) && !shutdown.is_finished());
    rig.devices[0].held.store(false, SeqCst);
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
    let rig = Rig::new(1, Config::default()).await;
    let prover = rig.register().await.unwrap();
    let idle = rig.engine.status().host_memory_used;
    rig.devices[0].held.store(true, SeqCst);
    let mut jobs = Vec::new();
    for _ in 0..5 {
        jobs.push(rig.submit(&prover, Normal, circuit(1)).await);
    }
    // One has the lease, one waits for it, and three wait for a worker.
    rig.until(|rig| rig.starts(Stage::Device).len() == 1 && rig.starts(Stage::Witness).len() == 2)
        .await;
    assert!(rig.engine.status().host_memory_used > idle);
    jobs.iter().for_each(|job| job.abort());
    rig.until(|rig| rig.engine.status().jobs == 0).await;
    let status = rig.engine.status();
    assert!(status.host_memory_used == idle && !status.keys[0].in_use);
    assert!(rig.starts(Stage::Finish).is_empty());
}
