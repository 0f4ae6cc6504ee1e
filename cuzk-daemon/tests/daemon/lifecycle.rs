//! Starting, stopping, and who gets in.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cuzk_client::snapshot::Phase;
use cuzk_client::wire::SubmitProofRequest;
use cuzk_client::ClientError;
use rustix::process::Signal;
use tonic_health::pb::health_check_response::ServingStatus;

use crate::harness::{assert_fails, cuzk, sample, until, verifies, Daemon, SLOW, TCP};

#[tokio::test]
async fn it_serves_once_warm_and_drains_on_sigterm() {
    let request = sample("winning-2k", 1);
    let sealing = sample("snap-2k", 1);
    let mut daemon = Daemon::launch(&[SLOW, "srs.preload = ['winning-2k']"]).await;
    assert_eq!(daemon.health().await, ServingStatus::NotServing);
    assert!(daemon.get("/ready").contains(" 503 "));
    until(async || (daemon.health().await == ServingStatus::Serving).then_some(())).await;
    let now = daemon.when(|now| now.jobs.is_empty()).await;
    assert!(
        now.keys[0].kept
            && now.devices[0].kernel_seconds > 0.0
            && daemon.get("/ready").contains(" 200 ")
    );

    let client = daemon.client().await;
    // This keeps the drain from ending.
    let job = daemon.submit(&sample("snap-2k", 2)).await;
    let meanwhile = async {
        daemon.logged("admitted", 2).await;
        daemon.signal(Signal::TERM);
        daemon.when(|now| now.phase == Phase::Draining).await;
        assert_eq!(daemon.health().await, ServingStatus::NotServing);
        let end_the_drain = async {
            daemon.when(|now| now.held_calls == 1).await;
            daemon.ask(&format!("cancel {job}"));
        };
        tokio::join!(client.prove(sealing), end_the_drain).0
    };
    let (proved, late) = tokio::join!(client.prove(request.clone()), meanwhile);
    assert!(verifies(&request, &proved.unwrap().bytes));
    assert!(matches!(late, Err(ClientError::Unread)), "{late:?}");
    assert!(daemon.exit().await.success() && !daemon.path("run/cuzk.sock").exists());
}

#[tokio::test]
async fn a_second_signal_does_not_wait() {
    let request = SubmitProofRequest::from(sample("snap-2k", 1));
    let mut daemon = Daemon::start(&[SLOW]).await;
    daemon.engine().await.submit_proof(request).await.unwrap();
    daemon.signal(Signal::INT);
    daemon.when(|now| now.phase == Phase::Draining).await;
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit().await.code(), Some(1));
}

#[tokio::test]
async fn only_a_dead_socket_is_removed() {
    let request = sample("wpost-2k", 1);
    let mut daemon = Daemon::start(&[]).await;
    let socket = daemon.path("run/cuzk.sock");
    assert_eq!(
        socket.metadata().unwrap().permissions().mode() & 0o777,
        0o660
    );
    assert_fails(
        daemon.run("serve -c cuzk.toml --device cpu"),
        1,
        "another process listens there",
    );
    assert_fails(
        daemon.run("-c cuzk.toml -l unix:cuzk.toml --device cpu"),
        1,
        "something else than a socket",
    );
    assert!(daemon.read("cuzk.toml").contains("param_cache"));

    daemon.when(|now| now.phase == Phase::Serving).await;
    daemon.signal(Signal::KILL);
    assert!(!daemon.exit().await.success() && socket.exists());
    assert_fails(
        daemon.run("status -c cuzk.toml"),
        1,
        "cannot reach a daemon",
    );
    daemon.restart().await;
    assert!(daemon.proves(&request).await);
}

#[tokio::test]
async fn the_allow_list_covers_both_ports() {
    let allowed = Daemon::start(&[TCP]).await;
    assert!(allowed.get("/").contains("<title>cuzk"));
    let others = Daemon::launch(&[TCP, "daemon.allow_from = ['127.0.0.2']"]).await;
    assert_eq!(others.get("/metrics"), "");
    let refused = others.run(&format!("status --remote {}", others.address));
    assert_fails(refused, 1, "daemon.allow_from");
    until(async || {
        others
            .read("stdout")
            .contains("127.0.0.1 is not in daemon.allow_from")
            .then_some(())
    })
    .await;
}

