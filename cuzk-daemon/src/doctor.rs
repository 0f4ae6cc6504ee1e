//! `cuzk doctor`: what a daemon with these settings would find, and the fix for each problem.

use bytesize::ByteSize;
use cuzk_core::filecoin::CircuitId;
use cuzk_core::{Config, DeviceError, Engine, Error, KeyProblem, Placement};
use serde::Serialize;

use crate::failure::Failure;
use crate::report::Report;
use crate::settings::Settings;
use crate::{params, progress, serve, status};

/// The host budget that the largest witnesses need.
const RECOMMENDED_HOST_BUDGET: ByteSize = ByteSize::gib(16);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Note,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    level: Level,
    subject: String,
    found: String,
    fix: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, level: Level, subject: impl ToString, found: impl ToString, fix: &str) {
        let subject = subject.to_string();
        let found = found.to_string();
        let fix = (level != Level::Ok).then(|| fix.replace('\n', " "));
        self.0.push(Finding {
            level,
            subject,
            found,
            fix,
        });
    }

    fn ok(&mut self, subject: impl ToString, found: impl ToString) {
        self.add(Level::Ok, subject, found, "");
    }

    /// Checks the devices and the host memory, and returns whether there is a device to plan for.
    fn check_machine(&mut self, settings: &Settings, config: &Config) -> bool {
        let opened = serve::open_engine(settings, config.clone());
        if let Err(failure) = &opened {
            self.add(
                Level::Problem,
                "device",
                failure,
                device_fix(&failure.to_string()),
            );
        }
        let on_cpu = || Engine::new(Config::default().device(cuzk_core::DeviceChoice::Cpu)).ok();
        let Some(status) = opened
            .as_ref()
            .ok()
            .cloned()
            .or_else(on_cpu)
            .map(|engine| engine.status())
        else {
            return false;
        };
        for device in status.devices.iter().filter(|_| opened.is_ok()) {
            self.ok("device", &device.description);
            if let Some(memory) = device.memory {
                let level = if memory.budget < memory.total / 10 * 9 {
                    Level::Note
                } else {
                    Level::Ok
                };
                let found = format!(
                    "{} of {} may be used",
                    ByteSize(memory.budget),
                    ByteSize(memory.total)
                );
                self.add(level, "device memory", found, "stop what else uses the GPU, a running daemon too, or raise memory.device_budget");
            }
        }
        let budget = ByteSize(status.host_memory_budget);
        self.add(
            if budget < RECOMMENDED_HOST_BUDGET { Level::Note } else { Level::Ok },
            "host memory",
            format!("a budget of {budget}, within what is available and any cgroup limit unless it was set"),
            "a 32 GiB WindowPoSt needs 16 GiB: raise the cgroup's limit or memory.total_budget",
        );
        opened.is_ok()
    }

    fn check_key(&mut self, config: &Config, circuit: CircuitId) {
        let subject = format!("{circuit} key");
        let Err(error) = config.check_params(circuit) else {
            return self.ok(subject, "present, whole and admitted");
        };
        let fix = match &error {
            Error::Key {
                problem: KeyProblem::Unreadable(_),
                ..
            } => "let the daemon's user read the file",
            _ => params::HOW_TO_GET,
        };
        self.add(Level::Problem, subject, error, fix);
    }

    fn check_plan(&mut self, config: &Config, circuit: CircuitId) {
        let subject = format!("{circuit} plan");
        match config.plan(circuit) {
            Ok(plans) => plans.into_iter().for_each(
                |Placement {
                     device, host, file, ..
                 }| {
                    let level = if file > 0 { Level::Note } else { Level::Ok };
                    let fix = format!(
                        "proofs are faster with {} more of host budget for keys",
                        ByteSize(file)
                    );
                    self.add(
                        level,
                        &subject,
                        status::describe_placement([device, host, file]),
                        &fix,
                    );
                },
            ),
            Err(error) => {
                let fix = match &error {
                    Error::Device(DeviceError::OutOfMemory { memory, .. })
                        if memory.contains("host") =>
                    {
                        "raise memory.total_budget or the cgroup's limit, or add memory"
                    }
                    _ => "free the GPU's memory, raise memory.device_budget, or use a larger GPU",
                };
                self.add(Level::Problem, subject, error, fix);
            }
        }
    }
}

fn device_fix(reason: &str) -> &'static str {
    let fixes = [
        (
            "`cuda` feature",
            "build where nvcc is installed, with `--features cuda`",
        ),
        (
            "has no code for",
            "build with the GPU's architecture in CUZK_CUDA_ARCH",
        ),
        (
            "are needed",
            "free the GPU's memory, or raise memory.device_budget",
        ),
        (
            "there are",
            "name GPUs that exist in gpus.devices, and check CUDA_VISIBLE_DEVICES",
        ),
    ];
    let fix = fixes.into_iter().find(|(sign, _)| reason.contains(sign));
    fix.map_or("install an NVIDIA driver for CUDA 13 or later, and give a container the GPU; `nvidia-smi` must list it", |(_, fix)| fix)
}

pub fn diagnose(settings: &Settings, named: &[CircuitId]) -> Report {
    let config = settings.engine().progress(progress::observer());
    let directory = settings.params_dir();
    let mut findings = Findings::default();
    findings.ok(
        "configuration",
        format!(
            "gRPC on {}, keys in {:?}",
            settings.listen,
            directory.path()
        ),
    );
    for warning in &settings.warnings {
        findings.add(Level::Note, "configuration", warning, "remove it");
    }
    if let Err(failure) = serve::tls::acceptor(&settings.tls) {
        findings.add(
            Level::Problem,
            "TLS",
            failure,
            "name readable PEM files in [tls]",
        );
    }
    let has_device = findings.check_machine(settings, &config);

    let in_use = |circuit: &CircuitId| {
        settings.preload.contains(circuit) || directory.proving_key(*circuit).exists()
    };
    let usual = |circuit: &CircuitId| circuit.sector_size() == 32 << 30;
    let choices = [
        named.to_vec(),
        CircuitId::all().filter(in_use).collect(),
        CircuitId::all().filter(usual).collect(),
    ];
    for circuit in choices
        .into_iter()
        .find(|circuits| !circuits.is_empty())
        .unwrap_or_default()
    {
        findings.check_key(&config, circuit);
        if has_device {
            findings.check_plan(&config, circuit);
        }
    }

    let line = |finding: &Finding| {
        let level = ["ok", "note", "PROBLEM"][finding.level as usize];
        let fix = finding
            .fix
            .as_ref()
            .map(|fix| format!("\n{:8}fix: {fix}", ""));
        format!(
            "{level:<7} {}: {}{}",
            finding.subject,
            finding.found,
            fix.unwrap_or_default()
        )
    };
    let lines: Vec<_> = findings.0.iter().map(line).collect();
    let problems = findings
        .0
        .iter()
        .filter(|finding| finding.level == Level::Problem)
        .count();
    Report {
        failure: (problems > 0).then(|| Failure::Other(format!("problems found: {problems}"))),
        ..Report::new(
            lines.join("\n"),
            serde_json::json!({ "findings": findings.0 }),
        )
    }
}
