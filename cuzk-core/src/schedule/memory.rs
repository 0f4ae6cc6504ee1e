//! The host's memory budget, and its three parts.
//!
//! The parts are fixed so that none can starve another: pinned keys would otherwise leave no memory
//! for the witnesses that they are there to prove.

use std::path::Path;

use cuzk_gpu::Budget;

use super::semaphore::{Permit, PrioritySemaphore};
use crate::Contention;

const GIB: usize = 1 << 30;

pub(crate) struct HostMemory {
    pub total: usize,
    pub requests: PrioritySemaphore,
    pub witnesses: PrioritySemaphore,
    pub keys: Budget,
}

impl HostMemory {
    /// What errors call the part for keys.
    pub const KEYS: &str = "the host memory for keys";
    pub const REQUESTS: &str = "the host memory for requests";
    pub const WITNESSES: &str = "the host memory for witnesses";

    /// Splits `total` bytes. The `recycled` bytes for old witnesses come out of the part for keys.
    pub fn new(total: usize, recycled: usize) -> Self {
        // The largest witness, WindowPoSt's, takes 8 GiB while its traces are joined.
        let for_jobs = (total / 16 * 11).min((total / 4).max(12 * GIB));
        // Each part has a reserve that only critical jobs may use, and may have one for high ones.
        let part = |name, bytes: usize, reserved_for_high: usize| {
            let high = bytes - (bytes / 16).min(GIB / 8);
            let normal = high - reserved_for_high;
            PrioritySemaphore::new(name, [normal, normal, high, bytes])
        };
        Self {
            total,
            requests: part(Self::REQUESTS, for_jobs / 4, for_jobs / 48),
            witnesses: part(Self::WITNESSES, for_jobs / 4 * 3, 0),
            keys: Budget::new(Self::KEYS, total - for_jobs - recycled),
        }
    }

    pub fn used(&self) -> usize {
        self.requests.used() + self.witnesses.used() + self.keys.used()
    }
}

/// The part of a budget that holds old witnesses for reuse.
pub(super) fn recycled_bytes(total: usize, contention: Contention) -> usize {
    match contention.reuse_buffers {
        true => total / 32,
        false => 0,
    }
}

/// What a group of partitions holds until the last of its witnesses has been freed.
pub(super) struct GroupPermits {
    /// One of the groups that its priority may have at once.
    pub _group: Permit,
    /// Its share of the memory for witnesses.
    pub _memory: Permit,
}

/// The memory that is available now, within every control group around this process. A sixteenth is
/// left for compiled circuits and for whatever else the process does.
pub(crate) fn default_budget(root: &Path) -> usize {
    let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let information = read("proc/meminfo".as_ref());
    let available = information.lines().find_map(|line| {
        let kibibytes = line
            .strip_prefix("MemAvailable:")?
            .trim()
            .strip_suffix(" kB")?;
        kibibytes.parse::<usize>().ok()?.checked_mul(1024)
    });

    let mut limits = Vec::from_iter(available);
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|c| c == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        // In a container, it may be that only the last ancestor exists, which is the mount itself.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let files = groups.map(|group| read(&Path::new(mount).join(group).join(file)));
        limits.extend(files.filter_map(|text| text.trim().parse::<usize>().ok()));
    }
    limits
        .into_iter()
        .min()
        .map_or(16 * GIB, |bytes| bytes - bytes / 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn budget_in_gib(files: &[(&str, &str)]) -> usize {
        let root = tempfile::tempdir().unwrap();
        let meminfo = (
            "proc/meminfo",
            "MemTotal: 134217728 kB\nMemAvailable:   67108864 kB\n",
        );
        for (name, content) in files.iter().chain([&meminfo]) {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        default_budget(root.path()) / GIB
    }

    #[test]
    fn the_tightest_limit_counts() {
        assert_eq!(budget_in_gib(&[]), 60);
        let version_2 = [
            ("proc/self/cgroup", "0::/pod/prover\n"),
            ("sys/fs/cgroup/pod/prover/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/memory.max", "34359738368\n"),
        ];
        assert_eq!(budget_in_gib(&version_2), 30);
        let version_1 = |limit| {
            budget_in_gib(&[
                (
                    "proc/self/cgroup",
                    "5:cpu:/x\n4:hugetlb,memory:/docker/abc\n",
                ),
                ("sys/fs/cgroup/memory/memory.limit_in_bytes", limit),
            ])
        };
        assert_eq!(version_1("17179869184\n"), 15);
        assert_eq!(version_1("9223372036854771712\n"), 60);
    }
}
