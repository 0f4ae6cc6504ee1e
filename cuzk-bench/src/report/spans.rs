//! Pairs the starts and ends of a `TIMELINE` log. Other lines, and stages that never end, are skipped.

use std::collections::HashMap;

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub job: String,
    pub kind: String,
    /// As in the log: `GPU`, `SYNTH` and so on.
    pub stage: String,
    pub partition: Option<usize>,
    pub device: usize,
    pub worker: Option<usize>,
    pub start: f64,
    pub end: f64,
    pub kernel_seconds: Option<f64>,
}

impl Span {
    pub fn seconds(&self) -> f64 {
        self.end - self.start
    }

    pub fn lane(&self) -> Option<String> {
        Some(format!("device {} worker {}", self.device, self.worker?))
    }

    pub fn stage_name(&self) -> &'static str {
        match &*self.stage {
            "JOB" => "job",
            "CHECK" => "check",
            "COMPILE" | "LOAD" => "key",
            "SYNTH" => "witness",
            "GPU" => "device",
            "FINISH" => "finish",
            _ => "other",
        }
    }
}

/// Returns a log's spans in the order of their starts.
pub fn parse(log: &str) -> Vec<Span> {
    let mut open = HashMap::new();
    let mut kinds = HashMap::new();
    let mut spans = Vec::new();
    // journald puts its own text before each line.
    for line in log.lines().filter_map(|line| line.split_once("TIMELINE,")) {
        let fields: Vec<&str> = line.1.trim_end().split(',').collect();
        let [time, event, job, details @ ..] = &fields[..] else {
            continue;
        };
        let (Ok(time), Some((stage, edge))) = (time.parse::<u64>(), event.rsplit_once('_')) else {
            continue;
        };
        let detail = |name| {
            details
                .iter()
                .find_map(|detail| detail.strip_prefix(name)?.strip_prefix('='))
        };
        let number = |name| detail(name).and_then(|text| text.parse::<usize>().ok());
        let time = time as f64 / 1e3;
        let partition = number("partition");
        let device = number("device").unwrap_or(0);
        let key = (*job, stage, partition, device, number("worker"));
        if let Some(kind) = detail("kind").filter(|kind| kind.chars().all(|c| c.is_ascii_graphic()))
        {
            kinds.insert(*job, kind);
        }
        if edge == "START" {
            open.insert(key, time);
        } else if let Some(start) = (edge == "END").then(|| open.remove(&key)).flatten() {
            let kernels = detail("kernel_ms").and_then(|text| text.parse::<f64>().ok());
            spans.push(Span {
                job: job.to_string(),
                kind: kinds
                    .get(job)
                    .filter(|&&kind| kind != "none")
                    .unwrap_or(&"job")
                    .to_string(),
                stage: stage.into(),
                partition,
                device,
                worker: key.4,
                start,
                end: time.max(start),
                kernel_seconds: kernels.map(|milliseconds| milliseconds / 1e3),
            });
        }
    }
    spans.sort_by(|a, b| a.start.total_cmp(&b.start));
    spans
}
