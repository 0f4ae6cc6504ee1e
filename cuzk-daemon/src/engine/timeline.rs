//! The `TIMELINE` log: `TIMELINE,<ms since start>,<event>,<job id>,<detail>`.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use cuzk_core::filecoin::Kind;
use cuzk_core::{Event, Stage};

use cuzk_client::wire::{index, KINDS};

/// Each stage's name in metrics, and in the log before `_START` or `_END`.
pub fn stage_names(stage: Stage) -> (&'static str, &'static str) {
    match stage {
        Stage::Job => ("job", "JOB"),
        Stage::Check => ("check", "CHECK"),
        Stage::Compile => ("compile", "COMPILE"),
        Stage::LoadKey => ("load_key", "LOAD"),
        Stage::Witness => ("witness", "SYNTH"),
        Stage::Device => ("device", "GPU"),
        Stage::Finish => ("finish", "FINISH"),
        Stage::SelfTest => ("self_test", "TEST"),
        _ => ("other", "OTHER"),
    }
}

/// What a job is called.
#[derive(Clone, Debug)]
pub struct Label {
    /// The job's id, which has only letters, digits and dashes.
    pub id: String,
    /// The client's name for the request, which may be any text.
    pub request_id: String,
    /// The kind of proof.
    pub kind: Kind,
}

type SpanKey = (u64, Stage, Option<usize>, Option<usize>);

/// Turns an engine's events into lines.
#[derive(Debug)]
pub struct Log {
    start: Instant,
    open: HashMap<SpanKey, Instant>,
}

impl Log {
    /// Times count from `start`.
    pub fn new(start: Instant) -> Self {
        let open = HashMap::new();
        Self { start, open }
    }

    /// An event's lines and, if it ends a stage, that stage's length.
    pub fn lines(&mut self, event: &Event, label: Option<&Label>) -> (String, Option<Duration>) {
        let key = (event.job, event.stage, event.partition, event.device);
        let length = match event.is_end {
            true => self.open.remove(&key).map(|start| event.at - start),
            false => self.open.insert(key, event.at).and(None),
        };
        let kind = label.map(|label| label.kind);
        let kind_name = kind.map_or("none", |kind| KINDS[index(kind)].1);
        // Curio's cuzk proves PoSt as a whole, and names no partition for it.
        let is_whole = matches!(kind, Some(Kind::WindowPoSt | Kind::WinningPoSt));
        let partition = event
            .partition
            .filter(|_| !is_whole)
            .map(|p| format!("partition={p}"));
        let worker = event.worker.map(|worker| format!("worker={worker}"));
        let device = event.device.map(|device| format!("device={device}"));
        let milliseconds =
            |name, time: Option<Duration>| Some(format!("{name}={}", time?.as_millis()));

        let job = label.map_or_else(|| format!("engine-{}", event.job), |l| l.id.clone());
        let at = event.at - self.start;
        let mut lines = String::new();
        let mut line = |name: &str, details: &[&Option<String>]| {
            let details: Vec<&str> = details
                .iter()
                .filter_map(|detail| detail.as_deref())
                .collect();
            let _ = writeln!(
                lines,
                "TIMELINE,{},{name},{job},{}",
                at.as_millis(),
                details.join(",")
            );
        };
        let name = [
            stage_names(event.stage).1,
            if event.is_end { "END" } else { "START" },
        ]
        .join("_");
        match (event.stage, event.is_end) {
            (Stage::Job, false) => {
                let request =
                    label.map(|label| format!("request_id={}", escaped(&label.request_id)));
                line(&name, &[&Some(format!("kind={kind_name}")), &request]);
            }
            (Stage::Witness, false) => {
                let what = partition.or(Some(format!("kind={kind_name}")));
                line(&name, &[&what, &worker, &device]);
            }
            (Stage::Witness, true) => {
                line(
                    &name,
                    &[
                        &partition,
                        &milliseconds("synth_ms", length),
                        &worker,
                        &device,
                    ],
                );
                line("GPU_QUEUE", &[&partition.or(Some("monolithic".into()))]);
            }
            (Stage::Device, false) => {
                line("GPU_PICKUP", &[&worker, &partition, &device]);
                line(&name, &[&worker, &partition, &device]);
            }
            (Stage::Device, true) => {
                let kernels = event
                    .kernel_time
                    .map(|time| format!("kernel_ms={:.3}", 1e3 * time.as_secs_f64()));
                line(
                    &name,
                    &[
                        &worker,
                        &partition,
                        &milliseconds("gpu_ms", length),
                        &kernels,
                        &device,
                    ],
                );
            }
            _ => line(&name, &[&worker, &partition, &device]),
        }
        (lines, length)
    }
}

/// Percent-encodes every character that could end a field or a line, or control a terminal.
fn escaped(text: &str) -> String {
    let byte = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(byte).collect()
}
