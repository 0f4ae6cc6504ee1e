//! No PoSt is refused or lost while the daemon drains and starts again.

use std::future::Future;
use std::io::{Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};

use axum::body::Body;
use cuzk_client::snapshot::Phase;
use cuzk_client::wire::{
    AwaitProofRequest, CancelProofRequest, PreloadSrsRequest, ProveRequest, SubmitProofRequest,
};
use cuzk_client::ClientError;
use prost::Message;
use rustix::process::Signal;
use tonic::codegen::tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Status};

use crate::harness::{call_prove, frame, framed, sample, until, verifies, Daemon, SLOW, TCP};

#[tokio::test]
async fn a_draining_daemon_refuses_submitted_sealing_and_proves_post() {
    let [running, refused] = [1, 2].map(|seed| sample("snap-2k", seed));
    let posts = [sample("wpost-2k", 1), sample("winning-2k", 1)];
    let mut daemon = Daemon::start(&[SLOW]).await;
    let job_id = daemon.submit(&running).await;
    daemon.signal(Signal::TERM);
    daemon.when(|now| now.phase == Phase::Draining).await;

    let mut engine = daemon.engine().await;
    let refusal = engine.submit_proof(SubmitProofRequest::from(refused)).await;
    assert_eq!(refusal.unwrap_err().code(), Code::Unavailable);
    let cancel_sealing = async {
        daemon.logged("admitted", 3).await;
        engine
            .cancel_proof(CancelProofRequest { job_id })
            .await
            .unwrap();
    };
    let proved = tokio::join!(
        daemon.proves(&posts[0]),
        daemon.proves(&posts[1]),
        cancel_sealing
    );
    assert_eq!(proved, (true, true, ()));
    assert!(daemon.exit().await.success());
}

/// Sends a `Prove` but for its last byte. The future sends that, and ends with the call.
async fn start_upload(daemon: &Daemon, message: &[u8]) -> impl Future<Output = Code> {
    let before = daemon.when(|_| true).await.queued_bytes;
    let mut start = framed(message);
    let last_byte = start.split_off(start.len() - 1);
    let (sender, parts) = tokio::sync::mpsc::unbounded_channel::<Result<_, Status>>();
    sender.send(Ok(start)).unwrap();
    let body = Body::from_stream(UnboundedReceiverStream::new(parts));
    let call = tokio::spawn(call_prove(daemon.client().await, body));
    daemon.when(|now| now.queued_bytes > before).await;
    async move {
        let _ = sender.send(Ok(last_byte));
        drop(sender);
        call.await.unwrap()
    }
}

#[tokio::test]
async fn the_last_stage_of_a_drain_holds_window_post_and_proves_winning_post() {
    let [window, winning] = ["wpost-2k", "winning-2k"].map(|circuit| sample(circuit, 1));
    let submit = Some(window.clone().into());
    let message = ProveRequest { submit }.encode_to_vec();
    let mut daemon = Daemon::start(&["limits.stall = '1h'"]).await;
    let from_before_the_drain = start_upload(&daemon, &message).await;
    daemon.signal(Signal::TERM);
    daemon.logged("draining", 1).await;
    let from_its_first_stage = start_upload(&daemon, &message).await;
    assert_eq!(from_before_the_drain.await, Code::Ok);

    let client = daemon.client().await;
    let first_failure = until(async || client.prove(window.clone()).await.err());
    let meanwhile = async {
        daemon.when(|now| now.held_calls == 1).await;
        assert!(daemon.proves(&winning).await);
        assert_eq!(from_its_first_stage.await, Code::Ok);
    };
    let (error, ()) = tokio::join!(first_failure, meanwhile);
    assert!(matches!(error, ClientError::Unread), "{error}");
    assert!(daemon.exit().await.success());
}

#[tokio::test]
async fn a_post_that_uploads_while_the_daemon_drains_is_proved_in_any_order_of_fields() {
    let post = SubmitProofRequest::from(sample("wpost-2k", 1));
    let only_kind = SubmitProofRequest {
        proof_kind: post.proof_kind,
        ..Default::default()
    };
    let without_kind = SubmitProofRequest {
        proof_kind: 0,
        ..post.clone()
    };
    let encoded = |submit| ProveRequest { submit }.encode_to_vec();
    // Protobuf merges messages that follow one another.
    let kind_last = [encoded(Some(without_kind)), encoded(Some(only_kind))].concat();

    for message in [encoded(Some(post)), kind_last] {
        let mut daemon = Daemon::start(&["limits.stall = '1h'"]).await;
        let finish = start_upload(&daemon, &message).await;
        daemon.signal(Signal::TERM);
        daemon.logged("draining", 1).await;
        assert!(daemon.proves(&sample("wpost-2k", 2)).await);
        assert_eq!(finish.await, Code::Ok);
        assert!(daemon.exit().await.success());
        assert_eq!(daemon.logged("completed", 2).await["circuit"], "wpost-2k");
    }
}

