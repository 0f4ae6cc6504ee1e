//! No PoSt is refused or lost while the daemon drains and starts again.

use std::os::unix::net::UnixDatagram;

use cuzk_client::snapshot::Phase;
use cuzk_client::wire::{AwaitProofRequest, CancelProofRequest, SubmitProofRequest};
use rustix::process::Signal;
use tonic::Code;

use crate::harness::{sample, until, verifies, Daemon, SLOW};

#[tokio::test]
async fn a_draining_daemon_refuses_sealing_and_proves_post() {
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
    assert!(verifies(&request, &result.unwrap().proof));
    assert_eq!(notified().await, "READY=1");
    assert_eq!(daemon.logged("warmed up", 1).await["circuit"], "winning-2k");
    assert_eq!(daemon.logged("warmed up", 2).await["circuit"], "wpost-2k");
}

#[tokio::test]
async fn a_socket_that_the_configuration_does_not_name_is_an_error() {
    let mut daemon = Daemon::stopped(&["daemon.listen = 'unix:other'"], "");
    daemon.hold_socket();
    daemon.spawn(std::process::Stdio::null());
    assert_eq!(daemon.exit().await.code(), Some(2));
    assert!(daemon.read("stderr").contains("ListenStream"));
}
