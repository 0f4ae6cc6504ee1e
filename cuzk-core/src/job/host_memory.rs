//! The host's memory budget, and its three parts.
//!
//! The parts are fixed so that none can starve another: pinned keys would otherwise leave no memory
//! for the witnesses that they are there to prove.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuzk_gpu::{Budget, HOST_MEMORY_FOR_KEYS, STAGING_BYTES_PER_GPU};

use super::semaphore::{Permit, PrioritySemaphore};
use crate::{Config, Contention};

const GIB: usize = 1 << 30;

pub(crate) struct HostMemory {
    total: AtomicUsize,
    /// Whether the budget follows the memory that is available, because none was configured.
    is_automatic: bool,
    /// The bytes for old witnesses. They come out of the part for keys, as do the GPUs' upload buffers.
    pub recycled_bytes: usize,
    staging_bytes: usize,
    pub requests: PrioritySemaphore,
    pub witnesses: PrioritySemaphore,
    pub keys: Budget,
}

impl HostMemory {
    /// What errors call the parts.
    const REQUESTS: &str = "the host memory for requests";
    const WITNESSES: &str = "the host memory for witnesses";

    pub fn for_config(config: &Config, gpus: usize) -> Self {
        let total = config
            .host_memory
            .unwrap_or_else(|| default_budget("/".as_ref(), 0));
        Self {
            is_automatic: config.host_memory.is_none(),
            ..Self::new(total, config.contention, gpus)
        }
    }

    pub fn new(total: usize, contention: Contention, gpus: usize) -> Self {
        let memory = Self {
            total: AtomicUsize::new(0),
            is_automatic: false,
            recycled_bytes: usize::from(contention.reuse_buffers) * total / 32,
            staging_bytes: gpus * STAGING_BYTES_PER_GPU,
            requests: PrioritySemaphore::new(Self::REQUESTS, [0; 4]),
            witnesses: PrioritySemaphore::new(Self::WITNESSES, [0; 4]),
            keys: Budget::new(HOST_MEMORY_FOR_KEYS, 0),
        };
        memory.grow_to(total);
        memory
    }

    /// Raises an automatic budget if other programs have given back enough to be worth a new plan.
    pub fn follow_available_memory(&self) {
        if self.is_automatic {
            let budget = default_budget("/".as_ref(), self.used());
            if budget >= self.total() + GIB {
                self.grow_to(budget);
            }
        }
    }

    /// The least budget of which the part with this name has room for `needed` bytes, beside those
    /// that keys have `taken`.
    #[cfg(feature = "filecoin")]
    pub fn budget_for(part: &str, needed: usize, taken: usize) -> Option<usize> {
        let contention = Contention {
            reuse_buffers: true,
            ..Contention::default()
        };
        let token = cuzk_gpu::JobToken::new(crate::Priority::Low);
        let is_enough = |budget| {
            let memory = Self::new(budget, contention, 1);
            match part {
                Self::REQUESTS => memory.requests.check_possible(needed, &token).is_ok(),
                Self::WITNESSES => memory.witnesses.check_possible(needed, &token).is_ok(),
                _ => memory.keys.total() >= taken.saturating_add(needed),
            }
        };
        let is_known = [Self::REQUESTS, Self::WITNESSES, HOST_MEMORY_FOR_KEYS].contains(&part);
        is_known.then(|| Self::least_budget(is_enough))
    }

    /// The least whole number of MiB that is enough. Every part of a budget grows with it, so a
    /// bisection finds that.
    #[cfg(feature = "filecoin")]
    pub fn least_budget(is_enough: impl Fn(usize) -> bool) -> usize {
        let (mut too_few, mut enough) = (0, 1 << 26);
        while enough - too_few > 1 {
            let middle = too_few + (enough - too_few) / 2;
            match is_enough(middle << 20) {
                true => enough = middle,
                false => too_few = middle,
            }
        }
        enough << 20
    }

