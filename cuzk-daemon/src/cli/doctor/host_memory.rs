//! The doctor's check of the host's budget against the machine's memory.

use bytesize::ByteSize;
use cuzk_core::default_host_memory;

use super::findings::{Findings, Level};
use crate::engine::limits::RECOMMENDED_HOST_BUDGET;

const SUBJECT: &str = "host memory";

pub struct HostMemory {
    /// All the memory of the machine.
    installed: ByteSize,
    /// The budget that a daemon would give itself.
    automatic: ByteSize,
}

impl HostMemory {
    /// A running daemon holds memory that it would give up for the next one. How much is not known,
    /// so beside one all memory counts as available.
    pub fn measure(is_beside_daemon: bool) -> Option<Self> {
        let meminfo = std::fs::read_to_string("/proc/meminfo").ok()?;
        let field = (meminfo.lines()).find_map(|line| line.strip_prefix("MemTotal:"))?;
        let installed = ByteSize::kib(field.trim().strip_suffix(" kB")?.parse().ok()?);
        let automatic = match is_beside_daemon {
            // An engine leaves a sixteenth for the rest of its process.
            true => installed.0 / 16 * 15,
            false => default_host_memory(),
        };
        Some(Self {
            installed,
            automatic: ByteSize(automatic),
        })
    }

    /// Returns the budget that plans should assume.
    pub fn check(&self, findings: &mut Findings, setting: Option<ByteSize>) -> ByteSize {
        let Self {
            installed,
            automatic,
        } = *self;
        let budget = setting.unwrap_or(automatic);
        let lower = format!(
            "under [memory], set total_budget = \"auto\" or at most \"{}MiB\"",
            automatic.0 >> 20
        );
        if budget > installed {
            let found = format!(
                "the budget is {budget}, but the machine has {installed}, so the kernel may kill the daemon"
            );
            findings.add(Level::Problem, SUBJECT, found, &lower);
            return automatic;
        }
        if budget > automatic {
            let found = format!(
                "the budget is {budget}, but other programs and any cgroup limit leave room for \
                 {automatic} of the machine's {installed}"
            );
            findings.add(Level::Note, SUBJECT, found, &lower);
            return budget;
        }
        let level = match budget < RECOMMENDED_HOST_BUDGET {
            true => Level::Note,
            false => Level::Ok,
        };
        let remedy = match automatic < RECOMMENDED_HOST_BUDGET {
            true => "free or add memory, or raise the cgroup's limit",
            false => "under [memory], set total_budget = \"16GiB\" or more",
        };
        let fix =
            format!("a 32 GiB WindowPoSt needs a budget of {RECOMMENDED_HOST_BUDGET}: {remedy}");
        let found = format!("a budget of {budget}, of the machine's {installed}");
        findings.add(level, SUBJECT, found, &fix);
        budget
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_judged_by_what_the_machine_has_and_what_is_available() {
        let memory = HostMemory {
            installed: ByteSize::gib(23),
            automatic: ByteSize::gib(20),
        };
        for (setting, level, planned, words) in [
            (Some(512), "PROBLEM", 20, "at most \"20480MiB\""),
            (Some(22), "note", 22, "at most \"20480MiB\""),
            (Some(8), "note", 8, "total_budget = \"16GiB\""),
            (Some(18), "ok", 18, "a budget of 18.0 GiB"),
            (None, "ok", 20, "a budget of 20.0 GiB"),
        ] {
            let mut findings = Findings::default();
            let budget = memory.check(&mut findings, setting.map(ByteSize::gib));
            let text = findings.report().text;
            assert_eq!(budget, ByteSize::gib(planned));
            assert!(text.starts_with(level) && text.contains(words), "{text}");
        }
    }
}
