//! Options that every program with an engine has, and what to do when they leave too little memory.

use bytesize::ByteSize;
use cuzk_core::filecoin::sufficient_host_memory;
use cuzk_core::{Config, DeviceError, Error, GpuProblem};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// With this much of a GPU, every circuit can be proved.
pub(crate) const ENOUGH_DEVICE_MEMORY: ByteSize = ByteSize::mib(7680);
/// The host budget that the largest witnesses need.
pub const RECOMMENDED_HOST_BUDGET: ByteSize = ByteSize::gib(16);

/// The memory that an engine may use.
#[derive(clap::Args, Clone, Copy, Debug, Default)]
pub struct MemoryLimits {
    /// The most memory to use on each GPU, like 15GiB [default: what is free and pays]
    #[arg(long, global = true, value_name = "SIZE")]
    pub device_memory: Option<ByteSize>,
    /// The memory of each GPU to leave to other programs, like 12GiB [default: up to 10GiB, as
    /// far as that costs little]
    #[arg(long, global = true, value_name = "SIZE")]
    pub device_reserve: Option<ByteSize>,
    /// The budget for requests, witnesses and keys, like 56GiB [default: most of what is available]
    #[arg(long, global = true, value_name = "SIZE")]
    pub host_memory: Option<ByteSize>,
}

impl MemoryLimits {
    /// Sets those that were given.
    pub fn apply(self, mut config: Config) -> Config {
        if let Some(ByteSize(bytes)) = self.device_memory {
            config = config.device_memory(bytes);
        }
        if let Some(ByteSize(bytes)) = self.device_reserve {
            config = config.device_memory_reserve(bytes);
        }
        if let Some(ByteSize(bytes)) = self.host_memory {
            config = config.host_memory(bytes);
        }
        config
    }

    /// An error's message and, if it is a lack of memory, [its remedy](Self::remedy).
    pub fn explain(self, error: &Error) -> String {
        match self.remedy(error) {
            Some(remedy) => format!("{error}; {remedy}"),
            None => error.to_string(),
        }
    }

    /// If an engine with these limits lacks memory, the setting to change and a value that would do.
    pub fn remedy(self, error: &Error) -> Option<String> {
        let (Error::Device(cause) | Error::MemoryTaken(cause)) = error else {
            return None;
        };
        match *cause {
            DeviceError::OutOfMemory {
                memory,
                needed,
                free,
                total,
            } => {
                let shortage = Error::Device(DeviceError::OutOfMemory {
                    memory,
                    needed,
                    free,
                    total,
                });
                // The engine knows a sufficient budget for every shortage but a GPU's.
                Some(match sufficient_host_memory(&shortage) {
                    Some(budget) => host_remedy(needed as u64, budget),
                    None => self.device_remedy(needed as u64, free as u64, total as u64),
                })
            }
            DeviceError::Unavailable {
                reason: GpuProblem::TooLittleMemory(_),
                ..
            } => Some(self.opening_remedy()),
            _ => None,
        }
    }

    /// `total` is what the settings allow, and `free` is what other programs leave of that.
    fn device_remedy(self, needed: u64, free: u64, total: u64) -> String {
        let needed = needed.next_multiple_of(MIB);
        let cap = self.device_memory.map_or(u64::MAX, |size| size.0);
        let reserve = self.device_reserve.map_or(0, |size| size.0);
        let mut steps = Vec::new();
        if cap < needed {
            steps.push(format!(
                "raise memory.device_budget or --device-memory to {}MiB",
                needed / MIB
            ));
        }
        // Below the cap, the total is the GPU's memory less the reserve.
        if total < needed.min(cap) {
            let Some(reserve) = reserve.checked_sub(needed - total) else {
                return format!("use a GPU that has {}MiB free", needed / MIB);
            };
            steps.push(format!(
                "lower memory.device_reserve or --device-reserve to {}MiB",
                reserve / MIB
            ));
        }
        if steps.is_empty() {
            let missing = needed.saturating_sub(free).div_ceil(MIB);
            return format!("free {missing}MiB of the GPU's memory, which other programs hold");
        }
        steps.join(", and ")
    }

