//! Health turns when a PoSt that the machine is meant to prove would fail, and turns back.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cuzk_client::AtFault;
use cuzk_core::filecoin::Request;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::harness::{sample, until, Daemon, OWN_KEYS, TCP};

/// Waits until gRPC's health says so, checks that all others agree, and returns the reply of `/ready`.
async fn becomes_ready(daemon: &Daemon, is_ready: bool) -> String {
    let (status, code) = match is_ready {
        true => (ServingStatus::Serving, " 200 "),
        false => (ServingStatus::NotServing, " 503 "),
    };
    until(async || (daemon.health().await == status).then_some(())).await;
    let (ready, metrics) = (daemon.get("/ready"), daemon.get("/metrics"));
    assert!(ready.contains(code), "{ready}");
    assert!(metrics.contains(&format!("\ncuzk_ready {}", u8::from(is_ready))));
    assert!(metrics.contains(&format!("\ncuzk_post_problems {}", u8::from(!is_ready))));
    ready
}

#[tokio::test]
async fn a_post_that_fails_for_its_key_turns_health_until_the_key_is_mended() {
    let request = sample("wpost-2k", 1);
    let daemon = Daemon::start(&[OWN_KEYS]).await;
    let client = daemon.client().await;
    let mut bad = request.clone();
    bad.randomness[0] ^= 1;
    let stray = Request::sample("winning-8m".parse().unwrap(), 1);
    for (request, at_fault) in [(bad, AtFault::Request), (stray, AtFault::Machine)] {
        assert_eq!(
            client.prove(request).await.unwrap_err().at_fault(),
            at_fault
        );
        assert!(daemon.get("/ready").contains(" 200 "));
    }

    daemon.provide("wpost-2k", 50);
    assert_eq!(
        client.prove(request).await.unwrap_err().at_fault(),
        AtFault::Machine
    );
    let ready = becomes_ready(&daemon, false).await;
    assert!(
        ready.contains("wpost-2k would fail") && ready.contains("cut short"),
        "{ready}"
    );

    // A pool sends no request now, so the daemon must find out by itself.
    daemon.provide("wpost-2k", 100);
    becomes_ready(&daemon, true).await;
}

#[tokio::test]
async fn a_preloaded_post_counts_without_a_request_and_a_loaded_key_outlives_its_file() {
    let daemon = Daemon::start(&[OWN_KEYS, "srs.preload = ['wpost-2k']"]).await;
    assert!(becomes_ready(&daemon, false)
        .await
        .contains("the file is missing"));
    daemon.provide("wpost-2k", 100);
    becomes_ready(&daemon, true).await;

    daemon.provide("wpost-2k", 50);
    daemon.logged("warmed up", 2).await;
    becomes_ready(&daemon, true).await;
}

#[tokio::test]
async fn a_socket_that_is_removed_is_made_again_or_else_turns_health() {
    let request = sample("wpost-2k", 1);
    for is_held in [false, true] {
        let mut daemon = Daemon::stopped(if is_held { &[TCP] } else { &[] }, "");
        let (address, socket) = (daemon.address.clone(), daemon.path("run/cuzk.sock"));
        if is_held {
            daemon.hold_socket();
        }
        daemon.restart().await;
        daemon.address = address;
        assert!(daemon.proves(&request).await);
        let mode = || socket.metadata().unwrap().permissions().mode();
        let first_mode = mode();

        fs::write(daemon.path("file"), "").unwrap();
        fs::rename(daemon.path("file"), &socket).unwrap();
        until(async || {
            daemon
                .get("/ready")
                .contains("cannot be made again")
                .then_some(())
        })
        .await;
        fs::remove_file(&socket).unwrap();
        daemon.logged("made the socket", 1).await;
        becomes_ready(&daemon, true).await;
        assert_eq!(mode(), first_mode);
    }
}
