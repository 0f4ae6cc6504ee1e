//! Which circuits the doctor checks, and whether the PoSt keys among them are preloaded.

use cuzk_core::filecoin::CircuitId;

use super::findings::{Findings, Level};
use crate::config::Settings;
use crate::engine::key_directory::{circuits_with_keys, default_preloads, is_post, meant_circuits};

/// The circuits that the machine is meant to prove.
pub fn circuits_in_use(settings: &Settings) -> Vec<CircuitId> {
    meant_circuits(
        &settings.configured_circuits(),
        &circuits_with_keys(&settings.params_dir()),
        settings.preload.is_some(),
    )
}

/// Those of the circuits that the daemon is expected to have loaded together. A key directory often
/// holds every sealing key, so if the settings name any of those, the others are left out.
pub fn circuits_to_plan(settings: &Settings, circuits: &[CircuitId]) -> Vec<CircuitId> {
    let configured = settings.configured_circuits();
    let names_sealing = configured.iter().any(|&circuit| !is_post(circuit));
    let preloads = preloads(settings);
    let is_expected = |circuit: &&CircuitId| match is_post(**circuit) {
        true => settings.preload.is_none() || preloads.contains(circuit),
        false => !names_sealing || configured.contains(circuit),
    };
    circuits.iter().filter(is_expected).copied().collect()
}

fn preloads(settings: &Settings) -> Vec<CircuitId> {
    let by_default = || default_preloads(&circuits_with_keys(&settings.params_dir()));
    settings.preload.clone().unwrap_or_else(by_default)
}

/// Notes the PoSts among `circuits` that would have to wait for their keys. That is no problem in itself,
/// since Curio fetches all keys on a machine that only seals too.
pub fn check_preload(findings: &mut Findings, settings: &Settings, circuits: &[CircuitId]) {
    let preload = &preloads(settings)[..];
    let posts = circuits.iter().filter(|&&circuit| is_post(circuit));
    let (preloaded, cold): (Vec<_>, Vec<_>) = posts.partition(|post| preload.contains(post));
    let names =
        |circuits: &[CircuitId]| -> Vec<_> { circuits.iter().map(CircuitId::to_string).collect() };
    // By default a PoSt is preloaded as soon as its key is there, and a missing key has its own finding.
    if !cold.is_empty() && settings.preload.is_some() {
        let found = format!(
            "{} would be loaded only when a PoSt comes, which may then be late",
            names(&cold).join(" and ")
        );
        let fix = format!(
            "if this machine is to prove those, remove srs.preload, or set preload = {:?}",
            names(&[&cold, preload].concat())
        );
        findings.add(Level::Note, "preload", found, &fix);
    } else if !preloaded.is_empty() {
        findings.ok("preload", names(preload).join(", "));
    }
}
