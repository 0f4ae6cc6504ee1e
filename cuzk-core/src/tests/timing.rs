//! The key manager has each GPU's kernels timed, and its plans follow what is found.

use std::time::Duration;

use cuzk_gpu::cards::{H100, RTX_4090};

use super::*;
use crate::{BaseForm, Priority};

fn planned_form(harness: &Harness) -> Option<BaseForm> {
    Some(harness.engine.status().keys.first()?.forecast?.base_form)
}

#[tokio::test]
async fn sealing_waits_for_the_first_timing_and_a_post_does_not() {
    let harness = Harness::with_cards(&[23 * GIB], Config::default()).await;
    let device = &harness.devices[0];
    let winning = harness.register_as("winning-32g").await.unwrap();
    winning.prove(circuit(1)).await.unwrap();
    assert_eq!(*device.timings.lock().unwrap(), []);

    device.timing_paused.store(true, SeqCst);
    let porep = harness.imagine("porep-32g");
    let sealing = harness.submit(&porep, Priority::Normal, circuit(1)).await;
    harness
        .until(|_| device.timings.lock().unwrap().len() == 1)
        .await;
    harness
        .imagine("wpost-32g")
        .prove(circuit(1))
        .await
        .unwrap();
    assert!(!sealing.is_finished() && placement(&porep, 0).is_none());

    device.timing_paused.store(false, SeqCst);
    sealing.await.unwrap().unwrap();
    assert_eq!(*device.timings.lock().unwrap(), [(Priority::Low, 1)]);
}

#[tokio::test]
async fn a_key_changes_its_form_when_a_later_timing_says_so() {
    let mut config = Config::default();
    config.intervals.timing = Duration::from_millis(20);
    let harness = Harness::with_cards(&[23 * GIB], config).await;
    let device = &harness.devices[0];
    *device.timed_limits.lock().unwrap() = Some(H100);
    let porep = harness.register_as("porep-32g").await.unwrap();
    assert_eq!(planned_form(&harness), Some(BaseForm::Weierstrass));

    let moves = device.moves.load(SeqCst);
    harness
        .until(|_| device.timings.lock().unwrap().len() > 3)
        .await;
    assert_eq!(device.moves.load(SeqCst), moves);

    *device.timed_limits.lock().unwrap() = Some(RTX_4090);
    harness
        .until(|harness| planned_form(harness) == Some(BaseForm::Hessian))
        .await;
    harness.preload(&porep).await.unwrap();
    assert!(device.moves.load(SeqCst) > moves && device.loads.load(SeqCst) == 1);
}
