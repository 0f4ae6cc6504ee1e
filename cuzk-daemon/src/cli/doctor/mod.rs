//! `cuzk doctor`: what a daemon with these settings would find, and the fix for each problem.

mod circuit;
mod devices;
mod findings;
mod host_memory;
mod kernels;
mod miner;
mod plan;
mod running_daemon;
mod selection;

use cuzk_core::filecoin::CircuitId;
use cuzk_core::DeviceChoice;

use self::circuit::CircuitCheck;
use self::findings::{Findings, Level};
use self::host_memory::HostMemory;
use self::plan::PlanCheck;
use self::running_daemon::RunningDaemon;
use super::report::Report;
use crate::config::Settings;
use crate::engine::progress::{self, ProgressDisplay};
use crate::serve;

pub fn diagnose(settings: &Settings, named: &[CircuitId]) -> Report {
    let mut findings = Findings::default();
    check_configuration(&mut findings, settings);
    miner::check(&mut findings);
    let circuits = match named {
        [] => selection::circuits_in_use(settings),
        _ => named.to_vec(),
    };
    selection::check_preload(&mut findings, settings, &circuits);

    let display = ProgressDisplay::new();
    display.announce("checking the devices and memory");
    let daemon = RunningDaemon::find(&mut findings, settings.address());
    let mut config = settings.engine().progress(progress::observer());
    if let Some(memory) = HostMemory::measure(daemon.is_some()) {
        let budget = memory.check(&mut findings, settings.memory.host_memory);
        config = config.host_memory(budget.0);
    }
    let wants_gpu = settings.devices != [DeviceChoice::Cpu];
    let (devices, reported_gpus) = match daemon.filter(|_| wants_gpu) {
        Some(daemon) => {
            devices::check_without_opening(&mut findings, settings.memory, &daemon.gpus);
            let (devices, gpus) = devices::as_reported(settings.memory, &daemon.devices);
            (devices, Some(gpus))
        }
        None => (
            devices::open_and_check(&mut findings, settings, &config),
            None,
        ),
    };
    let has_gpu = reported_gpus.is_some()
        || devices
            .iter()
            .any(|device| device.attainable_bytes.is_some());

    let planned = match named {
        [] => selection::circuits_to_plan(settings, &circuits),
        _ => circuits.clone(),
    };
    let forecast = (!devices.is_empty()).then(|| {
        display.announce("making the plan");
        config.forecast_machine(&planned, reported_gpus.as_deref())
    });
    for (number, &circuit) in (1..).zip(&circuits) {
        let count = circuits.len();
        display.announce(&format!("checking {circuit}, circuit {number} of {count}"));
        let forecasts = forecast
            .iter()
            .flatten()
            .flat_map(|forecast| &forecast.circuits);
        let own = planned
            .iter()
            .zip(forecasts)
            .find(|(&planned, _)| planned == circuit);
        let check = CircuitCheck {
            settings,
            config: &config,
            has_gpu,
            circuit,
            derivation_shortage: own.and_then(|(_, own)| own.derivation_shortage.as_ref()),
        };
        check.run(&mut findings);
    }
    if let Some(forecast) = &forecast {
        let check = PlanCheck {
            settings,
            devices: &devices,
            circuits: &planned,
        };
        check.run(&mut findings, forecast);
    }
    findings.report()
}

fn check_configuration(findings: &mut Findings, settings: &Settings) {
    findings.ok("program", format!("cuzk {}", *crate::version::DESCRIPTION));
    let addresses = Vec::from_iter(settings.listen.iter().map(ToString::to_string));
    findings.ok(
        "configuration",
        format!(
            "gRPC on {}, keys in {:?}",
            addresses.join(" and "),
            settings.params_dir().path()
        ),
    );
    for warning in &settings.warnings {
        findings.add(
            Level::Note,
            "configuration",
            warning,
            "correct or remove it, unless Curio's daemon still needs it",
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