#[test]
fn it_refuses_to_start_without_a_gpu_or_a_sound_configuration() {
    let directory = tempfile::tempdir().unwrap();
    let serve = |settings: &str, flags: &[&str]| {
        fs::write(directory.path().join("c.toml"), settings).unwrap();
        let mut command = cuzk();
        command
            .args(["serve", "-l", "unix:s", "--params", "none"])
            .args(flags);
        command.current_dir(&directory).output().unwrap()
    };
    let on_cpu = &["-c", "c.toml", "--device", "cpu"];
    assert_fails(
        serve("", &on_cpu[..2]),
        2,
        "there is no usable GPU: cannot use cuda:0: ",
    );
    assert_fails(
        serve("\nsrs.preloud = []", on_cpu),
        2,
        "\"c.toml\", line 2: unknown key",
    );
    assert_fails(serve("", &["-c", "d.toml"]), 2, "\"d.toml\"");
    let tls =
        "tls = { listen = '127.0.0.1:0', certificate = 'a', key = 'b', client_ca = 'c.toml' }";
    assert_fails(serve(tls, on_cpu), 2, "no PEM certificate");
    assert!(!directory.path().join("s").exists());
}

#[tokio::test]
async fn a_call_that_cannot_be_answered_ends_with_the_likely_cause() {
    let request = sample("wpost-2k", 1);
    let daemon = Daemon::start(&[TCP]).await;
    fs::write(daemon.path("request.json"), request.to_json()).unwrap();
    let prove = |address| {
        daemon.run(&format!(
            "prove request.json --output proof --remote {address}"
        ))
    };
    assert_fails(prove(&daemon.http), 1, "the port is that for HTTP");
    daemon.signal(Signal::STOP);
    assert_fails(
        prove(&daemon.address),
        1,
        "its process is stopped or frozen",
    );
}

#[tokio::test]
async fn it_ends_although_no_one_reads_its_log() {
    for signals in [1, 2] {
        let slow = sample("snap-2k", 1);
        let mut daemon = Daemon::stopped(&[SLOW], "");
        let (_unread, log) = std::io::pipe().unwrap();
        daemon.spawn(log);
        until(async || daemon.path("run/cuzk.sock").exists().then_some(())).await;
        // Each refusal is a line, and together they are more than a pipe holds.
        let mut engine = daemon.engine().await;
        for _ in 0..600 {
            assert!(engine
                .submit_proof(SubmitProofRequest::default())
                .await
                .is_err());
        }
        if signals == 2 {
            daemon.submit(&slow).await;
            daemon.signal(Signal::TERM);
            daemon.when(|now| now.phase == Phase::Draining).await;
        }
        daemon.signal(Signal::TERM);
        assert_eq!(daemon.exit().await.code(), Some(signals - 1));
    }
}

#[tokio::test]
async fn it_says_at_the_start_which_kinds_it_has_no_keys_for() {
    let daemon = Daemon::start(&["srs.param_cache = 'empty'"]).await;
    let warning = daemon.logged("cannot prove", 1).await;
    let circuits = "porep-32g, snap-32g, wpost-32g, winning-32g";
    assert!(
        warning["message"].as_str().unwrap().contains(circuits),
        "{warning}"
    );
    daemon.when(|now| !now.key_files.is_empty()).await;
    assert!(daemon
        .get("/metrics")
        .contains("cuzk_key_missing{circuit=\"wpost-32g\"} 1"));
}

#[tokio::test]
async fn a_bad_rust_log_is_named_and_silences_nothing() {
    for (value, is_bad) in [("info # comment", true), ("bellperson=debug", false)] {
        let mut daemon = Daemon::stopped(&[], &format!("export RUST_LOG='{value}'"));
        daemon.restart().await;
        assert!(daemon
            .engine()
            .await
            .submit_proof(SubmitProofRequest::default())
            .await
            .is_err());
        daemon.logged("refused", 1).await;
        assert_eq!(daemon.read("stdout").contains("RUST_LOG="), is_bad);
    }
}

#[tokio::test]
async fn a_daemon_that_dies_during_a_call_on_its_socket_is_not_blamed_on_the_network() {
    let request = sample("snap-2k", 1);
    let daemon = Daemon::start(&[SLOW]).await;
    let client = daemon.client().await;
    let kill = async {
        daemon.logged("admitted", 1).await;
        daemon.signal(Signal::KILL);
    };
    let (outcome, ()) = tokio::join!(client.prove(request), kill);
    let error = outcome.unwrap_err().to_string();
    assert!(
        error.contains("the daemon has ended") && !error.contains("allow_from"),
        "{error}"
    );
}
