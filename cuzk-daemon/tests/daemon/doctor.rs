//! `cuzk doctor` and `cuzk params check`, with a daemon's configuration.

use std::os::unix::fs::symlink;

use serde_json::Value;

use crate::harness::{assert_fails, cuzk, keys, sample, Daemon};

#[test]
fn the_doctor_gives_a_fix_for_each_problem() {
    sample("wpost-2k", 1);
    let doctor = |arguments: &str| {
        let mut command = cuzk();
        command
            .args(["doctor", "--insecure-params", "--params"])
            .arg(keys());
        let output = command.args(arguments.split(' ')).output().unwrap();
        (
            output.status.success(),
            String::from_utf8(output.stdout).unwrap(),
        )
    };
    let (is_well, report) = doctor("wpost-2k --device cpu");
    assert!(
        is_well && report.contains("wpost-2k plan: 9.") && report.contains("MiB in host memory"),
        "{report}"
    );
    for (arguments, problem, fix) in [
        (
            "wpost-2k",
            "PROBLEM device: there is no usable GPU",
            "fix: ",
        ),
        (
            "wpost-8m --device cpu",
            "PROBLEM wpost-8m key",
            "fetch-params",
        ),
        (
            "wpost-2k --device cpu --host-memory 2MiB",
            "PROBLEM wpost-2k plan",
            "raise memory.total_budget",
        ),
    ] {
        let (is_well, report) = doctor(arguments);
        let mut from_there = report.lines().skip_while(|line| !line.starts_with(problem));
        assert!(
            !is_well && from_there.nth(1).is_some_and(|line| line.contains(fix)),
            "{report}"
        );
    }
}

/// The first finding on a subject. Its level says whether the doctor has failed.
fn finding(daemon: &Daemon, arguments: &str, subject: &str) -> Value {
    let output = daemon.run(&format!("doctor --config cuzk.toml --json{arguments}"));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut findings = report["findings"].as_array().unwrap().iter();
    let found = findings.find(|finding| finding["subject"] == subject);
    let found = found.unwrap_or_else(|| panic!("{report}")).clone();
    assert!(found["level"] != "problem" || !output.status.success());
    found
}

#[test]
fn a_preload_without_its_key_and_a_budget_beyond_the_machine_are_problems() {
    let settings = [
        "srs.param_cache = 'none'",
        "srs.preload = ['wpost-32g']",
        "memory.total_budget = '512TiB'",
    ];
    let daemon = Daemon::stopped(&settings, "");
    for (subject, fix) in [
        ("wpost-32g key", "cuzk params fetch wpost-32g"),
        ("host memory", "total_budget = \"auto\""),
    ] {
        let found = finding(&daemon, "", subject);
        assert!(
            found["level"] == "problem" && found["fix"].as_str().unwrap().contains(fix),
            "{found}"
        );
    }
    // Where no bar can be drawn, it still says what it is doing.
    let on_a_pipe = daemon.run("doctor --config cuzk.toml");
    assert_fails(on_a_pipe, 1, "checking wpost-32g, circuit 1 of 1");
}

#[test]
fn a_machine_that_only_seals_gets_notes_for_a_cold_post_and_a_missing_srs() {
    let daemon = Daemon::stopped(
        &["srs.param_cache = 'keys'", "srs.preload = ['porep-2k']"],
        "",
    );
    daemon.provide("wpost-2k", 100);
    let circuit = sample("porep-2k", 1).circuit().unwrap();
    for file in [circuit.proving_key(), circuit.verifying_key()] {
        symlink(
            keys().join(file.name()),
            daemon.path("keys").join(file.name()),
        )
        .unwrap();
    }
    let output = daemon.run("doctor --config cuzk.toml --device cpu");
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{report}");
    for words in [
        "note    preload: wpost-2k would be loaded only when",
        "note    porep-2k SRS: non-interactive PoRep would fail",
        "cuzk params fetch --aggregation-srs",
    ] {
        assert!(report.contains(words), "{report}");
    }
}

#[tokio::test]
async fn beside_a_daemon_the_doctor_opens_no_gpu_but_asks_the_driver() {
    sample("wpost-2k", 1);
    let daemon = Daemon::start(&[]).await;
    assert_eq!(finding(&daemon, " wpost-2k", "daemon")["level"], "ok");
    let report = String::from_utf8(daemon.run("doctor -c cuzk.toml wpost-2k").stdout).unwrap();
    assert!(
        report.contains("no GPU was opened") && !report.contains("no usable GPU"),
        "{report}"
    );
    // No test sees a GPU, so a daemon of this program that needs one would not start.
    let device = finding(&daemon, " wpost-2k", "device");
    assert!(
        device["level"] == "problem" && device["found"].to_string().contains("could not start"),
        "{device}"
    );
}

#[test]
fn params_check_takes_the_daemons_configuration() {
    sample("wpost-2k", 1);
    let daemon = Daemon::stopped(&["srs.preload = ['wpost-2k']"], "");
    assert!(daemon
        .run("params check wpost-2k --config cuzk.toml")
        .status
        .success());
    daemon.configure(&["srs.preload = ['wpost-2k']", "srs.param_cache = 'none'"]);
    assert_fails(
        daemon.run("params check --config cuzk.toml"),
        2,
        "cuzk params fetch wpost-2k",
    );
}
