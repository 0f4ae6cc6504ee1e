//! A `Prove` call waits for what it lacks, since its caller has few tries.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use cuzk_client::snapshot::Phase;
use cuzk_client::wire::{CancelProofRequest, ProveRequest};
use cuzk_client::{AtFault, Client, ClientError};
use cuzk_core::filecoin::{ParamsDir, Request};
use rustix::process::Signal;
use tokio::task::{JoinHandle, JoinSet};
use tonic::Code;

use crate::harness::{keys, sample, until, verifies, with_derived_keys, Daemon, OWN_KEYS, SLOW};

const HELD_CALLS: u64 = 256;
const CURIOS_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Calls as Curio does, with a deadline.
async fn prove(client: Client, request: Request, timeout: Duration) -> Code {
    let submit = Some(request.into());
    let mut call = tonic::Request::new(ProveRequest { submit });
    call.set_timeout(timeout);
    let reply = client.engine().prove(call).await;
    reply.map_or_else(|status| status.code(), |_| Code::Ok)
}

/// Returns once the daemon holds `count` calls, of which this is the last.
async fn start_held(daemon: &Daemon, request: Request, count: u64) -> JoinHandle<Code> {
    let call = tokio::spawn(prove(daemon.client().await, request, CURIOS_TIMEOUT));
    daemon.when(|now| now.held_calls == count).await;
    call
}

async fn cancel(daemon: &Daemon, job_id: String) {
    let mut engine = daemon.engine().await;
    let reply = engine.cancel_proof(CancelProofRequest { job_id }).await;
    assert!(reply.unwrap().get_ref().was_running);
}

/// A request of a little more than 2 MiB, most of them in a field that SnapDeals ignores.
fn large(seed: u64) -> Request {
    let mut request = sample("snap-2k", seed);
    request.vanilla_proof = vec![0; 2 << 20];
    request
}

fn named(name: &str, seed: u64) -> Request {
    let mut request = large(seed);
    request.request_id = name.into();
    request
}

#[tokio::test]
async fn calls_wait_unread_for_a_full_queue_and_enter_in_their_order() {
    let running = large(1);
    for limit in ["limits.queued_jobs = 1", "limits.queued_bytes = '4MiB'"] {
        let daemon = Daemon::start(&[SLOW, limit]).await;
        let mut job = daemon.submit(&running).await;
        let bytes_of_one = daemon.when(|now| now.jobs.len() == 1).await.queued_bytes;
        let held = [named("second", 2), named("third", 3)];
        let mut calls = Vec::new();
        for (count, request) in (1..).zip(&held) {
            calls.push(start_held(&daemon, request.clone(), count).await);
        }
        assert_eq!(daemon.when(|_| true).await.queued_bytes, bytes_of_one);
        assert!(daemon.get("/metrics").contains("cuzk_held_calls 2"));

        for (count, request) in (2..).zip(held) {
            cancel(&daemon, job).await;
            let admitted = daemon.logged("admitted", count).await;
            assert_eq!(admitted["request_id"], request.request_id);
            job = admitted["job"].as_str().unwrap().into();
        }
    }
}

#[tokio::test]
async fn held_calls_are_bounded_and_leave_their_connection_to_a_post() {
    let post = sample("winning-2k", 1);
    let mut sealing = sample("snap-2k", 2);
    // This fills a stream's window.
    sealing.vanilla_proof = vec![0; 1 << 19];
    let daemon = Daemon::start(&[SLOW, "limits.queued_jobs = 1"]).await;
    daemon.submit(&sample("snap-2k", 1)).await;
    let client = daemon.client().await;
    let mut calls = JoinSet::new();
    for _ in 0..=HELD_CALLS {
        calls.spawn(prove(client.clone(), sealing.clone(), CURIOS_TIMEOUT));
    }
    let first_answer = calls.join_next().await.unwrap().unwrap();
    assert_eq!(first_answer, Code::ResourceExhausted);
    let proved = client.prove(post.clone()).await.unwrap();
    assert!(verifies(&post, &proved.bytes));

    calls.shutdown().await;
    daemon.when(|now| now.held_calls == 0).await;
}

#[tokio::test]
async fn connections_whose_calls_wait_leave_room_for_a_post_and_stay() {
    let post = sample("winning-2k", 1);
    let daemon = Daemon::start(&[SLOW, "limits = { queued_jobs = 2, connections = 3 }"]).await;
    let mut calls = JoinSet::new();
    for (number, seed) in (1..).zip([1, 1, 1, 1, 2, 3, 4]) {
        let client = daemon.client().await;
        calls.spawn(prove(client, sample("snap-2k", seed), CURIOS_TIMEOUT));
        match number {
            1 => drop(daemon.logged("admitted", 1).await),
            2..=4 => drop(daemon.logged("joined", number - 1).await),
            5 => drop(daemon.logged("admitted", 2).await),
            _ => drop(daemon.when(|now| now.held_calls == number as u64 - 5).await),
        }
    }
    assert!(daemon.proves(&post).await);
    while let Some(code) = calls.try_join_next() {
        assert_eq!(code.unwrap(), Code::Ok);
    }
}

