//! The live page, in Chromium.

use std::fs::{read_to_string, DirEntry};
use std::time::Duration;

use cuzk_client::wire::{ProveRequest, SubmitProofRequest};
use rustix::process::Signal;

use crate::browser::Browser;
use crate::harness::{sample, until, Daemon, SLOW};

/// The cells that reach beyond the screen's sides.
const CELLS_OFF_SCREEN: &str = "[...document.querySelectorAll('td')].filter(td => {
    const box = td.getBoundingClientRect();
    return box.left < 0 || box.right > 390;
}).map(td => td.innerText)";

/// Has the page see the daemon's snapshots with a change, for states that a CPU cannot bring about.
async fn alter_snapshots(browser: &Browser, change: &str) {
    let script = format!(
        "(real => {{ window.fetch = async (...call) => {{
            const now = await (await real(...call)).json();
            {change};
            return Response.json(now);
        }} }})(window.fetch)"
    );
    browser.evaluate(&script).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn on_a_phone_it_tells_what_runs_what_went_wrong_and_how_old_that_is() {
    let mut bad = sample("wpost-2k", 1);
    bad.randomness[0] ^= 1;
    bad.request_id = format!("<img src=x>{}", "w".repeat(150));
    let [mut running, mut refused] = [1, 2].map(|seed| sample("snap-2k", seed));
    (running.request_id, refused.request_id) = ("snap-1000-1".into(), "snap-1000-2".into());
    let daemon = Daemon::start(&[SLOW, "limits.queued_jobs = 1"]).await;
    let browser = Browser::open(&format!("http://{}/", daemon.http), 390).await;
    browser.shows("#phase", "serving").await;

    assert!(daemon.client().await.prove(bad.clone()).await.is_err());
    let id = daemon.submit(&running).await;
    let message = SubmitProofRequest::from(refused);
    assert!(daemon.engine().await.submit_proof(message).await.is_err());
    let history = browser.shows("#history", "snap-1000-2").await;
    for words in [
        "refused",
        "jobs wait or run",
        "failed",
        "another epoch",
        &bad.request_id,
    ] {
        assert!(history.contains(words), "{words}: {history}");
    }
    assert_eq!(browser.evaluate("document.images.length").await, 0);
    let received = browser
        .evaluate("Date.parse(document.querySelector('[data-label=Received]').innerText) > 0");
    assert_eq!(received.await, true);

    // The job's id stays selected while its row changes and other rows come.
    browser.shows("#jobs", "snap-1000-1").await;
    browser
        .evaluate("getSelection().selectAllChildren(document.querySelector('#jobs td'))")
        .await;
    browser.shows("#jobs [data-label=State]", "proving").await;
    bad.request_id = "one more".into();
    assert!(daemon.client().await.prove(bad).await.is_err());
    browser.shows("#history", "one more").await;
    assert_eq!(browser.evaluate("getSelection().toString()").await, id[..8]);
    assert_eq!(
        browser.evaluate(CELLS_OFF_SCREEN).await,
        serde_json::json!([])
    );
    assert_eq!(
        browser
            .evaluate("document.documentElement.scrollWidth <= 390")
            .await,
        true
    );

    daemon.signal(Signal::STOP);
    assert!(browser
        .shows("#stale", "does not answer")
        .await
        .ends_with(" s ago."));
    browser.shows("#phase.bad", "unreachable").await;
    let dims =
        |selector| format!("getComputedStyle(document.querySelector('{selector}')).opacity < 1");
    let is_dimmed = &dims("#jobs tr");
    assert_eq!(browser.evaluate(is_dimmed).await, true);
    for failure in ["main", "#history tr.bad", "#trouble tr.bad"] {
        assert_eq!(browser.evaluate(&dims(failure)).await, false);
    }
    daemon.signal(Signal::CONT);
    until(async || (browser.evaluate(is_dimmed).await == false).then_some(())).await;

    let overlapping = "now.uptime = 100; now.key_files = []; now.spans = [[50, 70], [55, 67], [70, 74]].map(
        ([start, end], worker) => ({ job: 'j', kind: 'k', stage: 'device', device: 0, worker, start, end }))";
    alter_snapshots(&browser, overlapping).await;
    browser.shows("#summary", "up 100 s").await;
    assert_eq!(browser.shows("[data-label='Recent use']", "%").await, "48%");
    browser.shows("#phase.good", "serving").await;
    alter_snapshots(&browser, "now.history_problem = 'the disk is full'").await;
    browser.shows("#phase:not(.good)", "serving").await;
    alter_snapshots(&browser, "now.devices[0].fault = 'a wrong answer'").await;
    browser.shows("#phase.bad", "faulty").await;
    browser
        .shows("#problems", "Device 0 is out of service: a wrong answer")
        .await;
    alter_snapshots(&browser, "now.post_problems = ['wpost-2k would fail: why']").await;
    browser.shows("#phase.bad", "a PoSt would fail").await;
    browser.shows("#problems", "wpost-2k would fail: why").await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn after_a_crash_it_tells_the_speed_and_keeps_a_late_post_in_sight() {
    let (good, slow) = (sample("wpost-2k", 1), sample("snap-2k", 1));
    let submit = Some(sample("winning-2k", 1).into());
    let mut daemon = Daemon::start(&[SLOW]).await;
    assert!(daemon.proves(&good).await);
    let mut late = tonic::Request::new(ProveRequest { submit });
    late.set_timeout(Duration::from_secs(1));
    assert!(daemon.engine().await.prove(late).await.is_err());
    daemon.logged("cancelled", 1).await;
    let mut bad = good.clone();
    bad.vanilla_proofs.clear();
    for _ in 0..12 {
        assert!(daemon.client().await.prove(bad.clone()).await.is_err());
    }
    let id = daemon.submit(&slow).await;
    let is_saved =
        |file: DirEntry| read_to_string(file.path()).is_ok_and(|text| text.contains(&id));
    until(async || {
        daemon
            .path("state")
            .read_dir()
            .unwrap()
            .flatten()
            .any(is_saved)
            .then_some(())
    })
    .await;
    daemon.signal(Signal::KILL);
    daemon.exit().await;
    daemon.restart().await;
    assert!(daemon.proves(&good).await);

    let browser = Browser::open(&format!("http://{}/", daemon.http), 1200).await;
    browser
        .shows("#trouble", "winning-post\tcancelled, late\t1")
        .await;
    browser.shows("#trouble", "window-post\tfailed\t12").await;
    browser.shows("#left-out", "3 more are left out").await;
    let speeds = browser.shows("#speeds", "wpost-2k").await;
    assert!(speeds.trim_end().ends_with("\t2"), "{speeds}");
    let history = browser
        .shows("#history", "\tTook\tWaiting\tProving\t")
        .await;
    let lost = history.lines().find(|row| row.contains(&id[..8]));
    assert!(lost.unwrap().contains("\tunknown\t"), "{history}");
    browser.shows("#waterfall .axis", "0.0 s").await;

    let zone = "new Date().toLocaleTimeString('en-US', { timeZoneName: 'short' }).split(' ').pop()";
    let zone = browser.evaluate(zone).await;
    for time in ["#since", "[data-label=Received]"] {
        browser.shows(time, zone.as_str().unwrap()).await;
    }
    let now = daemon.when(|_| true).await;
    assert_eq!(
        browser.evaluate("document.title").await,
        format!("{}: serving", now.host)
    );
    browser
        .shows(
            "#summary",
            &format!("version {}, commit ", now.build.version),
        )
        .await;
}
