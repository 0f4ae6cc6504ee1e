//! A PoSt goes before sealing, whatever priority either claims.

use cuzk_gpu::JobToken;
use futures_util::future::try_join_all;

use super::*;
use crate::filecoin::Kind::{self, PoRep, Snap, WindowPoSt, WinningPoSt};
use crate::filecoin::{job_token, Request};
use crate::job::Job;
use crate::Priority;

fn token(kind: Kind, claimed: Priority) -> JobToken {
    let mut request = Request::new(kind, 0);
    request.priority = claimed as u32 + 1;
    job_token(&request)
}

#[test]
fn the_kind_comes_first_then_the_claim_then_the_arrival() {
    let served = [
        (WinningPoSt, Critical),
        (WinningPoSt, Low),
        (WindowPoSt, Critical),
        (WindowPoSt, High),
        (WindowPoSt, Low),
        (Snap, Critical),
        (PoRep, High),
        (PoRep, Normal),
        (Snap, Low),
    ];
    let arrivals = served.iter().rev();
    let orders: Vec<_> = arrivals
        .map(|&(kind, claimed)| token(kind, claimed).queue_order())
        .collect();
    assert!(orders.iter().rev().is_sorted());
}

#[tokio::test]
async fn critical_sealing_takes_no_place_in_the_queue_that_is_kept_for_post() {
    let harness = Harness::new(1, Config::default().queue_limit(8)).await;
    let admit = |kind| Job::admit_with(&harness.engine.scheduler, token(kind, Critical)).ok();
    let admitted = [Snap, WindowPoSt, WinningPoSt]
        .map(|kind| std::iter::from_fn(|| admit(kind)).collect::<Vec<_>>());
    assert_eq!(admitted.each_ref().map(Vec::len), [6, 1, 1]);
}

#[tokio::test]
async fn a_winning_post_is_proved_while_eight_critical_snapdeals_are_stuck() {
    let harness = Harness::new(1, Config::default()).await;
    let sealing = harness.register().await.unwrap();
    let winning = harness.register().await.unwrap();
    assert!(winning.circuit.evict().await);
    harness.devices[0].paused.store(true, SeqCst);
    let snaps = (0..8).map(|_| harness.prove_as(token(Snap, Critical), &sealing, 2));
    let post = async {
        harness
            .until(|harness| harness.starts(Stage::Witness).len() == 2)
            .await;
        harness
            .prove_as(token(WinningPoSt, Critical), &winning, 1)
            .await?;
        assert_eq!(harness.starts(Stage::Finish).len(), 1);
        harness.devices[0].paused.store(false, SeqCst);
        Ok(())
    };
    tokio::try_join!(try_join_all(snaps), post).unwrap();
}

/// The priorities of the jobs that have had the device, in order.
fn leases(harness: &Harness) -> Vec<Priority> {
    let starts = harness.starts(Stage::Device);
    starts.iter().map(|event| event.priority).collect()
}

#[tokio::test]
async fn a_window_post_gets_the_device_when_the_running_partition_ends() {
    let harness = Harness::new(1, Config::default()).await;
    let prover = harness.register().await.unwrap();
    harness.devices[0].paused.store(true, SeqCst);
    let sealing = (0..2).map(|_| harness.prove_as(token(PoRep, Critical), &prover, 3));
    let post = async {
        harness.until(|harness| leases(harness).len() == 1).await;
        harness.prove_as(token(WindowPoSt, High), &prover, 1).await
    };
    let release = async {
        harness
            .until(|harness| harness.devices[0].has_queued[High as usize].load(SeqCst))
            .await;
        harness.devices[0].paused.store(false, SeqCst);
        Ok(())
    };
    tokio::try_join!(try_join_all(sealing), post, release).unwrap();
    assert_eq!(leases(&harness)[..2], [Normal, High]);
}

#[tokio::test]
async fn at_a_small_budget_a_group_gives_its_memory_to_a_post_and_loses_no_quotient() {
    let harness = Harness::new(1, Config::default().host_memory(4 << 20)).await;
    let prover = harness.register().await.unwrap();
    let memory = &harness.engine.scheduler.memory.witnesses;
    harness.devices[0].paused.store(true, SeqCst);
    let post = async {
        harness.until(|harness| leases(harness).len() == 1).await;
        // As a full-size WindowPoSt does at 16 GiB, it needs all the memory that its priority may have.
        let token = token(WindowPoSt, High);
        let all = (0..4 << 20)
            .step_by(1024)
            .rfind(|&bytes| memory.check_possible(bytes, &token).is_ok());
        let release = async {
            harness
                .until(|_| memory.most_urgent_waiter() == Some(High))
                .await;
            harness.devices[0].paused.store(false, SeqCst);
        };
        let (permit, ()) = tokio::join!(memory.acquire(all.unwrap(), &token), release);
        assert_eq!(leases(&harness), [Normal]);
        permit.map(drop)
    };
    tokio::try_join!(harness.prove_as(token(PoRep, Critical), &prover, 6), post).unwrap();
    assert_eq!(leases(&harness).len(), 6 + 1);
}
