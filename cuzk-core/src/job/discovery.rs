//! Finds and opens the devices that a configuration asks for.

use std::path::Path;
use std::sync::Arc;

use cuzk_gpu::{Device, GpuMemoryLimits};

use crate::{Config, DeviceChoice, DeviceError, GpuProblem, SkippedDevice};

/// The devices that an engine uses, and the GPUs that it does not.
#[derive(Default)]
pub(crate) struct Discovered {
    pub devices: Vec<Arc<dyn Device>>,
    pub skipped: Vec<SkippedDevice>,
}

/// Fails, and says why, if CUDA finds no GPU at all. No GPU is opened.
pub fn check_for_gpus() -> Result<(), DeviceError> {
    let reason = match cuzk_gpu::gpu_count() {
        Ok(1..) => return Ok(()),
        Ok(0) => GpuProblem::Absent { count: 0 },
        Err(reason) => reason,
    };
    Err(DeviceError::Unavailable { ordinal: 0, reason })
}

/// A GPU that was asked for by name must be usable. Of those that `auto` finds, one must be.
pub(crate) fn open_devices(config: &Config) -> Result<Discovered, DeviceError> {
    let memory = GpuMemoryLimits {
        cap: config.device_memory.unwrap_or(usize::MAX),
        reserve: config.device_memory_reserve.unwrap_or(0),
    };
    let open_gpu = |ordinal| cuzk_gpu::open_gpu(ordinal, memory, config.imitation);
    if config.devices.is_empty() || config.devices.contains(&DeviceChoice::Auto) {
        // CUDA gives the same error for a driver that is too old and for none at all.
        let has_driver = Path::new("/dev/nvidiactl").exists();
        return open_usable(cuzk_gpu::gpu_count(), has_driver, open_gpu);
    }
    // A GPU may have been named twice, by its ordinal and by its address.
    let mut ordinals = Vec::new();
    for choice in &config.devices {
        let ordinal = match *choice {
            DeviceChoice::Cuda(ordinal) => Some(ordinal),
            DeviceChoice::Pci(address) => Some(cuzk_gpu::gpu_at(address)?),
            _ => None,
        };
        if !ordinals.contains(&ordinal) {
            ordinals.push(ordinal);
        }
    }
    let open = |ordinal: Option<u32>| ordinal.map_or_else(|| Ok(cuzk_gpu::cpu()), open_gpu);
    Ok(Discovered {
        devices: ordinals.into_iter().map(open).collect::<Result<_, _>>()?,
        skipped: Vec::new(),
    })
}

fn open_usable(
    gpu_count: Result<u32, GpuProblem>,
    has_driver: bool,
    open_gpu: impl Fn(u32) -> Result<Arc<dyn Device>, DeviceError>,
) -> Result<Discovered, DeviceError> {
    let mut found = Discovered::default();
    let count = gpu_count.unwrap_or_else(|reason| {
        if has_driver {
            tracing::warn!("proving on the CPU, although there is an NVIDIA driver: {reason}");
            found.skipped.push(SkippedDevice { ordinal: 0, reason });
        }
        0
    });
    if count == 0 {
        found.devices.push(cuzk_gpu::cpu());
    }
    for ordinal in 0..count {
        match open_gpu(ordinal) {
            Ok(device) => found.devices.push(device),
            Err(DeviceError::Unavailable { reason, .. }) => {
                tracing::warn!("skipping cuda:{ordinal}: {reason}");
                found.skipped.push(SkippedDevice { ordinal, reason });
            }
            Err(error) => return Err(error),
        }
    }
    match found.skipped.first().cloned() {
        // The reasons of the other GPUs are in the log.
        Some(SkippedDevice { ordinal, reason }) if found.devices.is_empty() => {
            Err(DeviceError::Unavailable { ordinal, reason })
        }
        _ => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only(usable: u32) -> impl Fn(u32) -> Result<Arc<dyn Device>, DeviceError> {
        move |ordinal| match ordinal == usable {
            true => Ok(cuzk_gpu::cpu()),
            false => Err(DeviceError::Unavailable {
                ordinal,
                reason: GpuProblem::Driver(format!("fault {ordinal}")),
            }),
        }
    }

    fn skipped(found: &Discovered) -> Vec<String> {
        let gpus = found.skipped.iter();
        gpus.map(|gpu| format!("{}: {}", gpu.ordinal, gpu.reason))
            .collect()
    }

    #[test]
    fn unusable_gpus_are_named_and_skipped_unless_all_are() {
        let found = open_usable(Ok(3), true, only(1)).unwrap();
        assert_eq!(found.devices.len(), 1);
        assert_eq!(skipped(&found), ["0: fault 0", "2: fault 2"]);

        let error = open_usable(Ok(2), true, only(2)).err().unwrap();
        assert_eq!(error.to_string(), "cannot use cuda:0: fault 0");
    }

    #[test]
    fn the_cpu_serves_silently_only_where_there_is_no_driver() {
        let too_old = || Err(GpuProblem::Driver("the driver is too old".into()));
        let found = open_usable(too_old(), true, only(0)).unwrap();
        assert!(found.devices[0].description().starts_with("cpu"));
        assert_eq!(skipped(&found), ["0: the driver is too old"]);

        let found = open_usable(too_old(), false, only(0)).unwrap();
        assert_eq!((found.devices.len(), found.skipped.len()), (1, 0));
    }
}
