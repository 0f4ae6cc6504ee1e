//! What an operator can learn the next morning, and the commands for a running daemon.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use cuzk_client::wire::{ProveRequest, SubmitProofRequest};
use cuzk_core::filecoin::Request;
use rustix::process::Signal;
use serde_json::{json, Value};

use crate::harness::{assert_fails, cuzk, sample, Daemon, Process, SLOW};

fn named(circuit: &str, seed: u64, name: &str) -> Request {
    let mut request = sample(circuit, seed);
    request.request_id = name.into();
    request
}

fn request_ids(report: &Value) -> Vec<&str> {
    let jobs = report["jobs"].as_array().unwrap().iter();
    jobs.map(|job| job["request_id"].as_str().unwrap())
        .collect()
}

#[tokio::test]
async fn every_outcome_is_remembered_and_logged_and_outlasts_a_crash() {
    let good = named("wpost-2k", 1, "good");
    let mut bad = named("wpost-2k", 1, "bad");
    bad.randomness[0] ^= 1;
    let [cancelled, refused, killed] = [(1, "cancelled"), (2, "refused"), (3, "killed")]
        .map(|(seed, name)| named("snap-2k", seed, name));
    let mut daemon = Daemon::start(&[SLOW, "limits.queued_jobs = 1"]).await;

    assert!(daemon.proves(&good).await);
    assert!(daemon.client().await.prove(bad).await.is_err());
    let id = daemon.submit(&cancelled).await;
    let message = SubmitProofRequest::from(refused.clone());
    assert!(daemon.engine().await.submit_proof(message).await.is_err());
    assert_eq!(
        daemon.ask("cancel cancelled"),
        json!({ "job": id, "was_running": true })
    );
    assert_eq!(
        daemon.ask(&format!("cancel {}", &id[..8]))["was_running"],
        false
    );
    assert_fails(
        daemon.run("cancel other --config cuzk.toml"),
        2,
        "no job has",
    );

    let before = daemon.ask("jobs");
    let expected = [
        ("completed", "wpost-2k", None),
        ("failed", "wpost-2k", Some("another epoch")),
        ("cancelled", "snap-2k", Some("CancelProof")),
        ("refused", "snap-2k", Some("jobs wait or run")),
    ];
    assert_eq!(
        request_ids(&before),
        ["good", "bad", "cancelled", "refused"]
    );
    for (record, (outcome, circuit, cause)) in
        before["jobs"].as_array().unwrap().iter().zip(expected)
    {
        let line = daemon.logged(outcome, 1).await;
        for fact in [
            "request_id",
            "circuit",
            "miner",
            "sector",
            "caller",
            "received",
            "total_ms",
            "outcome",
            "cause",
        ] {
            assert_eq!(record[fact], line[fact], "{fact} of {outcome}");
        }
        assert!(
            record["outcome"] == outcome && record["circuit"] == circuit && record["miner"] == 1000
        );
        assert!(
            cause.is_none_or(|cause| record["cause"].as_str().unwrap().contains(cause)),
            "{record}"
        );
        let caller = format!("pid {} ", std::process::id());
        assert!(record["caller"].as_str().unwrap().starts_with(&caller));
    }
    assert_eq!(before["jobs"][0]["devices"], json!([0]));
    assert_eq!(before["jobs"][3]["sector"], refused.sector_number);

    daemon.submit(&killed).await;
    let files = daemon.path("state").read_dir().unwrap();
    let file = files.map(|file| file.unwrap().path()).min().unwrap();
    crate::harness::until(async || std::fs::read_to_string(&file).unwrap().find("killed")).await;
    daemon.signal(Signal::KILL);
    daemon.exit().await;
    let while_down = daemon.run("jobs --failed --json --config cuzk.toml").stdout;
    let while_down: Value = serde_json::from_slice(&while_down).unwrap();
    daemon.restart().await;
    let after = daemon.ask("jobs --failed");
    assert_eq!(
        request_ids(&after),
        ["bad", "cancelled", "refused", "killed"]
    );
    assert_eq!(after["jobs"][0], before["jobs"][1]);
    assert_eq!(after["jobs"][3]["outcome"], "failed");
    assert_eq!(while_down["jobs"], after["jobs"]);
    let text = String::from_utf8(daemon.run("jobs --last 1 --config cuzk.toml").stdout).unwrap();
    assert!(
        text.contains("killed or crashed") && text.contains("the 4 before"),
        "{text}"
    );
    assert!(daemon.get("/history").contains("\"request_id\":\"good\""));
}

#[tokio::test]
async fn a_post_that_misses_its_deadline_is_counted_as_late() {
    let submit = Some(sample("winning-2k", 1).into());
    let daemon = Daemon::start(&[SLOW]).await;
    let mut call = tonic::Request::new(ProveRequest { submit });
    call.set_timeout(Duration::from_secs(1));
    assert!(daemon.engine().await.prove(call).await.is_err());
    let line = daemon.logged("cancelled", 1).await;
    assert!(
        line["late"] == true && line["cause"].as_str().unwrap().contains("deadline"),
        "{line}"
    );
    let metric = "cuzk_proofs_late_total{proof_kind=\"winning_post\"} 1";
    assert!(daemon.get("/metrics").contains(metric));
}

#[tokio::test]
async fn keys_are_preloaded_and_evicted_by_command() {
    sample("wpost-2k", 1);
    let daemon = Daemon::start(&[]).await;
    for already in [false, true] {
        assert_eq!(
            daemon.ask("preload wpost-2k")["circuits"][0]["already_loaded"],
            already
        );
    }
    assert_eq!(daemon.ask("status")["keys"][0]["kept"], true);
    for was_loaded in [true, false] {
        assert_eq!(
            daemon.ask("evict wpost-2k")["circuits"][0]["was_loaded"],
            was_loaded
        );
    }
    assert_fails(
        daemon.run("preload wpost-64g -c cuzk.toml"),
        1,
        "the file is missing",
    );
}

#[tokio::test]
async fn a_watch_outlives_the_daemon_and_ends_with_its_reader() {
    let mut daemon = Daemon::start(&[]).await;
    let mut command = cuzk();
    command.args(["status", "--watch", "--json", "--remote", &daemon.address]);
    let mut watch = Process(command.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut reports = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(reports.next().unwrap()["phase"], "serving");
    daemon.signal(Signal::KILL);
    daemon.exit().await;
    assert!(reports.any(|report| report["error"].is_string()));
    daemon.restart().await;
    assert!(reports.any(|report| report["phase"] == "serving"));
    drop(reports);
    assert!(watch.0.wait().unwrap().success());
}

#[tokio::test]
async fn a_history_that_cannot_be_saved_is_shown() {
    let daemon = Daemon::start(&["daemon.state_directory = 'cuzk.toml/state'"]).await;
    daemon.when(|now| now.history_problem.is_some()).await;
    let status = String::from_utf8(daemon.run("status --config cuzk.toml").stdout).unwrap();
    assert!(status.contains("the history cannot be saved"), "{status}");
}