    /// Splits `total` bytes between the parts. None of them ever shrinks.
    pub fn grow_to(&self, total: usize) {
        if self.total.fetch_max(total, Ordering::Relaxed) >= total {
            return;
        }
        // A WindowPoSt's witness takes 4 GiB, and one is computed while another is proved.
        let for_jobs = (total / 16 * 11).min((total / 4).max(12 * GIB));
        // Each part has a reserve that only critical jobs may use, and may have one for high ones.
        let limits = |bytes: usize, reserved_for_high: usize| {
            let high = bytes - (bytes / 16).min(GIB / 8);
            let normal = high - reserved_for_high;
            [normal, normal, high, bytes]
        };
        self.requests.grow_to(limits(for_jobs / 4, for_jobs / 48));
        self.witnesses.grow_to(limits(for_jobs / 4 * 3, 0));
        let set_aside = for_jobs + self.recycled_bytes + self.staging_bytes;
        self.keys.grow_to(total.saturating_sub(set_aside));
    }

    pub fn total(&self) -> usize {
        self.total.load(Ordering::Relaxed)
    }

    pub fn used(&self) -> usize {
        self.requests.used() + self.witnesses.used() + self.keys.used()
    }
}

/// What a group of partitions holds until the last of its witnesses has been freed.
pub(crate) struct GroupPermits {
    /// One of the groups that its priority may have at once.
    pub _group: Permit,
    /// Its share of the memory for witnesses.
    pub _memory: Permit,
}

/// The budget that an engine takes if [`Config::host_memory`] names none.
pub fn default_host_memory() -> u64 {
    default_budget("/".as_ref(), 0) as u64
}

/// The memory that is available now or that the engine has already, within every control group
/// around this process. A sixteenth is left for compiled circuits and for whatever else the process
/// does. The engine has `reserved` bytes, as far as the process has touched that many.
fn default_budget(root: &Path, reserved: usize) -> usize {
    let read = |path: &Path| std::fs::read_to_string(root.join(path)).unwrap_or_default();
    let bytes_in = |file: &str, field: &str| {
        read(file.as_ref()).lines().find_map(|line| {
            let kibibytes = line.strip_prefix(field)?.trim().strip_suffix(" kB")?;
            kibibytes.parse::<usize>().ok()?.checked_mul(1024)
        })
    };
    let resident = ["RssAnon:", "RssShmem:"].map(|field| bytes_in("proc/self/status", field));
    let own = reserved.min(resident.into_iter().flatten().sum());
    let available = bytes_in("proc/meminfo", "MemAvailable:");

    let mut limits = Vec::from_iter(available.map(|bytes| bytes + own));
    for line in read("proc/self/cgroup".as_ref()).lines() {
        let (mount, names, group): (_, &[&str], _) = match line.splitn(3, ':').collect::<Vec<_>>()[..]
        {
            [_, "", group] => ("sys/fs/cgroup", &["memory.max", "memory.high"], group),
            [_, controllers, group] if controllers.split(',').any(|c| c == "memory") => {
                ("sys/fs/cgroup/memory", &["memory.limit_in_bytes"], group)
            }
            _ => continue,
        };
        // In a container, it may be that only the last ancestor exists, which is the mount itself.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let directories = groups.map(|group| Path::new(mount).join(group));
        let files =
            directories.flat_map(|group| names.iter().map(move |name| read(&group.join(name))));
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
        default_budget(root.path(), 32 * GIB) / GIB
    }

    #[test]
    fn what_the_engine_has_reserved_and_touched_counts_as_its_own() {
        let resident = |status| budget_in_gib(&[("proc/self/status", status)]);
        assert_eq!(resident("RssAnon: 8388608 kB\nRssShmem: 8388608 kB\n"), 75);
        assert_eq!(resident("RssAnon: 67108864 kB\n"), 90);
    }

    #[tokio::test]
    async fn a_budget_grows_in_every_part_and_never_shrinks() {
        let memory = HostMemory::new(16 * GIB, Contention::default(), 0);
        let token = cuzk_gpu::JobToken::default();
        let _first = memory.witnesses.acquire(8 * GIB, &token).await.unwrap();
        let grow = async { memory.grow_to(128 * GIB) };
        let (second, ()) = tokio::join!(memory.witnesses.acquire(8 * GIB, &token), grow);
        second.unwrap();
        memory.grow_to(64 * GIB);
        assert_eq!((memory.total(), memory.keys.total()), (128 * GIB, 96 * GIB));
        memory.requests.check_possible(7 * GIB, &token).unwrap();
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
        let throttled = ("sys/fs/cgroup/pod/prover/memory.high", "17179869184\n");
        assert_eq!(budget_in_gib(&[&version_2[..], &[throttled]].concat()), 15);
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