#[tokio::test]
async fn sealing_gives_its_connection_to_a_post_when_no_descriptor_is_left() {
    let post = sample("wpost-2k", 1);
    // A quarter of these are for connections, and half of those for gRPC.
    let mut daemon = Daemon::stopped(&[SLOW, "limits.queued_jobs = 1"], "ulimit -n 64");
    daemon.restart().await;
    let observer = daemon.client().await;
    daemon.submit(&sample("snap-2k", 1)).await;
    let mut calls = JoinSet::new();
    for count in 1..=8 {
        let client = if count == 1 {
            observer.clone()
        } else {
            daemon.client().await
        };
        calls.spawn(prove(client, sample("snap-2k", 2), CURIOS_TIMEOUT));
        until(async || (observer.snapshot().await.unwrap().held_calls == count).then_some(()))
            .await;
    }
    assert!(daemon.proves(&post).await);
}

#[tokio::test]
async fn posts_wait_for_a_full_queue_too() {
    let daemon = Daemon::start(&["limits.queued_jobs = 1"]).await;
    let posts = [1, 2, 3].map(|seed| sample("wpost-2k", seed));
    let [first, second, third] = posts.each_ref().map(|post| daemon.proves(post));
    assert_eq!(tokio::join!(first, second, third), (true, true, true));
}

#[tokio::test]
async fn a_call_with_a_deadline_waits_for_its_key_and_the_history_says_so() {
    let request = sample("snap-2k", 1);
    let daemon = Daemon::start(&[OWN_KEYS, &with_derived_keys()]).await;
    let client = daemon.client().await;
    let without_deadline = client.prove(request.clone()).await.unwrap_err();
    assert!(without_deadline.to_string().contains("the file is missing"));

    let brief = prove(client.clone(), request.clone(), Duration::from_secs(2)).await;
    assert!([Code::DeadlineExceeded, Code::Cancelled].contains(&brief));
    let cause = until(async || client.history().await.unwrap().get(1)?.cause.clone()).await;
    assert!(
        cause.contains("held, because its key is missing"),
        "{cause}"
    );

    // A download that has only begun does not cost it a try.
    let call = start_held(&daemon, request.clone(), 1).await;
    daemon.provide("snap-2k", 1);
    daemon.logged("cannot prove with the key", 1).await;
    assert_eq!(daemon.when(|_| true).await.held_calls, 1);
    link_key(&daemon, &request);
    assert_eq!(call.await.unwrap(), Code::Ok);
}

/// Puts a whole key into the daemon's own directory, without copying it.
fn link_key(daemon: &Daemon, request: &Request) {
    let circuit = request.circuit().unwrap();
    let [from, to] = [keys().into(), daemon.path("keys")].map(ParamsDir::new);
    symlink(from.proving_key(circuit), daemon.path("link")).unwrap();
    fs::rename(daemon.path("link"), to.proving_key(circuit)).unwrap();
}

#[tokio::test]
async fn a_damaged_key_costs_one_try_and_the_next_is_held() {
    let request = sample("snap-2k", 1);
    let mut daemon = Daemon::stopped(&[OWN_KEYS], "");
    daemon.provide("snap-2k", 1);
    daemon.restart().await;
    let error = daemon
        .client()
        .await
        .prove(request.clone())
        .await
        .unwrap_err();
    assert_eq!(error.at_fault(), AtFault::Machine);
    start_held(&daemon, request, 1).await;
    assert!(daemon.get("/ready").contains(" 200 "));
}

#[tokio::test]
async fn a_request_that_can_never_fit_is_refused_at_once() {
    let daemon = Daemon::start(&["limits.queued_bytes = '2MiB'"]).await;
    let error = daemon.client().await.prove(large(1)).await.unwrap_err();
    assert!(
        matches!(&error, ClientError::Call(status) if status.code() == Code::ResourceExhausted)
    );
    assert_eq!(error.at_fault(), AtFault::Request);
}

#[tokio::test]
async fn a_restart_costs_a_call_only_one_of_its_three_tries() {
    let request = named("waiting", 2);
    let mut daemon = Daemon::stopped(&[SLOW], "");
    daemon.hold_socket();
    daemon.restart().await;
    let job = daemon.submit(&sample("snap-2k", 1)).await;
    daemon.signal(Signal::TERM);
    daemon.when(|now| now.phase == Phase::Draining).await;

    let client = daemon.client().await;
    let (failures, mut failed) = tokio::sync::mpsc::unbounded_channel();
    let _curio = tokio::spawn(async move {
        for _ in 0..3 {
            let _ = failures.send(client.prove(request.clone()).await);
        }
    });
    daemon.when(|now| now.held_calls == 1).await;
    cancel(&daemon, job).await;
    assert!(daemon.exit().await.success());
    daemon.restart().await;
    assert_eq!(daemon.logged("admitted", 1).await["request_id"], "waiting");
    assert!(matches!(failed.try_recv(), Ok(Err(ClientError::Unread))));
    assert!(failed.is_empty());
}
