//! The doctor's checks of the GPUs and their driver.

use bytesize::ByteSize;
use cuzk_client::snapshot::Device;
use cuzk_client::wire::GpuStatus;
use cuzk_core::{check_for_gpus, Config, DeviceError, DeviceMemory, GpuProfile};

use super::findings::{Findings, Level};
use super::plan::PlannedDevice;
use crate::config::Settings;
use crate::engine::gpu_advice::{device_fix, opening_fix};
use crate::engine::limits::{MemoryLimits, ENOUGH_DEVICE_MEMORY};
use crate::serve;

/// Opens and returns the devices that a daemon would use. There are none if it would not start.
pub fn open_and_check(
    findings: &mut Findings,
    settings: &Settings,
    config: &Config,
) -> Vec<PlannedDevice> {
    let limits = settings.memory;
    let status = match serve::open_engine(settings, config.clone()) {
        Ok(engine) => engine.status(),
        Err(error) => {
            let found = format!("there is no usable GPU: {error}");
            findings.add(
                Level::Problem,
                "device",
                found,
                &opening_fix(limits, &error),
            );
            return Vec::new();
        }
    };
    for device in &status.devices {
        findings.ok("device", &device.description);
        if let Some(memory) = device.memory {
            check_device_memory(findings, limits, memory);
        }
    }
    for gpu in &status.skipped_devices {
        let found = format!("cuda:{} is skipped: {}", gpu.ordinal, gpu.reason);
        findings.add(
            Level::Note,
            "device",
            found,
            &device_fix(limits, &gpu.reason),
        );
    }
    if status.devices.iter().any(|device| device.memory.is_some()) {
        check_sharing(findings, limits);
    }
    let planned = |memory: Option<DeviceMemory>| PlannedDevice {
        name: memory.map_or("cpu".into(), |gpu| format!("cuda:{}", gpu.ordinal)),
        attainable_bytes: memory.map(|gpu| gpu.budget),
    };
    status
        .devices
        .iter()
        .map(|device| planned(device.memory))
        .collect()
}

/// What a daemon with these limits would find of the GPUs that a running one has.
pub fn as_reported(
    limits: MemoryLimits,
    devices: &[Device],
) -> (Vec<PlannedDevice>, Vec<GpuProfile>) {
    let planned = |device: &Device| {
        let ordinal = device.ordinal?;
        let mut profile: GpuProfile = serde_json::from_value(device.profile.clone()?).ok()?;
        let allowed = allowed_bytes(limits, device.memory_total) as usize;
        // Where the running daemon's own limit binds, nothing is known of other programs.
        if profile.peak_attainable_bytes >= profile.allowed_bytes {
            profile.peak_attainable_bytes = allowed;
        }
        profile.allowed_bytes = allowed;
        profile.peak_attainable_bytes = profile.peak_attainable_bytes.min(allowed);
        profile.attainable_bytes = profile.peak_attainable_bytes;
        let device = PlannedDevice {
            name: format!("cuda:{ordinal}"),
            attainable_bytes: Some(profile.attainable_bytes as u64),
        };
        Some((device, profile))
    };
    devices.iter().filter_map(planned).unzip()
}

fn allowed_bytes(limits: MemoryLimits, total_bytes: u64) -> u64 {
    let reserve = limits.device_reserve.map_or(0, |size| size.0);
    let cap = limits.device_memory.map_or(u64::MAX, |size| size.0);
    cap.min(total_bytes.saturating_sub(reserve))
}

/// Checks what can be known from a running daemon's list of its GPUs. Opening them would take memory
/// from that daemon, and would find only what it leaves free.
pub fn check_without_opening(findings: &mut Findings, limits: MemoryLimits, gpus: &[GpuStatus]) {
    // Counting the GPUs opens none, but fails if the driver cannot run this program's CUDA.
    if let Err(DeviceError::Unavailable { reason, .. }) = check_for_gpus() {
        let found = format!("this program could not start: {reason}");
        findings.add(
            Level::Problem,
            "device",
            found,
            &device_fix(limits, &reason),
        );
    }
    for gpu in gpus.iter().filter(|gpu| gpu.vram_total_bytes > 0) {
        let allowed = ByteSize(allowed_bytes(limits, gpu.vram_total_bytes));
        let level = match allowed < ENOUGH_DEVICE_MEMORY {
            true => Level::Note,
            false => Level::Ok,
        };
        let found = format!(
            "{:?}, as the daemon reports; these settings allow {allowed} of its {}",
            gpu.name,
            ByteSize(gpu.vram_total_bytes)
        );
        let fix = format!(
            "the 32 and 64 GiB circuits need {ENOUGH_DEVICE_MEMORY}: see memory.device_budget and \
             memory.device_reserve"
        );
        findings.add(level, "device", found, &fix);
    }
    findings.add(
        Level::Note,
        "device",
        "no GPU was opened beside the daemon, so the kernels are not tested, and any plan is for the GPUs that the daemon reports",
        "run the doctor again while the daemon is stopped",
    );
    check_sharing(findings, limits);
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
    let found = match (limits.device_reserve, limits.device_memory) {
        (Some(reserve), _) => format!("{reserve} of each GPU are left to other programs"),
        (None, Some(cap)) => format!("cuzk takes at most {cap} of each GPU"),
        (None, None) => {
            "cuzk leaves up to 10 GiB of each GPU to other programs, as far as that costs little"
                .into()
        }
    };
    findings.ok(subject, found);
}
