//! The doctor's checks of the GPUs, their driver, and the host's memory.

use crate::limits::{MemoryLimits, RECOMMENDED_HOST_BUDGET};
use bytesize::ByteSize;
use cuzk_core::{Config, DeviceChoice, DeviceMemory, DeviceStatus, Engine};

use super::findings::{Findings, Level};
use crate::serve;
use crate::settings::Settings;

/// The oldest architecture that the kernels can be compiled for: Turing.
const OLDEST_ARCHITECTURE: u32 = 75;

/// Returns the devices that a daemon would use. There are none if it would not start.
pub fn check(findings: &mut Findings, settings: &Settings, config: &Config) -> Vec<DeviceStatus> {
    let mut devices = Vec::new();
    let status = match serve::open_engine(settings, config.clone()) {
        Ok(engine) => {
            let status = engine.status();
            devices.clone_from(&status.devices);
            Some(status)
        }
        Err(failure) => {
            let fix = device_fix(&failure.to_string());
            findings.add(Level::Problem, "device", failure, fix);
            let on_cpu = Config::default().device(DeviceChoice::Cpu);
            let engine = Engine::new(settings.memory.apply(on_cpu));
            engine.ok().map(|engine| engine.status())
        }
    };
    for device in &devices {
        findings.ok("device", &device.description);
        if let Some(memory) = device.memory {
            check_device_memory(findings, settings.memory, memory);
        }
    }
    let Some(status) = status else {
        return devices;
    };
    for gpu in &status.skipped_devices {
        let found = format!("cuda:{} is skipped: {}", gpu.ordinal, gpu.reason);
        findings.add(Level::Note, "device", found, device_fix(&gpu.reason));
    }
    if devices.iter().any(|device| device.memory.is_some()) {
        check_sharing(findings, settings.memory);
    }

    let budget = ByteSize(status.host_memory_budget);
    findings.add(
        if budget < RECOMMENDED_HOST_BUDGET {
            Level::Note
        } else {
            Level::Ok
        },
        "host memory",
        format!(
            "a budget of {budget}, within what is available and any cgroup limit unless it was set"
        ),
        "a 32 GiB WindowPoSt needs 16 GiB: raise the cgroup's limit or memory.total_budget",
    );
    devices
}

fn check_device_memory(findings: &mut Findings, limits: MemoryLimits, memory: DeviceMemory) {
    let reserve = limits.device_reserve.map_or(0, |size| size.0);
    let expected = memory.total.saturating_sub(reserve) / 10 * 9;
    findings.add(
        if memory.budget < expected {
            Level::Note
        } else {
            Level::Ok
        },
        "device memory",
        format!(
            "{} of {} may be used",
            ByteSize(memory.budget),
            ByteSize(memory.total)
        ),
        "stop what else uses the GPU, a running daemon too, or raise memory.device_budget",
    );
}

fn check_sharing(findings: &mut Findings, limits: MemoryLimits) {
    let subject = "GPU sharing";
    match (
        limits.device_reserve.filter(|size| size.0 > 0),
        limits.device_memory,
    ) {
        (Some(reserve), _) => {
            findings.ok(
                subject,
                format!("{reserve} of each GPU are left to other programs"),
            );
        }
        (None, Some(cap)) => findings.ok(subject, format!("cuzk takes at most {cap} of each GPU")),
        (None, None) => {
            findings.add(
                Level::Note,
                subject,
                "cuzk takes all free GPU memory that its keys can use",
                "if Curio builds trees on the same GPU, set memory.device_reserve to what that \
                 needs, like \"12GiB\", and leave cuzk at least 7.5GiB",
            );
        }
    }
}

/// The fix for a GPU that cannot be used for this reason.
fn device_fix(reason: &str) -> &'static str {
    if reason.contains("`cuda` feature") {
        "build where nvcc of CUDA 12 or 13 is installed, with `--features cuda`"
    } else if reason.contains("has no code for") {
        match architecture(reason) {
            Some(..OLDEST_ARCHITECTURE) => {
                "use a Turing GPU (sm_75, like the RTX 2080 Ti) or a later one; no build runs on this one"
            }
            _ => "build without CUZK_CUDA_ARCH, or with this GPU's architecture in it; sm_120 needs CUDA 12.8",
        }
    } else if reason.contains("are needed") {
        "free the GPU's memory, raise memory.device_budget or lower memory.device_reserve, until \
         cuzk has 7.5GiB"
    } else if reason.contains("there are") {
        "name GPUs that exist in gpus.devices, and check CUDA_VISIBLE_DEVICES"
    } else {
        "install NVIDIA's driver, 525 or later for a build with CUDA 12 and 580 or later for one with \
         CUDA 13, and give a container the GPU; `nvidia-smi` must list it"
    }
}

/// The GPU's own architecture in a description like "Tesla V100 (sm_70, 16 GiB, …)".
fn architecture(description: &str) -> Option<u32> {
    let (_, rest) = description.split_once("(sm_")?;
    rest.split(',').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebuild_is_advised_only_where_it_can_work() {
        let no_code = |architecture| {
            device_fix(&format!(
                "this build has no code for a GPU (sm_{architecture}, 11 GiB, driver for CUDA 12.0; built for sm_90)"
            ))
        };
        assert!(no_code(70).contains("no build runs on this one"));
        assert!(no_code(75).starts_with("build without CUZK_CUDA_ARCH"));
        let old_driver = "CUDA driver version is insufficient for CUDA runtime version";
        assert!(device_fix(old_driver).contains("525 or later for a build with CUDA 12"));
    }
}
