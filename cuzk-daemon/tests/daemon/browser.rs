//! Headless Chromium, driven through ChromeDriver.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{geteuid, kill_process_group, Pid, Signal};
use serde_json::{json, Value};

use crate::harness::{until, Process};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";

pub struct Browser {
    driver: Process,
    /// The URL of ChromeDriver's session.
    session: String,
    _profile: tempfile::TempDir,
}

impl Browser {
    /// Opens a page on a screen that is `width` pixels wide.
    pub async fn open(url: &str, width: u32) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", profile.path())
            .process_group(0);
        let mut driver = Process(
            command
                .stdout(Stdio::piped())
                .spawn()
                .expect("ChromeDriver is installed"),
        );
        let port = BufReader::new(driver.0.stdout.as_mut().unwrap())
            .lines()
            .find_map(|line| {
                let line = line.unwrap();
                Some(
                    line.split_once("successfully on port ")?
                        .1
                        .trim_end_matches('.')
                        .to_owned(),
                )
            });
        let mut browser = Self {
            driver,
            session: format!("http://127.0.0.1:{}/session", port.unwrap()),
            _profile: profile,
        };

        // Chromium does not start as root with its sandbox.
        let flags = FLAGS
            .split_whitespace()
            .chain(geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({
            "args": flags.collect::<Vec<_>>(),
            "mobileEmulation": { "deviceMetrics": { "width": width, "height": 844, "mobile": false } },
        });
        let wanted =
            json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": options } } });
        let session = browser.post("", wanted).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({ "url": url })).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let reply = client
            .post(format!("{}{path}", self.session))
            .body(body.to_string())
            .send()
            .await;
        let reply = reply.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        assert!(status.is_success(), "{body}: {text}");
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    /// The value of a JavaScript expression on the page.
    pub async fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return ({expression});");
        self.post("/execute/sync", json!({ "script": script, "args": [] }))
            .await
    }

    /// Waits until the text that can be seen in an element has these words, and returns it.
    pub async fn shows(&self, selector: &str, words: &str) -> String {
        let expression = format!(
            "(e => e?.checkVisibility() ? e.innerText : '')(document.querySelector({selector:?}))"
        );
        let text = async || Some(self.evaluate(&expression).await.as_str()?.to_owned());
        until(async || text().await.filter(|text| text.contains(words))).await
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.driver.0), Signal::KILL);
    }
}
