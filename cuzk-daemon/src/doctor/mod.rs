//! `cuzk doctor`: what a daemon with these settings would find, and the fix for each problem.

mod circuit;
mod findings;
mod machine;

use cuzk_core::filecoin::CircuitId;

use self::circuit::CircuitCheck;
use self::findings::{Findings, Level};
use crate::report::Report;
use crate::settings::Settings;
use crate::{progress, serve};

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
    let devices = machine::check(&mut findings, settings, &config);

    let in_use = |circuit: &CircuitId| {
        settings.preload.contains(circuit)
            || settings.derive.contains(circuit)
            || directory.proving_key(*circuit).exists()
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
        let check = CircuitCheck {
            settings,
            config: &config,
            devices: &devices,
            circuit,
        };
        check.run(&mut findings);
    }
    findings.report()
}
