//! The files in `deploy`, checked by the programs that read them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use cuzk_client::Client;
use serde_json::Value;

use crate::harness::{isolated, sample, until, verifies, Daemon, Process, PROGRAM};

const ALERTS: &str = include_str!("../../../deploy/alerts.yaml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana-dashboard.json");
const UNITS: [(&str, &str); 4] = [
    ("cuzk.socket", include_str!("../../../deploy/cuzk.socket")),
    ("cuzk.service", include_str!("../../../deploy/cuzk.service")),
    (
        "cuzk-lotus-worker.service",
        include_str!("../../../deploy/cuzk-lotus-worker.service"),
    ),
    (
        "cuzk-lotus-worker.socket",
        include_str!("../../../deploy/cuzk-lotus-worker.socket"),
    ),
];

/// Returns what the command has printed.
fn succeeds(command: &mut Command) -> String {
    let output = command.output().expect("the program is installed");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn every_metric_and_label_of_the_alerts_and_the_dashboard_is_served() {
    let request = sample("wpost-2k", 1);
    // The derivation fails at once, since no directory can be made under a file.
    let settings = [
        "srs.derive = ['wpost-2k']",
        "srs.derived_cache = 'cuzk.toml/derived'",
    ];
    let daemon = Daemon::start(&settings).await;
    assert!(daemon.proves(&request).await);
    daemon
        .when(|now| !now.key_files.is_empty() && !now.derivations.is_empty())
        .await;
    let metrics = daemon.get("/metrics");
    let words = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.map(String::from).collect()
    };
    let samples = metrics.lines().filter(|line| !line.starts_with('#'));
    let served = words(&samples.collect::<Vec<_>>().join("\n"));

    let is_of_the_daemon = |word: &String| {
        ["cuzk_", "process_", "proof_"]
            .iter()
            .any(|start| word.starts_with(start))
            || word.ends_with("_post")
    };
    let mut used = words(&[ALERTS, DASHBOARD].concat());
    used.retain(is_of_the_daemon);
    assert!(used.len() > 20, "{used:?}");
    assert_eq!(Vec::from_iter(used.difference(&served)), [""; 0]);
}

#[test]
fn kubernetes_sends_a_nodes_calls_to_its_daemon_while_that_drains_or_starts() {
    let mut documents = include_str!("../../../deploy/kubernetes.yaml").split("\n---\n");
    let local = documents.find(|text| text.contains("\n  internalTrafficPolicy: Local\n"));
    assert!((local.unwrap()).contains("\n  publishNotReadyAddresses: true\n"));
}

#[test]
fn the_image_has_the_certificates_that_fetching_keys_needs() {
    let mut lines = include_str!("../../../deploy/Containerfile").lines();
    assert!(lines.any(|line| line.contains("apt-get install") && line.contains(" ca-certificates")));
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_fire_when_they_should_and_the_dashboards_queries_parse() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/daemon/alerts.test.yaml");
    succeeds(Command::new("promtool").args(["test", "rules"]).arg(tests));

    let dashboard: Value = serde_json::from_str(&DASHBOARD.replace("$__range", "1d")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let rule = |(number, target): (_, &Value)| {
        format!("  - {{ record: r{number}, expr: {} }}\n", target["expr"])
    };
    let rules: String = targets.enumerate().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &file,
        format!("groups:\n- name: dashboard\n  rules:\n{rules}"),
    )
    .unwrap();
    succeeds(
        Command::new("promtool")
            .args(["check", "rules"])
            .arg(file.path()),
    );
}

#[test]
#[ignore = "needs systemd's programs"]
fn systemd_has_no_complaint_about_the_units_and_they_need_no_user() {
    let directory = tempfile::tempdir().unwrap();
    let mut verify = Command::new("systemd-analyze");
    verify.arg("verify");
    for (name, text) in UNITS {
        assert!(text
            .lines()
            .all(|line| !line.starts_with("User=") && !line.starts_with("Group=")));
        let path = directory.path().join(name);
        fs::write(&path, text.replace("/usr/local/bin/cuzk", PROGRAM)).unwrap();
        verify.arg(path);
    }
    let complaints = succeeds(&mut verify);
    assert!(!complaints.contains("cuzk"), "{complaints}");
}

#[tokio::test]
#[ignore = "needs systemd's programs"]
async fn the_first_call_to_systemds_socket_starts_the_daemon_and_is_answered() {
    let request = sample("wpost-2k", 1);
    let daemon = Daemon::stopped(&[], "");
    let socket = daemon.path("run/cuzk.sock");
    fs::create_dir(daemon.path("run")).unwrap();
    let activator = isolated("systemd-socket-activate")
        .arg("--listen")
        .arg(&socket)
        .args([PROGRAM, "serve", "--config", "cuzk.toml", "--device", "cpu"])
        .current_dir(&daemon.directory)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    let _activator = Process(activator.expect("systemd is installed"));
    let address = daemon.address.parse().unwrap();
    let client = until(async || Client::connect(&address).await.ok()).await;
    assert!(verifies(
        &request,
        &client.prove(request.clone()).await.unwrap().bytes
    ));
}