#[tokio::test]
async fn a_result_can_still_be_fetched_after_sigterm() {
    let request = sample("wpost-2k", 1);
    let mut daemon = Daemon::start(&[SLOW]).await;
    let job_id = daemon.submit(&request).await;
    daemon.signal(Signal::TERM);
    daemon.logged("draining", 1).await;
    daemon.logged("completed", 1).await;
    let call = AwaitProofRequest {
        job_id,
        timeout_ms: 1,
    };
    let result = daemon.engine().await.await_proof(call).await.unwrap();
    assert!(verifies(&request, &result.get_ref().proof));
    assert!(daemon.exit().await.success());
}

#[tokio::test]
async fn calls_wait_in_a_held_socket_and_winning_post_is_warmed_up_first() {
    let request = sample("wpost-2k", 1);
    sample("winning-2k", 1);
    let mut daemon = Daemon::stopped(&[], "export NOTIFY_SOCKET=$PWD/notify");
    let systemd = UnixDatagram::bind(daemon.path("notify")).unwrap();
    systemd.set_nonblocking(true).unwrap();
    let notified = async || {
        let mut message = [0; 100];
        let length = until(async || systemd.recv(&mut message).ok()).await;
        String::from_utf8_lossy(&message[..length])
            .trim()
            .to_owned()
    };
    daemon.hold_socket();
    daemon.restart().await;
    assert_eq!(notified().await, "READY=1");
    daemon.signal(Signal::TERM);
    assert_eq!(notified().await, "STOPPING=1");
    assert!(daemon.exit().await.success());

    // No daemon runs now.
    let client = daemon.client().await;
    daemon.configure(&["srs.preload = ['wpost-2k', 'winning-2k']"]);
    let (result, ()) = tokio::join!(client.prove(request.clone()), daemon.restart());
    assert!(verifies(&request, &result.unwrap().bytes));
    assert_eq!(notified().await, "READY=1");
    assert_eq!(daemon.logged("warmed up", 1).await["circuit"], "winning-2k");
    assert_eq!(daemon.logged("warmed up", 2).await["circuit"], "wpost-2k");
}

#[tokio::test]
async fn a_held_socket_that_the_configuration_does_not_name_is_served_too() {
    let request = sample("wpost-2k", 1);
    let mut daemon = Daemon::stopped(&[TCP], "");
    let socket = daemon.address.clone();
    daemon.hold_socket();
    daemon.restart().await;
    assert!(daemon.address.starts_with("127.0.0.1:") && daemon.proves(&request).await);
    daemon.address = socket;
    assert!(daemon.proves(&request).await);
}

#[tokio::test]
async fn a_preload_does_not_keep_a_daemon_that_stops() {
    let circuit = sample("snap-2k", 1).circuit().unwrap();
    let mut daemon = Daemon::start(&[SLOW]).await;
    let mut engine = daemon.engine().await;
    let circuit_id = circuit.to_string();
    let stop = async {
        daemon.logged("asked to preload", 1).await;
        daemon.signal(Signal::TERM);
    };
    let (loaded, ()) = tokio::join!(engine.preload_srs(PreloadSrsRequest { circuit_id }), stop);
    assert_eq!(loaded.unwrap_err().code(), Code::Unavailable);
    assert!(daemon.exit().await.success());
}

/// A client whose write fails never reads the GOAWAY that would let it send its call again.
#[tokio::test]
async fn a_call_that_crosses_the_last_goaway_can_still_be_written() {
    const SETTINGS: u8 = 4;
    const PING: u8 = 6;
    const GOAWAY: u8 = 7;
    const ACK: u8 = 1;
    let read_until = |mut socket: &UnixStream, kind| loop {
        let mut header = [0; 9];
        socket.read_exact(&mut header).unwrap();
        let mut payload = vec![0; header[2].into()];
        socket.read_exact(&mut payload).unwrap();
        if header[3] == kind {
            break payload;
        }
    };
    let mut daemon = Daemon::start(&[]).await;
    let mut socket = UnixStream::connect(daemon.path("run/cuzk.sock")).unwrap();
    let preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    socket.write_all(preface).unwrap();
    socket.write_all(&frame(SETTINGS, 0, 0, &[])).unwrap();
    read_until(&socket, SETTINGS);

    daemon.signal(Signal::TERM);
    let ping = read_until(&socket, PING);
    socket.write_all(&frame(PING, ACK, 0, &ping)).unwrap();
    read_until(&socket, GOAWAY);
    socket.read_to_end(&mut Vec::new()).unwrap();
    // This is more than the socket holds, so the daemon must read it.
    socket.write_all(&vec![0; 1 << 19]).unwrap();
    drop(socket);
    assert!(daemon.exit().await.success());
}
