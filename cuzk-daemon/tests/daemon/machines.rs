//! Several addresses, several daemons in one view, and the history of one that is down.

use cuzk_core::filecoin::{Kind, Request};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{sample, Daemon, TCP};

/// Has a request fail at once, since it has no vanilla proof.
async fn fail(daemon: &Daemon, kind: Kind, miner: u64, name: &str) {
    let mut request = Request::new(kind, if kind == Kind::WindowPoSt { 10 } else { 0 });
    (request.miner_id, request.request_id) = (miner, name.into());
    assert!(daemon.client().await.prove(request).await.is_err());
}

/// The exit status and the report.
fn report(daemon: &Daemon, line: &str) -> (Option<i32>, Value) {
    let output = daemon.run(&format!("{line} --json"));
    (
        output.status.code(),
        serde_json::from_slice(&output.stdout).unwrap(),
    )
}

fn column(report: &Value, field: &str) -> String {
    let jobs = report["jobs"].as_array().unwrap().iter();
    Vec::from_iter(jobs.map(|job| job[field].as_str().unwrap())).join(" ")
}

#[tokio::test]
async fn a_daemon_listens_on_a_socket_and_a_port_at_once() {
    let request = sample("wpost-2k", 1);
    let mut daemon = Daemon::stopped(&[], "");
    let socket = daemon.address.clone();
    daemon.configure(&[&format!("daemon.listen = ['127.0.0.1:0', '{socket}']")]);
    daemon.restart().await;
    assert!(daemon.address.starts_with("127.0.0.1:") && daemon.proves(&request).await);
    daemon.address = socket;
    assert_eq!(daemon.ask("status")["queues"][2]["completed"], 1);
}

#[tokio::test]
async fn status_and_jobs_show_several_daemons_and_name_one_that_is_down() {
    let (one, mut other) = (Daemon::start(&[]).await, Daemon::start(&[TCP]).await);
    fail(&one, Kind::WindowPoSt, 1, "first").await;
    fail(&other, Kind::PoRep, 2, "second").await;
    fail(&one, Kind::PoRep, 1, "third").await;
    let both = format!("--remote {} --remote {}", one.address, other.address);
    let jobs = |filter: &str| report(&one, format!("jobs {both} {filter}").trim_end());

    let (status, all) = jobs("");
    assert_eq!(
        (status, &*column(&all, "request_id")),
        (Some(0), "first second third")
    );
    assert_eq!(all["jobs"][1]["daemon"], other.address);
    let second = all["jobs"][1]["received"].as_str().unwrap();
    for (filter, names) in [
        ("--kind post", "first"),
        ("--kind porep --miner f01", "third"),
        ("--since 1h --miner 2", "second"),
        ("--until 1h", ""),
        (&format!("--since {second}"), "second third"),
        (&format!("--until {second}"), "first"),
    ] {
        assert_eq!(column(&jobs(filter).1, "request_id"), names, "{filter}");
    }

    other.signal(Signal::KILL);
    other.exit().await;
    let (status, rest) = jobs("");
    assert_eq!(
        (status, &*column(&rest, "request_id")),
        (Some(1), "first third")
    );
    let (status, overview) = report(&one, &format!("status {both}"));
    assert_eq!(status, Some(1));
    assert_eq!(overview["daemons"][0]["status"]["phase"], "serving");
    let text = String::from_utf8(one.run(&format!("status {both}")).stdout).unwrap();
    for words in [
        "unreachable",
        &format!("{}: window-post failed: 1 in the last week", one.address),
        &format!("{}: cannot reach a daemon", other.address),
    ] {
        assert!(text.contains(words), "{text}");
    }
}

#[tokio::test]
async fn last_nights_post_is_found_after_a_flood_with_the_daemon_down_and_at_a_new_address() {
    let mut daemon = Daemon::start(&[]).await;
    fail(&daemon, Kind::WindowPoSt, 1, "last-night").await;
    for _ in 0..35 {
        fail(&daemon, Kind::PoRep, 1, "flood").await;
    }
    let assert_found = |daemon: &Daemon| {
        let (status, report) = report(daemon, "jobs --config cuzk.toml");
        assert_eq!(
            column(&report, "request_id"),
            "last-night".to_owned() + &" flood".repeat(30)
        );
        assert_eq!((status, &report["left_out"]), (Some(0), &5.into()));
    };
    assert_found(&daemon);
    daemon.signal(Signal::TERM);
    daemon.exit().await;
    assert_found(&daemon);
    daemon.configure(&[&format!(
        "daemon.listen = 'unix://{}'",
        daemon.path("new.sock").display()
    )]);
    daemon.restart().await;
    assert_found(&daemon);
}
