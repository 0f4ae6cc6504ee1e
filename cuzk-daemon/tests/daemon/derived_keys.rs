//! `srs.derive`: the daemon derives a key while it serves, and switches to it.

use std::fs;

use cuzk_client::snapshot::{Derivation, DerivationState};
use serde_json::Value;

use crate::harness::{keys, sample, until, Daemon};

const DERIVE: &str = "srs.derive = ['wpost-2k']";

/// Proves through `cuzk prove --remote`, and returns the form of key that its report names.
fn prove_remotely(daemon: &Daemon, seed: u64) -> Value {
    let request = sample("wpost-2k", seed);
    fs::write(daemon.path("request.json"), request.to_json()).unwrap();
    let address = &daemon.address;
    let output = daemon.run(&format!(
        "prove request.json --output proof --json --remote {address}"
    ));
    assert!(output.status.success(), "{output:?}");
    let keys = [daemon.path("keys"), keys().into()]
        .into_iter()
        .find(|path| path.exists());
    let verify = format!(
        "verify request.json proof --insecure-params --params {}",
        keys.unwrap().display()
    );
    assert!(daemon.run(&verify).status.success());
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["key"].take()
}

/// Waits for the log's entry on how the derivation ended.
async fn outcome(daemon: &Daemon) -> Value {
    let is_outcome = |entry: &Value| {
        let message = entry["message"].as_str().unwrap();
        message == "proving with the derived key" || message.starts_with("cannot derive")
    };
    until(async || daemon.log().into_iter().find(is_outcome)).await
}

#[tokio::test]
async fn the_daemon_derives_a_damaged_key_anew_and_switches_without_a_restart() {
    let settings = [
        DERIVE,
        "srs.param_cache = 'keys'",
        "srs.preload = ['wpost-2k']",
    ];
    let mut daemon = Daemon::stopped(&settings, "");
    let generate =
        "params generate wpost-2k --insecure-params --params keys --derived keys/cuzk-derived";
    assert!(daemon.run(generate).status.success());
    let file = fs::read_dir(daemon.path("keys/cuzk-derived"))
        .unwrap()
        .next();
    let file = file.unwrap().unwrap().path();
    let mut bytes = fs::read(&file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&file, bytes).unwrap();
    daemon.restart().await;

    let is_deriving =
        |one: &Derivation| one.state == DerivationState::Deriving && one.progress > 0.0;
    daemon
        .when(|now| now.derivations.iter().any(is_deriving))
        .await;
    let metric = r#"cuzk_key_derivation{circuit="wpost-2k",state="deriving"} 1"#;
    assert!(daemon.get("/metrics").contains(metric));
    assert_eq!(prove_remotely(&daemon, 1), "stock");

    let outcome = outcome(&daemon).await;
    assert_eq!(outcome["level"], "INFO", "{outcome}");
    assert_eq!(prove_remotely(&daemon, 2), "derived");
    let now = daemon.when(|now| now.keys.len() == 1).await;
    assert_eq!((&*now.keys[0].form, now.keys[0].kept), ("derived", true));
    let metric = r#"cuzk_key_info{circuit="wpost-2k",device="0",key="derived"} 1"#;
    assert!(daemon.get("/metrics").contains(metric));
    let status = daemon.run(&format!("status --remote {}", daemon.address));
    assert!(String::from_utf8(status.stdout)
        .unwrap()
        .contains(", derived key"));
    let check = daemon.run("params check wpost-2k --config cuzk.toml");
    let listing = String::from_utf8_lossy(&check.stdout);
    assert!(
        check.status.success() && listing.contains("derived from the stock key"),
        "{check:?}"
    );
    let local =
        daemon.run("prove request.json --output proof --json --insecure-params --params keys");
    assert_eq!(
        serde_json::from_slice::<Value>(&local.stdout).unwrap()["key"],
        "derived"
    );
}

#[tokio::test]
async fn a_failed_derivation_is_logged_and_the_stock_key_serves() {
    sample("wpost-2k", 1);
    // No directory can be made under a file.
    let daemon = Daemon::start(&[DERIVE, "srs.derived_cache = 'cuzk.toml/derived'"]).await;
    let outcome = outcome(&daemon).await;
    let error = outcome["error"].as_str().unwrap();
    assert!(
        outcome["level"] == "WARN" && error.contains("cuzk.toml/derived"),
        "{outcome}"
    );
    assert_eq!(prove_remotely(&daemon, 1), "stock");
    let status = daemon
        .run(&format!("status --remote {}", daemon.address))
        .stdout;
    assert!(String::from_utf8(status)
        .unwrap()
        .contains("wpost-2k: cannot derive its key"));
    assert!(daemon.get("/ready").contains(" 200 "));
}

#[test]
fn the_doctor_finds_that_a_key_which_is_to_be_derived_cannot_be() {
    sample("wpost-2k", 1);
    for (setting, cause) in [
        ("srs.derived_cache = 'cuzk.toml/derived'", "cannot write to"),
        ("memory.total_budget = '48MiB'", "raise memory.total_budget"),
    ] {
        let daemon = Daemon::stopped(&[DERIVE, setting], "");
        let output = daemon.run("doctor --config cuzk.toml --device cpu wpost-2k");
        let report = String::from_utf8(output.stdout).unwrap();
        let mut lines = report
            .lines()
            .skip_while(|line| !line.starts_with("PROBLEM wpost-2k derived key"));
        assert!(
            lines.nth(1).is_some_and(|fix| fix.contains(cause)),
            "{report}"
        );
    }
}
