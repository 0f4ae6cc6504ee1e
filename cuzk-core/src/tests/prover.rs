//! What a prover's clones can be given: a generator, a cancellation and an observer of timings.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::{mock::StepRng, StdRng};
use rand::SeedableRng;

use super::*;
use crate::{constraint_name, CancellationToken, DeviceError};

#[tokio::test]
async fn a_generator_gives_the_same_proofs_by_every_call_and_after_a_retry() {
    let harness = Harness::new(2, Config::default()).await;
    let prover = harness.register().await.unwrap();
    let seeded = || prover.with_rng(StdRng::seed_from_u64(1));
    let circuits = [circuit(3); 18];

    let one_by_one = seeded();
    let expected = circuits.map(|circuit| one_by_one.prove_blocking(circuit).unwrap());
    assert_ne!(expected[0], expected[1]);
    assert_ne!(expected[0], prover.prove(circuits[0]).await.unwrap());
    harness.devices[0].bit_flips.store(1, SeqCst);
    assert_eq!(expected[0], seeded().prove(circuits[0]).await.unwrap());

    // A circuit of the wrong shape takes its turn of the generator too.
    let mut circuits = circuits;
    circuits[4].rounds += 1;
    for results in [
        seeded().prove_many(circuits).await,
        seeded().prove_many_blocking(circuits),
    ] {
        for (index, result) in results.unwrap().into_iter().enumerate() {
            assert_eq!(
                result.ok().as_ref(),
                (index != 4).then_some(&expected[index])
            );
        }
    }
    prover
        .with_rng(StepRng::new(0, 0))
        .prove(circuit(3))
        .await
        .unwrap();
}

#[tokio::test]
async fn another_thread_cancels_a_blocking_call() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].paused.store(true, SeqCst);
    let token = CancellationToken::new();
    let cancellable = prover.with_cancellation(token.clone());
    let call = std::thread::spawn(move || cancellable.prove_blocking(circuit(1)));
    harness
        .until(|harness| !harness.starts(Stage::Device).is_empty())
        .await;
    token.cancel();
    assert!(matches!(
        call.join().unwrap(),
        Err(Error::Device(DeviceError::Cancelled))
    ));
    harness
        .until(|harness| harness.engine.status().jobs == 0)
        .await;

    harness.devices[0].paused.store(false, SeqCst);
    assert!(prover
        .with_cancellation(token)
        .prove_many([circuit(1)])
        .await
        .is_err());
    prover.prove_blocking(circuit(1)).unwrap();
}

#[tokio::test]
async fn each_call_reports_its_timings_once() {
    let harness = Harness::new(1, Config::default()).await;
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    let prover = harness.register().await.unwrap();
    let prover = prover.with_timings(move |timings| log.lock().unwrap().push(timings));
    prover.prove(circuit(2)).await.unwrap();
    prover.prove_blocking(circuit(2)).unwrap();
    prover.prove_many([circuit(2); 2]).await.unwrap();
    prover.prove_many_blocking([circuit(2); 2]).unwrap();
    let reports = reports.lock().unwrap();
    assert_eq!(reports.len(), 4);
    for timings in reports.iter() {
        let stages = [timings.witness, timings.device.total(), timings.finish];
        assert!(!stages.contains(&Duration::ZERO), "{timings:?}");
    }
}

#[tokio::test]
async fn the_failing_row_has_its_name() {
    let harness = Harness::new(1, Config::default()).await;
    let mut cheat = circuit(2);
    cheat.error = 1;
    let Err(Error::Unsatisfied { row }) = harness.register().await.unwrap().prove(cheat).await
    else {
        panic!("the cheat has no failing row");
    };
    assert_eq!(
        constraint_name(cheat, row).unwrap().unwrap(),
        "the last square is published"
    );
}
