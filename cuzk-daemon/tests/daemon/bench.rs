//! `cuzk bench` through a daemon.

use serde_json::Value;

use crate::harness::{sample, with_derived_keys, Daemon};

#[tokio::test]
async fn it_finds_the_daemon_and_reports_a_rate_that_names_neither_host_nor_miner() {
    sample("snap-2k", 1);
    let daemon = Daemon::start(&[&with_derived_keys()]).await;
    let output = daemon.run("bench snap-2k --proofs 2 --json --config cuzk.toml");
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stdout).unwrap();
    let report: Value = serde_json::from_str(&text).unwrap();
    let figures = &report["circuits"][0];
    assert_eq!(report["through_daemon"], true);
    assert_eq!(figures["verified_by"], "the stock verifier");
    assert_eq!(figures["slowed_by"], serde_json::json!([]));
    let [seconds, sectors] =
        ["seconds_per_proof", "sectors_per_day"].map(|name| figures[name].as_f64().unwrap());
    assert!((seconds * sectors - 86_400.0).abs() < 1e-6, "{figures}");

    // The two timed requests ran at once, and were not joined into one job.
    let now = daemon.when(|_| true).await;
    assert_eq!(
        (now.queues[1].completed, &figures["at_once"]),
        (3, &2.into())
    );
    assert_eq!(
        (&*now.speeds[0].circuit, now.speeds[0].proofs),
        ("snap-2k", 3)
    );
    let directory = daemon.directory.path().to_string_lossy();
    for private in [
        &format!("{:?}", now.host),
        &*directory,
        "host\"",
        "miner",
        "unix:",
    ] {
        assert!(!text.contains(private), "{private}: {text}");
    }
}
