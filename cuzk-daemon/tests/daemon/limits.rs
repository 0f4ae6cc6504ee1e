//! Floods, garbage, and slow clients.

use std::time::Duration;

use axum::body::Body;
use cuzk_client::wire::{ProveRequest, SubmitProofRequest};
use cuzk_client::{Client, ClientError};
use cuzk_core::filecoin::Request;
use prost::Message;
use tokio::task::JoinSet;
use tonic::codegen::tokio_stream::{self, StreamExt};
use tonic::{Code, Status};

use crate::harness::{call_prove, framed, grpc_prefix, sample, until, verifies, Daemon, SLOW, TCP};

const MIB: usize = 1 << 20;

/// Calls `Prove` with a message that claims `length` bytes and has `bytes`, and may then hang.
async fn raw(client: Client, length: usize, bytes: Vec<u8>, hangs: bool) -> Code {
    let parts = tokio_stream::iter([grpc_prefix(length), bytes].map(Ok::<_, Status>));
    let body = match hangs {
        true => Body::from_stream(parts.chain(tokio_stream::pending())),
        false => Body::from_stream(parts),
    };
    call_prove(client, body).await
}

/// A request of this one's kind, with a payload of zeros.
fn bloated(mut request: Request, bytes: usize) -> Vec<u8> {
    request.vanilla_proof = vec![0; bytes];
    let submit = Some(request.into());
    ProveRequest { submit }.encode_to_vec()
}

#[tokio::test]
async fn a_flood_leaves_memory_bounded_and_post_admitted() {
    let posts = [sample("winning-2k", 1), sample("wpost-2k", 1)];
    let flood: Vec<_> = (0..40).map(|seed| sample("snap-2k", seed)).collect();
    let daemon = Daemon::start(&[
        SLOW,
        TCP,
        "limits = { queued_jobs = 4, queued_bytes = '16MiB' }",
    ])
    .await;
    let client = daemon.client().await;
    let engine = daemon.engine().await;

    // No key is loaded yet, so the peak is the flood's: 800 MiB are sent against a limit of 16 MiB.
    let before = client.snapshot().await.unwrap().process.peak_resident_bytes;
    let mut calls = JoinSet::new();
    for i in 0..100 {
        let mut message = bloated(flood[0].clone(), 8 * MIB);
        // A field that never ends.
        message[1] ^= 0x40 * (i % 2);
        message.push(0xff);
        calls.spawn(raw(daemon.client().await, message.len(), message, false));
    }
    let codes = calls.join_all().await;
    assert_eq!(codes, [Code::Internal; 100]);
    let growth = client.snapshot().await.unwrap().process.peak_resident_bytes - before;
    assert!(growth < 400 << 20, "{growth}");
    assert_eq!(
        raw(client.clone(), 256 * MIB + 1, vec![0; MIB], true).await,
        Code::ResourceExhausted
    );
    assert_eq!(
        raw(client.clone(), 10, vec![0xff; 10], false).await,
        Code::Internal
    );
    for length in [9, 11] {
        assert_eq!(
            raw(client.clone(), length, vec![0; 10], false).await,
            Code::InvalidArgument
        );
    }
    assert_eq!(daemon.when(|now| now.queued_bytes == 0).await.jobs.len(), 0);

    let mut calls = JoinSet::new();
    for request in flood {
        let mut engine = engine.clone();
        calls.spawn(async move { engine.submit_proof(SubmitProofRequest::from(request)).await });
    }
    let refusals = calls.join_all().await.into_iter().filter_map(Result::err);
    assert_eq!(
        refusals.map(|status| status.code()).collect::<Vec<_>>(),
        [Code::ResourceExhausted; 36]
    );
    for post in posts {
        assert!(verifies(
            &post,
            &client.prove(post.clone()).await.unwrap().bytes
        ));
    }
}

#[tokio::test]
async fn a_message_of_256_mib_is_taken() {
    let daemon = Daemon::start(&[]).await;
    let mut request = Request::new(cuzk_core::filecoin::Kind::PoRep, 8);
    request.vanilla_proof = vec![0; 256 * MIB - 20];
    let outcome = daemon.client().await.prove(request).await;
    assert!(matches!(outcome, Err(ClientError::Job(..))), "{outcome:?}");
}

#[tokio::test]
async fn slow_senders_give_way_and_are_cut_off() {
    let request = sample("wpost-2k", 1);
    let mut message = bloated(request.clone(), MIB - 40_000);
    let length = message.len();
    message.pop();
    let mut second = request.clone();
    second.vanilla_proof = vec![0; 100_000];

    let daemon = Daemon::start(&["limits = { queued_bytes = '1MiB', stall = '1h' }"]).await;
    let client = daemon.client().await;
    let hog = tokio::spawn(raw(client.clone(), length, message.clone(), true));
    daemon
        .when(|now| now.queued_bytes > message.len() as u64)
        .await;
    let proved = until(async || client.prove(second.clone()).await.ok()).await;
    assert!(verifies(&request, &proved.bytes));
    assert_eq!(hog.await.unwrap(), Code::ResourceExhausted);

    let daemon = Daemon::start(&["limits.stall = '200ms'"]).await;
    assert_eq!(
        raw(daemon.client().await, length, message, true).await,
        Code::DeadlineExceeded
    );
}

