//! A GPU as a device. It follows the plans of `crate::plan`: circuits stay on it, with as much of each
//! key as the plan says, and a proof sends its packed witness and the rest of the key.

mod bases;
mod batch;
mod circuit;
mod context;
mod fixed_base;
mod g1_ntt;
mod gpu;
mod kernels;
mod key;
mod lane;
mod memory;
mod msm;
mod plain;
mod prefetch;
mod prove;
mod queue;
mod quotient;
mod reader;
mod spill;
mod staging;
mod storage;
#[cfg(test)]
mod tests;
mod timing;
mod witness;

use std::sync::Arc;

use cuzk_ffi::{
    device_count, device_info, open_or_leave, pci_address, CudaErrorKind, DeviceInfo, ARCHITECTURES,
};
use ff::Field;
use parking_lot::Mutex;

use self::bases::DeviceBases;
use self::fixed_base::DeviceTables;
use self::gpu::Gpu;
pub use self::kernels::Kernels;
use self::key::CudaKey;
use self::msm::{multiply, Operand};
use self::plain::{bytes_of, bytes_of_mut, CudaGroup};
use crate::device::trial::{self, Trial};
use crate::error::{check_lengths, log_size};
use crate::math::roots::inverse_power_of_two;
use crate::{
    ArenaSize, Budget, Compute, Device, DeviceError, DeviceLimits, DeviceMemory, Direction,
    FixedBase, G1Ntt, GpuMemoryLimits, GpuProblem, GpuProfile, Imitation, JobToken, KeyForm,
    KeyShape, LoadRequest, LoadedBases, LoadedKey, TimingHistory,
};

pub(crate) fn count() -> Result<u32, GpuProblem> {
    let problem = |error: cuzk_ffi::CudaError| match error.kind() {
        CudaErrorKind::DriverMismatch => GpuProblem::DriverMismatch(error.to_string()),
        _ => GpuProblem::Driver(format!("{error} (this build is for {ARCHITECTURES})")),
    };
    device_count().map_err(problem)
}

pub(crate) fn pci_addresses() -> Result<Vec<String>, GpuProblem> {
    let address = |ordinal| pci_address(ordinal).map_err(|error| problem(&error.into(), ""));
    (0..count()?).map(address).collect()
}

pub(crate) fn open(
    ordinal: u32,
    memory: GpuMemoryLimits,
    imitation: Option<Imitation>,
) -> Result<Arc<dyn Device>, GpuProblem> {
    let count = count()?;
    if ordinal >= count {
        return Err(GpuProblem::Absent { count });
    }
    let address = pci_address(ordinal).map_err(|error| problem(&error.into(), ""))?;
    open_or_leave(ordinal, || {
        let info = device_info(ordinal)
            .map_err(|error| problem(&error.into(), &format!("the GPU at {address}: ")))?;
        let description = describe(&info, &address);
        if !info.supported {
            return Err(GpuProblem::NoCode {
                description,
                architecture: info.architecture,
            });
        }
        let gpu = Gpu::open(ordinal, &info, memory, imitation)
            .map_err(|error| problem(&error, &format!("{description}: ")))?;
        Ok(Arc::new(Cuda {
            gpu: Arc::new(gpu),
            info,
            description,
            timings: match imitation {
                Some(Imitation::Card(_)) => None,
                _ => Some(Mutex::default()),
            },
        }) as _)
    })
}

/// What an error means while a GPU is opened. Even the CUDA context may find no room.
fn problem(error: &DeviceError, prefix: &str) -> GpuProblem {
    let text = format!("{prefix}{error}");
    match error {
        DeviceError::OutOfMemory { .. } => GpuProblem::TooLittleMemory(text),
        DeviceError::Cuda(cause) if cause.kind() == CudaErrorKind::OutOfMemory => {
            GpuProblem::TooLittleMemory(text)
        }
        _ => GpuProblem::Driver(text),
    }
}

fn describe(info: &DeviceInfo, address: &str) -> String {
    format!(
        "{} at {address} (sm_{}, {} GiB, driver for CUDA {}.{}; built for {ARCHITECTURES})",
        info.name,
        info.architecture,
        info.total_bytes >> 30,
        info.driver / 1000,
        info.driver % 1000 / 10,
    )
}

