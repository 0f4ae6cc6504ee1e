//! SIGHUP.

use cuzk_client::wire::SubmitProofRequest;
use rustix::process::Signal;
use tonic::Code;

use crate::harness::{sample, until, Daemon, SLOW};

#[tokio::test]
async fn a_reload_applies_what_it_can_and_names_the_rest() {
    let sealing = [1, 2].map(|seed| sample("snap-2k", seed));
    sample("wpost-2k", 1);
    let daemon = Daemon::start(&[SLOW, "limits.queued_jobs = 1"]).await;
    let submit = async |request: usize| {
        let message = SubmitProofRequest::from(sealing[request].clone());
        let reply = daemon.engine().await.submit_proof(message).await;
        reply.map_or_else(|status| status.code(), |_| Code::Ok)
    };
    assert_eq!(
        [submit(0).await, submit(1).await],
        [Code::Ok, Code::ResourceExhausted]
    );

    daemon.configure(&[
        SLOW,
        "limits.queued_jobs = 2",
        "srs.preload = ['wpost-2k']",
        "daemon.allow_from = ['127.0.0.2']",
        "gpus.gpu_workers_per_device = 3",
    ]);
    assert!(daemon.get("/ready").contains(" 200 "));
    daemon.signal(Signal::HUP);
    let changed = "daemon.allow_from, limits.queued_jobs, srs.preload";
    assert_eq!(daemon.logged("reloaded", 1).await["changed"], changed);
    let warning = daemon.logged("these changes need a restart", 1).await;
    assert_eq!(warning["settings"], "gpus.gpu_workers_per_device");
    assert_eq!(submit(1).await, Code::Ok);
    assert_eq!(daemon.get("/ready"), "");
    daemon.logged("warmed up", 1).await;
    let now = daemon.when(|now| now.keys.iter().any(|key| key.kept)).await;
    assert_eq!(now.workers_per_device, 2);

    daemon.configure(&[SLOW]);
    daemon.signal(Signal::HUP);
    daemon
        .when(|now| now.keys.iter().all(|key| key.circuit != "wpost-2k"))
        .await;
}

#[tokio::test]
async fn a_bad_empty_or_missing_file_changes_nothing_and_the_log_level_follows_a_good_one() {
    let daemon = Daemon::start(&[]).await;
    daemon.configure(&[
        "daemon.allow_from = ['127.0.0.2']",
        "limits.queued_jobs = 'many'",
    ]);
    daemon.signal(Signal::HUP);
    let error = daemon.logged("cannot reload", 1).await;
    assert!(
        error["error"].as_str().unwrap().contains("line 2"),
        "{error}"
    );
    std::fs::remove_file(daemon.path("cuzk.toml")).unwrap();
    daemon.signal(Signal::HUP);
    daemon.logged("cannot reload", 2).await;
    std::fs::write(daemon.path("cuzk.toml"), "").unwrap();
    daemon.signal(Signal::HUP);
    let error = daemon.logged("cannot reload", 3).await;
    assert!(error["error"].as_str().unwrap().contains("it is empty"));
    assert!(daemon.get("/ready").contains(" 200 "));

    daemon.configure(&["logging.level = 'debug'"]);
    daemon.signal(Signal::HUP);
    daemon.logged("reloaded", 1).await;
    until(async || {
        // A connection that ends before its greeting is logged only at this level.
        drop(std::os::unix::net::UnixStream::connect(
            daemon.path("run/cuzk.sock"),
        ));
        daemon
            .log()
            .into_iter()
            .find(|entry| entry["level"] == "DEBUG")
    })
    .await;
}
