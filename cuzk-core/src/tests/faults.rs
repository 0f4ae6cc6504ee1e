use std::sync::atomic::AtomicUsize;
use std::sync::Arc;

use cuzk_gpu::faults::{FaultyDevice, Rates};

use super::*;

#[tokio::test]
async fn a_flipped_bit_is_caught_and_retried_a_bounded_number_of_times() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].bit_flips.store(1, SeqCst);
    harness
        .submit(&prover, Normal, circuit(1))
        .await
        .await
        .unwrap()
        .unwrap();
    assert_eq!(harness.devices[0].proofs.load(SeqCst), 2);

    // Five in a row cost two loads of the key, and not the job.
    let device = &harness.devices[0];
    let prover = harness.register().await.unwrap();
    device.bit_flips.store(5, SeqCst);
    prover.prove(circuit(1)).await.unwrap();
    assert_eq!(device.proofs.load(SeqCst), 2 + 6);
    assert_eq!(device.loads.load(SeqCst), 2 + 2);

    device.bit_flips.store(100, SeqCst);
    let error = prover.prove(circuit(1)).await.unwrap_err();
    assert!(matches!(error, Error::Rejected { .. }) && error.kind() == ErrorKind::BrokenDevice);
    harness.engine.shutdown().await;
    assert_eq!(device.proofs.load(SeqCst), 2 + 6 + 6);
    assert_eq!(in_service(&harness), [true]);
}

#[tokio::test]
async fn no_job_on_the_host_is_lost_to_passing_faults() {
    let rates = Rates {
        bit_flip: 0.05,
        out_of_memory: 0.2,
    };
    let injected = Arc::<[AtomicUsize; 2]>::default();
    let counts = injected.clone();
    let config = Config::default().wrap_devices(move |device| {
        let counts = counts.clone();
        let count = move |fault| _ = counts[fault as usize].fetch_add(1, SeqCst);
        Arc::new(FaultyDevice::new(device, 1, rates).on_fault(count))
    });
    let harness = Harness::new(1, config).await;
    let prover = harness.register().await.unwrap();
    let jobs = (0..30).map(|job| harness.prove_partitions(&prover, 1 + job % 3));
    futures_util::future::try_join_all(jobs).await.unwrap();
    assert!(injected.iter().all(|count| count.load(SeqCst) > 0));
    assert_eq!(in_service(&harness), [true]);
}

#[tokio::test]
async fn a_broken_device_is_taken_out_and_its_work_moves() {
    let harness = Harness::new(2, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].broken.store(true, SeqCst);
    harness
        .submit(&prover, Normal, circuit(1))
        .await
        .await
        .unwrap()
        .unwrap();
    harness
        .until(|harness| in_service(harness) == [false, true])
        .await;
    for x in 0..5 {
        prover.prove(circuit(x)).await.unwrap();
    }
    assert_eq!(harness.devices[0].proofs.load(SeqCst), 1);

    harness.devices[1].broken.store(true, SeqCst);
    assert_eq!(
        prover.prove(circuit(1)).await.unwrap_err().kind(),
        ErrorKind::BrokenDevice
    );
    harness
        .until(|harness| in_service(harness) == [false, false])
        .await;
    assert!(matches!(
        prover.prove(circuit(1)).await,
        Err(Error::NoDevice)
    ));
}

#[tokio::test]
async fn a_device_that_fails_only_in_the_kernels_of_large_proofs_is_taken_out() {
    let harness = Harness::new(2, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].has_unsound_kernels.store(true, SeqCst);
    harness.devices[0].bit_flips.store(1, SeqCst);
    prover.prove(circuit(1)).await.unwrap();
    harness
        .until(|harness| in_service(harness) == [false, true])
        .await;
}

#[tokio::test]
async fn a_hundred_bad_witnesses_get_no_retry_and_leave_the_device_in_service() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    let mut cheat = circuit(2);
    cheat.error = 1;
    for _ in 0..100 {
        assert!(matches!(
            prover.prove(cheat).await,
            Err(Error::Unsatisfied { .. })
        ));
    }
    assert_eq!(harness.devices[0].proofs.load(SeqCst), 100);
    assert!(harness.starts(Stage::SelfTest).is_empty());
    prover.prove(circuit(2)).await.unwrap();
}

#[tokio::test]
async fn in_a_group_only_the_spoilt_partition_is_retried() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].bit_flips.store(1, SeqCst);
    harness.prove_partitions(&prover, 5).await.unwrap();
    assert_eq!(harness.devices[0].proofs.load(SeqCst), 5 + 1 + 1);
}

#[tokio::test]
async fn a_group_survives_either_of_two_devices_being_broken() {
    for broken in 0..2 {
        let harness = Harness::new(2, Config::default()).await;
        let prover = harness.register().await.unwrap();
        harness.devices[broken].broken.store(true, SeqCst);
        harness.prove_partitions(&prover, 6).await.unwrap();
        harness
            .until(|harness| in_service(harness) == [broken == 1, broken == 0])
            .await;
    }
}

#[tokio::test]
async fn a_kept_key_is_read_anew_after_its_second_wrong_proof() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    prover.circuit.keep();
    let device = &harness.devices[0];
    device.damaged_before_load.store(1, SeqCst);
    prover.prove(circuit(1)).await.unwrap();
    assert_eq!(
        (device.loads.load(SeqCst), device.proofs.load(SeqCst)),
        (2, 3)
    );
    assert!(harness.engine.status().keys[0].kept);
    let shared = device.shared.lock().unwrap();
    assert!(
        !Arc::ptr_eq(&shared[0], &shared[1]),
        "the damage may be in a pinned chunk"
    );
}

#[tokio::test]
async fn a_self_test_is_one_urgent_job_and_a_lack_of_memory_does_not_fail_it() {
    for (lacks_memory, calls) in [(false, 3), (true, 2)] {
        let harness = Harness::new(1, Config::default()).await;
        let prover = harness.register().await.unwrap();
        let device = &harness.devices[0];
        device.msm_lacks_memory.store(lacks_memory, SeqCst);
        device.bit_flips.store(1, SeqCst);
        prover.prove(circuit(1)).await.unwrap();
        harness.engine.shutdown().await;
        assert_eq!(in_service(&harness), [true]);
        let jobs = device.primitives.lock().unwrap();
        let jobs: Vec<_> = jobs
            .iter()
            .map(|job| (job.priority(), job.number()))
            .collect();
        assert_eq!(jobs, vec![(High, jobs[0].1); calls]);
    }
}
