//! A running daemon's routes, metrics, status documents and log.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use serde_json::Value;

use super::facts::Facts;
use super::reports::report;
use crate::sandbox::{Sandbox, KEYS};
use crate::tools::run;

const SETTINGS: &str = "daemon.listen = '127.0.0.1:0'
daemon.status_listen = '127.0.0.1:0'
synthesis.threads = 1";
const ROUTES: [&str; 6] = [
    "/",
    "/page.js",
    "/ready",
    "/metrics",
    "/snapshot",
    "/status",
];

pub fn observe(sandbox: &Sandbox, facts: &mut Facts) -> Result<()> {
    let mut daemon = Daemon::start(sandbox)?;
    let grpc = daemon.address("gRPC")?;
    let http = daemon.address("HTTP")?;
    until("the end of the warm-up", || {
        let (_, body) = get(&http, "/ready")?;
        Ok(body.contains("serving").then_some(()))
    })?;

    // Some fields appear only while a partition is on the device, so jobs follow one another until
    // every document has been caught at such a moment.
    let prove = format!("prove request.json --output proof --remote {grpc}");
    let status = format!("status --remote {grpc}");
    let mut caught_busy = false;
    until("a job on the device", || {
        let proved = std::thread::scope(|scope| {
            let client = scope.spawn(|| report(sandbox, &prove));
            while !client.is_finished() {
                let was_busy = is_busy(&http)?;
                observe_routes(&http, facts)?;
                facts.add_json("cuzk status", &report(sandbox, &status)?);
                caught_busy |= was_busy && is_busy(&http)?;
            }
            client.join().expect("the client's thread does not panic")
        })?;
        ensure!(proved["error"].is_null(), "`cuzk {prove}` fails: {proved}");
        facts.add_json("cuzk prove --remote", &proved);
        Ok(caught_busy.then_some(()))
    })?;
    facts.add_json("cuzk status", &report(sandbox, &status)?);
    observe_routes(&http, facts)?;
    // This field has a value only in the last moments of a partition, which a poll may miss.
    facts.forget(".gpu_ms integer");

    daemon.stop()?;
    for entry in daemon.log()? {
        facts.add_json("cuzk serve", &entry);
    }
    for line in fs::read_to_string(sandbox.path("timeline"))?.lines() {
        if let ["TIMELINE", _time, event, ..] = line.split(',').collect::<Vec<_>>()[..] {
            facts.add(format!("timeline {event}"));
        }
    }
    Ok(())
}

fn is_busy(http: &str) -> Result<bool> {
    Ok(get(http, "/status")?.1.contains("\"proving\""))
}

fn observe_routes(http: &str, facts: &mut Facts) -> Result<()> {
    for route in ROUTES {
        let (head, body) = get(http, route)?;
        if head.split(' ').nth(1) != Some("200") {
            continue;
        }
        let content_type = head
            .lines()
            .find_map(|line| line.strip_prefix("content-type: ")?.split(';').next())
            .unwrap_or_default();
        facts.add(format!("route {route} {content_type}"));
        if content_type == "application/json" {
            facts.add_json(route, &serde_json::from_str(&body)?);
        } else if route == "/metrics" {
            observe_metrics(&body, facts);
        }
    }
    Ok(())
}

/// Adds each family's type, and each label that it has with each value but a bucket's bound.
fn observe_metrics(text: &str, facts: &mut Facts) {
    let mut family = "";
    for line in text.lines() {
        if let Some(declaration) = line.strip_prefix("# TYPE ") {
            facts.add(format!("metric {declaration}"));
            family = declaration.split(' ').next().unwrap_or_default();
        } else if !line.starts_with('#') {
            let labels = line.split(['{', '}']).nth(1).unwrap_or_default();
            for label in labels.split_terminator(',') {
                if !label.starts_with("le=") {
                    facts.add(format!("metric {family} {label}"));
                }
            }
        }
    }
}

/// The head and the body of the reply.
fn get(address: &str, route: &str) -> Result<(String, String)> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {route} HTTP/1.0\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("this is not HTTP")?;
    Ok((head.into(), body.into()))
}

/// Repeats `attempt` until it has a value. The limit only turns a hang into a failure.
fn until<T>(awaited: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(120) {
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    bail!("the daemon never showed {awaited}")
}

/// `cuzk serve`, which is killed when this is dropped.
struct Daemon<'a> {
    sandbox: &'a Sandbox,
    process: Child,
}

impl<'a> Daemon<'a> {
    fn start(sandbox: &'a Sandbox) -> Result<Self> {
        fs::write(sandbox.path("daemon.toml"), SETTINGS)?;
        let process = sandbox
            .command(&format!("cuzk serve --config daemon.toml {KEYS} --json"))
            .stdout(File::create(sandbox.path("log"))?)
            .stderr(File::create(sandbox.path("timeline"))?)
            .spawn()?;
        Ok(Self { sandbox, process })
    }

    /// The entries that have been written whole.
    fn log(&self) -> Result<Vec<Value>> {
        let text = fs::read_to_string(self.sandbox.path("log"))?;
        let entries = text
            .lines()
            .map_while(|line| serde_json::from_str(line).ok());
        Ok(entries.collect())
    }

    /// The address that the system gave to the listener for `protocol`.
    fn address(&mut self, protocol: &str) -> Result<String> {
        let prefix = format!("listening for {protocol} on ");
        until(&prefix, || {
            let has_ended = self.process.try_wait()?.is_some();
            ensure!(!has_ended, "the daemon has ended: {:?}", self.log()?);
            let address =
                |entry: &Value| Some(entry["message"].as_str()?.strip_prefix(&prefix)?.to_owned());
            Ok(self.log()?.iter().find_map(address))
        })
    }

    fn stop(&mut self) -> Result<()> {
        run(Command::new("sh").args(["-c", &format!("kill {}", self.process.id())]))?;
        until("its end", || Ok(self.process.try_wait()?.map(drop)))
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