#[tokio::test]
async fn idle_connections_make_room_and_busy_ones_stay() {
    let slow = sample("snap-2k", 1);
    let request = sample("wpost-2k", 1);
    let daemon = Daemon::start(&[SLOW, TCP, "limits.connections = 4"]).await;
    let client = daemon.client().await;
    let busy = tokio::spawn(async move { client.prove(slow).await });
    daemon.when(|now| now.jobs.len() == 1).await;

    let connect = |_| std::net::TcpStream::connect(&daemon.address).unwrap();
    let mut idle: Vec<_> = (0..50).map(connect).collect();
    assert!(daemon.proves(&request).await);
    assert!(!busy.is_finished());
    // It ends because the daemon has closed the connection.
    let _ = std::io::copy(&mut idle[0], &mut std::io::sink());
}

#[tokio::test]
async fn a_full_queue_of_critical_sealing_on_one_connection_does_not_hold_up_a_post() {
    let mut sealing = sample("snap-2k", 1);
    sealing.priority = 4;
    let post = sample("winning-2k", 1);
    let daemon = Daemon::start(&[SLOW]).await;
    let client = daemon.client().await;
    let mut calls = JoinSet::new();
    for number in 0..64 * 4 {
        // SnapDeals ignores this field, but it makes another job.
        sealing.partition_index = number / 4;
        let (client, request) = (client.clone(), sealing.clone());
        calls.spawn(async move { client.prove(request).await });
    }
    // A call that comes after the queue has filled is held, although it could have joined a job.
    until(async || {
        let joined = daemon
            .log()
            .into_iter()
            .filter(|entry| entry["message"] == "joined");
        let now = client.snapshot().await.unwrap();
        (now.jobs.len() == 64 && joined.count() as u64 + now.held_calls == 64 * 3).then_some(())
    })
    .await;
    assert!(verifies(
        &post,
        &client.prove(post.clone()).await.unwrap().bytes
    ));
    // At most the partition that had the device has ended.
    assert!(client.snapshot().await.unwrap().queues[1].completed <= 1);
}

#[tokio::test]
async fn a_heap_of_empty_proofs_is_refused_in_about_its_own_size() {
    let daemon = Daemon::start(&[]).await;
    let client = daemon.client().await;
    let before = client.snapshot().await.unwrap().process.peak_resident_bytes;
    // The field `submit` of 64 MiB, which has only `vanilla_proofs` of no length.
    let message = [
        &[0x0a, 0x80, 0x80, 0x80, 0x20][..],
        &[0x5a, 0].repeat(32 * MIB),
    ]
    .concat();
    assert_eq!(
        raw(client.clone(), message.len(), message, false).await,
        Code::InvalidArgument
    );
    let growth = client.snapshot().await.unwrap().process.peak_resident_bytes - before;
    assert!(growth < 100 << 20, "{growth}");
}

#[tokio::test]
async fn uploads_that_share_a_slow_connection_are_judged_together() {
    let message = bloated(Request::new(cuzk_core::filecoin::Kind::PoRep, 8), 250 << 10);
    let framed = framed(&message);
    let daemon = Daemon::start(&["limits.stall = '3s'"]).await;
    let client = daemon.client().await;
    let mut calls = JoinSet::new();
    for _ in 0..15 {
        // Alone, each takes more than five seconds over less than the 256 KiB that are due in three.
        let parts: Vec<_> = framed.chunks(5 << 10).map(<[u8]>::to_vec).collect();
        let slowly = tokio_stream::iter(parts).then(async |part| {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Ok::<_, Status>(part)
        });
        calls.spawn(call_prove(client.clone(), Body::from_stream(slowly)));
    }
    assert_eq!(calls.join_all().await, [Code::Ok; 15]);
}

#[tokio::test]
async fn silent_connections_leave_descriptors_for_callers_and_keys() {
    let request = sample("wpost-2k", 1);
    let mut daemon = Daemon::stopped(&[TCP], "ulimit -n 256");
    daemon.restart().await;
    let connect = |address| std::net::TcpStream::connect(address).unwrap();
    let addresses = [&daemon.address, &daemon.http].into_iter().cycle();
    let _silent: Vec<_> = addresses.take(600).map(connect).collect();
    assert!(daemon.proves(&request).await);
    assert!(daemon.get("/ready").contains(" 200 "));
}
