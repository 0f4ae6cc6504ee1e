//! What the key directory says about the work that a machine is meant to do.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use cuzk_core::filecoin::{CircuitId, Kind, ParamsDir};

/// The smaller of the two sector sizes of Filecoin's main network.
const USUAL_SECTOR_SIZE: u64 = 32 << 30;

pub fn is_post(circuit: CircuitId) -> bool {
    matches!(circuit.kind(), Kind::WindowPoSt | Kind::WinningPoSt)
}

/// Where derived keys are unless a directory is named. That disk holds large files, and every command
/// and every machine that finds the stock keys finds these too.
pub fn default_derived_directory(keys: &ParamsDir) -> PathBuf {
    keys.path().join("cuzk-derived")
}

/// The file in which a directory of derived keys has this circuit's.
pub fn derived_key(directory: &Path, circuit: CircuitId) -> PathBuf {
    directory.join(format!("{}.derived", circuit.proving_key().name()))
}

/// The circuits that have a proving key. A dangling link is a key that was meant to be there.
pub fn circuits_with_keys(keys: &ParamsDir) -> Vec<CircuitId> {
    let has_key = |&circuit: &CircuitId| keys.proving_key(circuit).symlink_metadata().is_ok();
    CircuitId::all().filter(has_key).collect()
}

/// The PoSts of these circuits' sector sizes, WinningPoSt first. Small keys that lie beside larger
/// ones are taken to be left over from tests.
fn posts_for(circuits: &[CircuitId]) -> Vec<CircuitId> {
    let sizes: Vec<_> = circuits.iter().map(|id| id.sector_size()).collect();
    let least = (sizes.iter().max()).map_or(0, |&largest| largest.min(USUAL_SECTOR_SIZE));
    let is_needed = |&circuit: &CircuitId| {
        let size = circuit.sector_size();
        is_post(circuit) && size >= least && sizes.contains(&size)
    };
    let mut posts: Vec<_> = CircuitId::all().filter(is_needed).collect();
    posts.reverse();
    posts
}

/// The circuits that a machine is meant to prove: those that are `configured` or `present`. Unless
/// `srs.preload` lists them, a machine with one PoSt's key is meant to prove the other too. One that
/// has nothing at all is yet to be set up.
pub fn meant_circuits(
    configured: &[CircuitId],
    present: &[CircuitId],
    lists_preloads: bool,
) -> Vec<CircuitId> {
    let mut circuits = [configured, present].concat();
    if circuits.is_empty() {
        circuits.extend(CircuitId::all().filter(|id| id.sector_size() == USUAL_SECTOR_SIZE));
    }
    if !lists_preloads {
        circuits.extend(posts_for(&default_preloads(present)));
    }
    circuits.sort();
    circuits.dedup();
    circuits
}

/// What a daemon preloads if `srs.preload` is not set: the PoSts among the circuits that have keys.
pub fn default_preloads(present: &[CircuitId]) -> Vec<CircuitId> {
    let mut posts = posts_for(present);
    posts.retain(|post| present.contains(post));
    posts
}

/// Fails unless a derivation's disk has room for its `peak_bytes`. One that no one has asked for also
/// leaves a margin. The checkpoints of an earlier start count as free, since they are used again.
pub fn check_disk_space(
    derived_key: &Path,
    peak_bytes: u64,
    leaves_margin: bool,
) -> Result<(), String> {
    let directories = std::path::absolute(derived_key).map_err(|error| error.to_string())?;
    let disk = directories
        .ancestors()
        .find_map(|path| rustix::fs::statvfs(path).ok());
    let disk =
        disk.ok_or_else(|| format!("the disk of {derived_key:?} does not tell its space"))?;
    let checkpoints = derived_key.with_added_extension("work").read_dir();
    let checkpoints = checkpoints.into_iter().flatten().flatten();
    let used: u64 = checkpoints
        .flat_map(|file| file.metadata())
        .map(|file| file.len())
        .sum();
    let free = disk.f_bavail.saturating_mul(disk.f_frsize) + used;
    let margin =
        u64::from(leaves_margin) * disk_margin(disk.f_blocks.saturating_mul(disk.f_frsize));
    if free >= peak_bytes + margin {
        return Ok(());
    }
    let [peak, margin, free] = [peak_bytes, margin, free].map(ByteSize);
    let directory = derived_key.parent().unwrap_or(derived_key);
    Err(format!(
        "it takes {peak} in {directory:?} and is to leave {margin}, but {free} are free; make room, or \
         set srs.derived_cache to a directory on another disk"
    ))
}

/// A tenth of the disk, within bounds. The disk may also be the system's, or hold sectors.
fn disk_margin(disk_bytes: u64) -> u64 {
    (disk_bytes / 10).clamp(8 << 30, 128 << 30)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(choose: fn(&[CircuitId]) -> Vec<CircuitId>, present: &str) -> String {
        let circuits: Vec<_> = present
            .split(' ')
            .map(|name| name.parse().unwrap())
            .collect();
        let chosen = choose(&circuits).into_iter().map(|id| id.to_string());
        chosen.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_sector_size_in_use_needs_both_posts() {
        let posts = |present| names(posts_for, present);
        assert_eq!(posts("porep-32g porep-2k"), "winning-32g wpost-32g");
        assert_eq!(posts("snap-8m wpost-2k"), "winning-8m wpost-8m");
        assert_eq!(
            posts("porep-32g wpost-64g"),
            "winning-64g winning-32g wpost-64g wpost-32g"
        );
    }

    #[test]
    fn a_machine_is_meant_to_prove_what_it_has_keys_for_and_the_posts_come_in_pairs() {
        let meant = |present| names(|present| meant_circuits(&[], present, false), present);
        assert_eq!(meant("porep-32g"), "porep-32g");
        assert_eq!(meant("wpost-32g"), "wpost-32g winning-32g");
        assert_eq!(meant("porep-32g wpost-2k"), "porep-32g wpost-2k");
        assert_eq!(
            names(|listed| meant_circuits(listed, &[], true), "wpost-32g"),
            "wpost-32g"
        );
        assert_eq!(meant_circuits(&[], &[], false).len(), 4);
    }

    #[test]
    fn only_posts_that_have_keys_are_preloaded_by_default() {
        let preloads = |present| names(default_preloads, present);
        assert_eq!(
            preloads("porep-32g wpost-32g winning-32g wpost-2k"),
            "winning-32g wpost-32g"
        );
        assert_eq!(preloads("porep-32g winning-32g"), "winning-32g");
        assert_eq!(preloads("porep-32g"), "");
    }

    #[test]
    fn a_derivation_must_leave_a_margin() {
        assert_eq!(
            [64, 1000, 8000].map(|gib| disk_margin(gib << 30) >> 30),
            [8, 100, 128]
        );
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("not yet/key.derived");
        let disk = rustix::fs::statvfs(directory.path()).unwrap();
        let nearly_all = (disk.f_bavail * disk.f_frsize).saturating_sub(4 << 30);
        let refusal = check_disk_space(&file, nearly_all, true).unwrap_err();
        check_disk_space(&file, nearly_all / 2, false).unwrap();
        assert!(refusal.contains("set srs.derived_cache"), "{refusal}");
    }
}
