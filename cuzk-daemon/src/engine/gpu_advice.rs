//! What to do about a GPU that cannot be used.

use cuzk_core::{DeviceError, Error, GpuProblem};

use super::limits::MemoryLimits;

/// The oldest architecture that the kernels can be compiled for: Turing.
const OLDEST_ARCHITECTURE: u32 = 75;
const NAME_VISIBLE_GPUS: &str =
    "name GPUs that exist in gpus.devices, and check CUDA_VISIBLE_DEVICES";
const INSTALL_DRIVER: &str =
    "install NVIDIA's driver, 525 or later for a build with CUDA 12 and 580 or \
    later for one with CUDA 13, and give a container the GPU; `nvidia-smi` must list it";
const REBOOT: &str =
    "the driver's library does not fit its kernel module, as happens when the driver is upgraded; reboot";

/// The fix for an engine that cannot open its devices.
pub fn opening_fix(limits: MemoryLimits, error: &Error) -> String {
    match error {
        Error::Device(DeviceError::Unavailable { reason, .. }) => device_fix(limits, reason),
        Error::Device(DeviceError::NoGpuAt { .. }) => NAME_VISIBLE_GPUS.into(),
        _ => INSTALL_DRIVER.into(),
    }
}

/// The fix for a GPU that cannot be used for this reason.
pub fn device_fix(limits: MemoryLimits, reason: &GpuProblem) -> String {
    fix_with(limits, reason, std::env::var("CUDA_VISIBLE_DEVICES").ok())
}

fn fix_with(limits: MemoryLimits, reason: &GpuProblem, visible: Option<String>) -> String {
    match (reason, visible) {
        (GpuProblem::TooLittleMemory(_), _) => limits.opening_remedy(),
        (GpuProblem::NotBuilt, _) => {
            "install the package, or build where nvcc of CUDA 12 or 13 is, with `--features cuda`".into()
        }
        (GpuProblem::NoCode { architecture: ..OLDEST_ARCHITECTURE, .. }, _) => {
            "use a Turing GPU (sm_75, like the RTX 2080 Ti) or a later one; no build runs on this one".into()
        }
        (GpuProblem::NoCode { .. }, _) => {
            "build without CUZK_CUDA_ARCH, or with this GPU's architecture in it; sm_120 needs CUDA 12.8".into()
        }
        (GpuProblem::DriverMismatch(_), _) => REBOOT.into(),
        (GpuProblem::Absent { count: 1.. }, _) => NAME_VISIBLE_GPUS.into(),
        (_, Some(visible)) => format!(
            "CUDA_VISIBLE_DEVICES is {visible:?}, and hides every GPU that it does not name, so unset or \
             correct it; if that does not help, {INSTALL_DRIVER}"
        ),
        (_, None) => INSTALL_DRIVER.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fix(reason: GpuProblem, visible: Option<&str>) -> String {
        fix_with(MemoryLimits::default(), &reason, visible.map(Into::into))
    }

    #[test]
    fn a_rebuild_is_advised_only_where_it_can_work() {
        let no_code = |architecture| GpuProblem::NoCode {
            description: "a GPU".into(),
            architecture,
        };
        assert!(fix(no_code(70), None).contains("no build runs on this one"));
        assert!(fix(no_code(75), None).starts_with("build without CUZK_CUDA_ARCH"));
    }

    #[test]
    fn a_driver_is_advised_only_after_the_likelier_causes() {
        let no_device = || GpuProblem::Driver("no CUDA-capable device is detected".into());
        assert_eq!(fix(no_device(), None), INSTALL_DRIVER);
        assert!(fix(no_device(), Some("")).starts_with("CUDA_VISIBLE_DEVICES is \"\""));
        assert_eq!(
            fix(GpuProblem::DriverMismatch(String::new()), Some("0")),
            REBOOT
        );
    }
}
