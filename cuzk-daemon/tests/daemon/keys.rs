//! A daemon beside a key directory, with no setting for its keys.

use std::fs::{self, File, TryLockError};

use cuzk_client::snapshot::Snapshot;

use crate::harness::{sample, Daemon, OWN_KEYS};

fn problem<'a>(now: &'a Snapshot, circuit: &str) -> Option<&'a str> {
    let files = now.key_files.iter().find(|files| files.circuit == circuit);
    files?.problem.as_deref()
}

#[tokio::test]
async fn the_posts_that_are_there_are_warmed_up_and_a_bad_key_waits_for_its_repair() {
    let mut daemon = Daemon::stopped(&[OWN_KEYS, "srs.preload = 'auto'"], "");
    daemon.provide("winning-2k", 100);
    daemon.provide("wpost-2k", 50);
    daemon.restart().await;
    daemon.logged("serving", 1).await;
    assert_eq!(daemon.logged("warmed up", 1).await["circuit"], "winning-2k");
    assert_eq!(
        daemon.logged("cannot preload", 1).await["circuit"],
        "wpost-2k"
    );
    let now = daemon.when(|now| problem(now, "wpost-2k").is_some()).await;
    assert!(problem(&now, "wpost-2k").unwrap().contains("cut short"));
    assert!((daemon.get("/metrics")).contains("cuzk_key_unusable{circuit=\"wpost-2k\"} 1"));
    let status = daemon
        .run(&format!("status --remote {}", daemon.address))
        .stdout;
    assert!(String::from_utf8(status)
        .unwrap()
        .contains("wpost-2k cannot be loaded"));

    daemon.provide("wpost-2k", 100);
    assert_eq!(daemon.logged("warmed up", 2).await["circuit"], "wpost-2k");
    let now = daemon.when(|now| problem(now, "wpost-2k").is_none()).await;
    assert!(now.keys.len() == 2 && now.keys.iter().all(|key| key.kept));
}

#[tokio::test]
async fn a_missing_preload_keeps_no_other_from_serving_and_the_directory_is_locked() {
    let preload = "srs.preload = ['wpost-2k', 'porep-2k']";
    let mut daemon = Daemon::stopped(&[OWN_KEYS, preload], "");
    daemon.provide("wpost-2k", 100);
    daemon.restart().await;
    daemon.logged("serving", 1).await;
    let error = daemon.logged("cannot preload", 1).await;
    assert!(
        error["error"]
            .as_str()
            .unwrap()
            .contains("the file is missing"),
        "{error}"
    );

    // This is what systemd-tmpfiles tries before it cleans a directory.
    let directory = File::open(daemon.path("keys")).unwrap();
    assert!(matches!(
        directory.try_lock(),
        Err(TryLockError::WouldBlock)
    ));
    directory.try_lock_shared().unwrap();

    fs::remove_dir_all(daemon.path("keys")).unwrap();
    let is_missing = |now: &Snapshot| now.key_files.iter().all(|files| files.missing);
    daemon.when(is_missing).await;
    assert!(daemon.proves(&sample("wpost-2k", 1)).await);
}

#[tokio::test]
async fn a_machine_is_asked_only_for_the_keys_that_it_is_meant_to_have() {
    let mut daemon = Daemon::stopped(&[OWN_KEYS, "srs.preload = 'auto'"], "");
    // Its files need only be there.
    daemon.provide("snap-2k", 0);
    daemon.restart().await;
    let now = daemon.when(|now| !now.key_files.is_empty()).await;
    assert!(
        now.key_files.len() == 1 && !now.key_files[0].missing,
        "{:?}",
        now.key_files
    );
    let doctor = daemon.run("doctor --config cuzk.toml --device cpu").stdout;
    let doctor = String::from_utf8(doctor).unwrap();
    assert!(
        doctor.contains("snap-2k key") && !doctor.contains("wpost-2k"),
        "{doctor}"
    );
    assert!(!daemon.read("stdout").contains("cannot prove"));

    // A request shows that it is meant to prove PoSt after all.
    daemon.submit(&sample("wpost-2k", 1)).await;
    let advice = daemon.logged("cannot prove wpost-2k:", 1).await;
    assert!(
        advice
            .to_string()
            .contains("cuzk params fetch wpost-2k --params keys"),
        "{advice}"
    );
}
