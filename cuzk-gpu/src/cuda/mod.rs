//! A GPU as a device. Circuits stay on it, and as much of each key as fits; a proof sends its
//! packed witness and the rest of the key.

mod bare;
mod circuit;
mod fixed_base;
mod gpu;
mod key;
mod loading;
mod msm;
mod plain;
mod run;
mod schedule;
mod session;
mod shared;
mod steps;

use std::sync::Arc;

use cuzk_ffi::{device_count, device_info, Curve, DeviceInfo, ARCHITECTURES};
use ff::Field;

pub use self::bare::Kernels;
use self::gpu::{take, Gpu, Workspace};
use self::msm::{multiply, Terms};
use self::plain::{bytes_of, bytes_of_mut, CudaGroup};
use crate::device::{check_lengths, log_size};
use crate::groups::inverse_power_of_two;
use crate::{
    Compute, Device, DeviceError, DeviceMemory, Direction, FixedBase, JobToken, KeyShape,
    KeySource, LoadRequest, LoadedKey, Placement, Query,
};

pub(crate) fn count() -> u32 {
    device_count().unwrap_or(0)
}

pub(crate) fn open(ordinal: u32, memory_cap: usize) -> Result<Arc<dyn Device>, DeviceError> {
    let unavailable = |reason: String| DeviceError::Unavailable { ordinal, reason };
    let count = device_count()
        .map_err(|error| unavailable(format!("{error} (this build is for {ARCHITECTURES})")))?;
    if ordinal >= count {
        return Err(unavailable(format!("there are {count} devices")));
    }
    let info = device_info(ordinal)?;
    if !info.supported {
        return Err(unavailable(format!(
            "this build has no code for {}",
            describe(&info)
        )));
    }
    let gpu = Gpu::new(ordinal, info.free_bytes.min(memory_cap));
    let gpu = Arc::new(gpu.map_err(|error| unavailable(format!("{}: {error}", describe(&info))))?);
    Ok(Arc::new(Cuda { gpu, info }))
}

fn describe(info: &DeviceInfo) -> String {
    format!(
        "{} (sm_{}, {} GiB, driver for CUDA {}.{}; built for {ARCHITECTURES})",
        info.name,
        info.architecture,
        info.total_bytes >> 30,
        info.driver / 1000,
        info.driver % 1000 / 10,
    )
}

fn curve_of(query: Query) -> Curve {
    match query {
        Query::BG2 => Curve::G2,
        _ => Curve::G1,
    }
}

struct Cuda {
    gpu: Arc<Gpu>,
    info: DeviceInfo,
}

impl Device for Cuda {
    fn description(&self) -> String {
        format!("cuda:{}, {}", self.gpu.ordinal, describe(&self.info))
    }

    fn memory_in_use(&self) -> Option<u64> {
        let info = device_info(self.gpu.ordinal).ok()?;
        Some((info.total_bytes - info.free_bytes) as u64)
    }

    fn memory(&self) -> Option<DeviceMemory> {
        let (total, budget) = (self.info.total_bytes as u64, &self.gpu.budget);
        let (used, free) = (budget.used() as u64, budget.free() as u64);
        Some(DeviceMemory {
            ordinal: self.gpu.ordinal,
            total,
            budget: used + free,
            used,
        })
    }

    fn host_bytes_per_proof(&self, _: &KeyShape, _: usize) -> usize {
        0
    }

    fn load(
        &self,
        shape: Arc<KeyShape>,
        source: Arc<dyn KeySource>,
        request: LoadRequest<'_>,
    ) -> Result<Box<dyn LoadedKey>, DeviceError> {
        Ok(Box::new(key::CudaKey::load(
            self.gpu.clone(),
            shape,
            source,
            request,
        )?))
    }

    fn plan(&self, shape: &KeyShape, request: LoadRequest<'_>) -> Result<Placement, DeviceError> {
        key::placement(&self.gpu, shape, request)
    }

    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError> {
        Ok(Box::new(fixed_base::DeviceTables::new(
            self.gpu.clone(),
            count,
        )?))
    }
}

impl<G: CudaGroup> Compute<G> for Cuda {
    fn msm(&self, bases: &[G], scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError> {
        check_lengths(bases.len(), scalars.len())?;
        multiply(&self.gpu, Terms::OnHost(bases, scalars))
    }

    fn ntt(&self, values: &mut [G::Scalar], direction: Direction) -> Result<(), DeviceError> {
        let log_n = log_size(values.len())?;
        let inverse = direction == Direction::Inverse;
        let scale = if inverse {
            inverse_power_of_two(log_n)
        } else {
            G::Scalar::ONE
        };
        let values = bytes_of_mut(values);
        let mut lane = self.gpu.main.lease(&JobToken::default())?;
        let Workspace {
            stream,
            mut free,
            roots,
            ..
        } = lane.workspace::<G::Scalar>(values.len())?;

        let data = take(&mut free, values.len());
        stream.upload(data, values)?;
        stream.ntt(G::CURVE, data, roots, inverse)?;
        stream.reorder(G::CURVE, data, bytes_of(&[scale]))?;
        Ok(stream.download(values, data)?)
    }
}
