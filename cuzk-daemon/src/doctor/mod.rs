//! `cuzk doctor`: what a daemon with these settings would find, and the fix for each problem.

mod circuit;
mod devices;
mod findings;
mod host_memory;
mod miner;
mod running_daemon;
mod selection;

use cuzk_core::filecoin::CircuitId;
use cuzk_core::DeviceChoice;

use self::circuit::CircuitCheck;
use self::findings::{Findings, Level};
use self::host_memory::HostMemory;
use self::running_daemon::RunningDaemon;
use crate::progress::ProgressDisplay;
use crate::report::Report;
use crate::settings::Settings;
use crate::{progress, serve};

pub fn diagnose(settings: &Settings, named: &[CircuitId]) -> Report {
    let mut findings = Findings::default();
    check_configuration(&mut findings, settings);
    miner::check(&mut findings);
    let circuits = if named.is_empty() {
        let (circuits, posts) = selection::circuits_in_use(settings);
        selection::check_preload(&mut findings, &settings.preload, &posts, Level::Problem);
        circuits
    } else {
        selection::check_preload(&mut findings, &settings.preload, named, Level::Note);
        named.to_vec()
    };

    let display = ProgressDisplay::new();
    display.announce("checking the devices and memory");
    let daemon = RunningDaemon::find(&mut findings, &settings.listen);
    let mut config = settings.engine().progress(progress::observer());
    if let Some(memory) = HostMemory::measure(daemon.is_some()) {
        let budget = memory.check(&mut findings, settings.memory.host_memory);
        config = config.host_memory(budget.0);
    }
    let wants_gpu = settings.devices != [DeviceChoice::Cpu];
    let (devices, has_gpu) = match daemon.filter(|_| wants_gpu) {
        Some(daemon) => {
            devices::check_without_opening(&mut findings, settings.memory, &daemon.gpus);
            (Vec::new(), true)
        }
        None => {
            let devices = devices::open_and_check(&mut findings, settings, &config);
            let has_gpu = devices.iter().any(|device| device.memory.is_some());
            (devices, has_gpu)
        }
    };

    for (number, &circuit) in (1..).zip(&circuits) {
        let count = circuits.len();
        display.announce(&format!("checking {circuit}, circuit {number} of {count}"));
        let check = CircuitCheck {
            settings,
            config: &config,
            devices: &devices,
            has_gpu,
            circuit,
        };
        check.run(&mut findings);
    }
    findings.report()
}

fn check_configuration(findings: &mut Findings, settings: &Settings) {
    findings.ok(
        "configuration",
        format!(
            "gRPC on {}, keys in {:?}",
            settings.listen,
            settings.params_dir().path()
        ),
    );
    for warning in &settings.warnings {
        findings.add(
            Level::Note,
            "configuration",
            warning,
            "remove it, unless Curio's daemon still needs it",
        );
    }
    if let Err(failure) = serve::tls::acceptor(&settings.tls) {
        findings.add(
            Level::Problem,
            "TLS",
            failure,
            "name readable PEM files in [tls]",
        );
    }
}
