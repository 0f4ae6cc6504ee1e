//! Which circuits the doctor checks, and whether the PoSt keys among them are preloaded.

use cuzk_core::filecoin::{CircuitId, Kind};

use super::findings::{Findings, Level};
use crate::settings::Settings;

/// The smaller of the two sector sizes of Filecoin's main network.
const USUAL_SECTOR_SIZE: u64 = 32 << 30;

fn is_post(circuit: CircuitId) -> bool {
    matches!(circuit.kind(), Kind::WindowPoSt | Kind::WinningPoSt)
}

/// The circuits that are configured or have a key, or else all for 32 GiB, and the two PoSts that
/// their sectors need. Returns all of those, and the PoSts.
pub fn circuits_in_use(settings: &Settings) -> (Vec<CircuitId>, Vec<CircuitId>) {
    let directory = settings.params_dir();
    let configured = [&settings.preload[..], &settings.derive].concat();
    // A dangling link is a key that was meant to be there.
    let has_key = |&circuit: &CircuitId| directory.proving_key(circuit).symlink_metadata().is_ok();
    let present: Vec<_> = CircuitId::all().filter(has_key).collect();
    let mut circuits = [&configured[..], &present].concat();
    if circuits.is_empty() {
        let is_usual = |circuit: &CircuitId| circuit.sector_size() == USUAL_SECTOR_SIZE;
        circuits.extend(CircuitId::all().filter(is_usual));
    }
    let posts = posts_for(match configured.is_empty() {
        true => &circuits,
        false => &configured,
    });
    circuits.extend(&posts);
    circuits.sort();
    circuits.dedup();
    (circuits, posts)
}

/// The PoSts of these circuits' sector sizes, WinningPoSt first. Small keys that lie beside larger
/// ones are taken to be left over from tests.
fn posts_for(circuits: &[CircuitId]) -> Vec<CircuitId> {
    let sizes: Vec<_> = circuits.iter().map(|id| id.sector_size()).collect();
    let least = sizes
        .iter()
        .max()
        .map_or(0, |&largest| largest.min(USUAL_SECTOR_SIZE));
    let is_needed = |&circuit: &CircuitId| {
        let size = circuit.sector_size();
        is_post(circuit) && size >= least && sizes.contains(&size)
    };
    let mut posts: Vec<_> = CircuitId::all().filter(is_needed).collect();
    posts.reverse();
    posts
}

/// Reports at `level` the PoSts among `circuits` that would have to wait for their keys.
pub fn check_preload(
    findings: &mut Findings,
    preload: &[CircuitId],
    circuits: &[CircuitId],
    level: Level,
) {
    let posts = circuits.iter().filter(|&&circuit| is_post(circuit));
    let (preloaded, cold): (Vec<_>, Vec<_>) = posts.partition(|post| preload.contains(post));
    let names =
        |circuits: &[CircuitId]| -> Vec<_> { circuits.iter().map(CircuitId::to_string).collect() };
    if !cold.is_empty() {
        let found = format!(
            "{} would be loaded only when a PoSt comes, which may then be late",
            names(&cold).join(" and ")
        );
        let fix = format!(
            "under [srs], set preload = {:?}; on a machine that only seals, give the doctor its \
             circuits instead",
            names(&[&cold, preload].concat())
        );
        findings.add(level, "preload", found, &fix);
    } else if !preloaded.is_empty() {
        findings.ok("preload", names(preload).join(", "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sector_size_in_use_needs_both_posts() {
        let posts = |names: &str| {
            let circuits: Vec<_> = names.split(' ').map(|name| name.parse().unwrap()).collect();
            let posts = posts_for(&circuits).into_iter().map(|id| id.to_string());
            posts.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(posts("porep-32g porep-2k"), "winning-32g wpost-32g");
        assert_eq!(posts("snap-8m wpost-2k"), "winning-8m wpost-8m");
        assert_eq!(
            posts("porep-32g wpost-64g"),
            "winning-64g winning-32g wpost-64g wpost-32g"
        );
    }
}