    /// The remedy if a GPU has too little memory even to be opened, so that no circuit's needs are known.
    pub(crate) fn opening_remedy(self) -> String {
        let mut steps = vec![format!("let cuzk have {ENOUGH_DEVICE_MEMORY} of the GPU")];
        if self.device_memory.is_some() {
            steps.push("raise memory.device_budget or --device-memory to that".into());
        }
        if self.device_reserve.is_some() {
            steps.push("lower memory.device_reserve or --device-reserve to leave that".into());
        }
        if steps.len() == 1 {
            steps.push("stop what else uses its memory".into());
        }
        format!("{}: {}", steps[0], steps[1..].join(", and "))
    }
}

/// `budget` is a whole host budget with which the `needed` bytes would have been there.
fn host_remedy(needed: u64, mut budget: u64) -> String {
    // If only one part of the budget was found too small, a large circuit would next be refused by
    // another.
    if budget > needed && budget > GIB {
        budget = budget.max(RECOMMENDED_HOST_BUDGET.0);
    }
    format!(
        "raise memory.total_budget or --host-memory to {}GiB, which the machine and its cgroup \
         must have",
        budget.div_ceil(GIB)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shortage(memory: &'static str, needed_mib: usize, total_mib: usize) -> DeviceError {
        DeviceError::OutOfMemory {
            memory,
            needed: needed_mib << 20,
            free: total_mib << 20,
            total: total_mib << 20,
        }
    }

    #[test]
    fn a_part_of_the_host_budget_that_is_short_gets_a_whole_budget_that_does() {
        let remedy = |error| MemoryLimits::default().remedy(&error).unwrap();
        // Keys have what is left of the budget after 12 GiB for jobs and a 32nd for old witnesses.
        let keys = || shortage("the host memory for keys", 20_685, 9_114);
        let expected = "raise memory.total_budget or --host-memory to 34GiB";
        assert!(remedy(Error::Device(keys())).starts_with(expected));
        assert!(remedy(Error::MemoryTaken(keys())).starts_with(expected));
        let whole = shortage("host memory", 3_000, 2_000);
        assert!(remedy(Error::Device(whole)).contains(" to 3GiB"));
    }

    #[test]
    fn only_a_gpu_too_full_to_open_gets_a_remedy_of_memory() {
        let limits = MemoryLimits {
            device_reserve: Some(ByteSize::gib(23)),
            ..MemoryLimits::default()
        };
        let remedy =
            |reason| limits.remedy(&DeviceError::Unavailable { ordinal: 0, reason }.into());
        let too_full = remedy(GpuProblem::TooLittleMemory(String::new())).unwrap();
        assert!(too_full.contains("7.5 GiB of the GPU: lower memory.device_reserve"));
        assert_eq!(remedy(GpuProblem::Absent { count: 0 }), None);
    }

    #[test]
    fn a_lack_of_gpu_memory_is_blamed_on_what_causes_it() {
        // The circuit needs 7 GiB. Each case has the cap, the reserve, what is free, and the total.
        for (cap, reserve, free, total, remedy) in [
            (
                Some(5),
                None,
                5,
                5,
                "raise memory.device_budget or --device-memory to 7168MiB",
            ),
            (
                None,
                Some(12),
                4,
                4,
                "lower memory.device_reserve or --device-reserve to 9216MiB",
            ),
            (
                Some(5),
                Some(12),
                4,
                4,
                "raise memory.device_budget or --device-memory to 7168MiB, and \
                 lower memory.device_reserve or --device-reserve to 9216MiB",
            ),
            (
                Some(20),
                None,
                2,
                20,
                "free 5120MiB of the GPU's memory, which other programs hold",
            ),
            (None, Some(1), 5, 5, "use a GPU that has 7168MiB free"),
        ] {
            let limits = MemoryLimits {
                device_memory: cap.map(ByteSize::gib),
                device_reserve: reserve.map(ByteSize::gib),
                host_memory: None,
            };
            let error = Error::Device(DeviceError::OutOfMemory {
                memory: "device memory",
                needed: 7 << 30,
                free: free << 30,
                total: total << 30,
            });
            assert_eq!(limits.remedy(&error).as_deref(), Some(remedy));
        }
    }
}