struct Cuda {
    gpu: Arc<Gpu>,
    info: DeviceInfo,
    description: String,
    /// A GPU that imitates a card has none, since its kernels' times are not that card's.
    timings: Option<Mutex<TimingHistory>>,
}

impl Device for Cuda {
    fn description(&self) -> String {
        format!("cuda:{}, {}", self.gpu.ordinal(), self.description)
    }

    fn memory_in_use(&self) -> Option<u64> {
        let info = device_info(self.gpu.ordinal()).ok()?;
        Some((info.total_bytes - info.free_bytes) as u64)
    }

    fn memory(&self) -> Option<DeviceMemory> {
        Some(DeviceMemory {
            ordinal: self.gpu.ordinal(),
            total: self.info.total_bytes as u64,
            budget: self.gpu.memory.attainable() as u64,
            used: self.gpu.memory.used() as u64,
        })
    }

    fn host_bytes_per_proof(&self, _: &KeyShape, _: usize) -> usize {
        0
    }

    fn profile(&self) -> Result<Option<GpuProfile>, DeviceError> {
        self.gpu.profile().map(Some)
    }

    fn time_kernels(&self, token: &JobToken) -> Result<Option<DeviceLimits>, DeviceError> {
        if let Some(history) = &self.timings {
            let timing = timing::time_kernels(&self.gpu, token)?;
            let mut history = history.lock();
            self.gpu.set_limits(history.add(timing, self.gpu.limits()));
        }
        Ok(Some(self.gpu.limits()))
    }

    fn has_sound_kernels(&self, token: &JobToken) -> Result<bool, DeviceError> {
        for form in [KeyForm::Stock, KeyForm::Derived] {
            let sample = trial::sample(&crate::host::Host::default(), form)?;
            for trial in Trial::all(self.gpu.limits()) {
                let load =
                    |request: LoadRequest<'_>| CudaKey::on_trial(self.gpu.clone(), request, trial);
                if !trial::gives_known_answer(&sample, &sample.with_request(token, load)?, token)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn set_arena(
        &self,
        size: ArenaSize,
        host: &Budget,
        token: &JobToken,
    ) -> Result<(), DeviceError> {
        self.gpu.set_arena(size, host, token)
    }

    fn load(&self, request: LoadRequest<'_>) -> Result<Box<dyn LoadedKey>, DeviceError> {
        match CudaKey::new(self.gpu.clone(), request) {
            Ok(key) => Ok(Box::new(key)),
            Err(error) => Err(self.gpu.memory.classify(error)),
        }
    }

    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError> {
        Ok(Box::new(DeviceTables::new(self.gpu.clone(), count)?))
    }

    fn g1_ntt(&self) -> &dyn G1Ntt {
        &*self.gpu
    }
}

impl<G: CudaGroup> Compute<G> for Cuda {
    fn msm(
        &self,
        job: &JobToken,
        bases: &[G],
        scalars: &[G::Scalar],
    ) -> Result<G::Curve, DeviceError> {
        check_lengths(bases.len(), scalars.len())?;
        let [bases, scalars] = [bytes_of(bases), bytes_of(scalars)].map(Operand::OnHost);
        multiply::<G>(&self.gpu, bases, scalars, job)
    }

    fn load_bases(&self, bases: &[G]) -> Result<Box<dyn LoadedBases<G>>, DeviceError> {
        Ok(Box::new(DeviceBases::new(self.gpu.clone(), bases)?))
    }

    fn ntt(
        &self,
        job: &JobToken,
        values: &mut [G::Scalar],
        direction: Direction,
    ) -> Result<(), DeviceError> {
        let log_n = log_size(values.len())?;
        let inverse = direction == Direction::Inverse;
        let scale = if inverse {
            inverse_power_of_two(log_n)
        } else {
            G::Scalar::ONE
        };
        let values = bytes_of_mut(values);
        self.gpu.on_main_lane(values.len(), job, |lane| {
            let stream = &lane.compute;
            lane.roots.prepare::<G::Scalar>(stream)?;
            let data = lane.arena.slice().get(0..values.len())?;
            stream.upload(data, values)?;
            stream.ntt(G::CURVE, data, lane.roots.get::<G::Scalar>(), inverse)?;
            stream.reorder(G::CURVE, data, bytes_of(&[scale]))?;
            Ok(stream.download(values, data)?)
        })
    }
}
