//! `srs.derive`: the daemon derives a key while it serves, and switches to it.

use std::fs;

use serde_json::Value;

use crate::harness::{cuzk, sample, until, verifies, Daemon};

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
    assert!(verifies(&request, &fs::read(daemon.path("proof")).unwrap()));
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
async fn the_daemon_derives_a_key_and_switches_without_a_restart() {
    sample("wpost-2k", 1);
    let settings = [
        DERIVE,
        "srs.derived_cache = 'derived'",
        "srs.preload = ['wpost-2k']",
    ];
    let daemon = Daemon::start(&settings).await;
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
    assert!(daemon.get("/ready").contains(" 200 "));
}

#[test]
fn deriving_needs_a_directory() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, DERIVE).unwrap();
    let output = cuzk()
        .args(["doctor", "--config"])
        .arg(file.path())
        .output()
        .unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(
        message.contains("srs.derive needs srs.derived_cache"),
        "{message}"
    );
}
