//! A GPU as a device. Circuits stay on it, and as much of each key as fits; a proof sends its
//! packed witness and the rest of the key.

mod circuit;
mod fixed_base;
mod gpu;
mod key;
mod loading;
mod msm;
mod plain;
mod run;
mod schedule;

use std::sync::Arc;

use cuzk_ffi::{
    device_count, device_info, Bases, Curve, DeviceInfo, MsmSize, Scalars, ARCHITECTURES,
};
use ff::Field;

use self::gpu::{aligned, take, Gpu, Workspace};
use self::msm::{PartialSums, RESULT_BYTES};
use self::plain::{bytes_of, bytes_of_mut, CudaGroup};
use crate::device::{check_lengths, log_size};
use crate::groups::inverse_power_of_two;
use crate::{
    Compute, Device, DeviceError, Direction, FixedBase, KeyShape, KeySource, LoadTerms, LoadedKey,
    Query, Turn,
};

pub(crate) fn count() -> u32 {
    device_count().unwrap_or(0)
}

pub(crate) fn open(ordinal: u32, memory_cap: usize) -> Result<Arc<dyn Device>, DeviceError> {
    let unavailable = |reason: String| DeviceError::Unavailable { ordinal, reason };
    let count = device_count().map_err(|error| unavailable(error.to_string()))?;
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
    let gpu = Arc::new(Gpu::new(ordinal, info.free_bytes.min(memory_cap))?);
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

    fn load(
        &self,
        shape: Arc<KeyShape>,
        source: Arc<dyn KeySource>,
        terms: LoadTerms<'_>,
    ) -> Result<Box<dyn LoadedKey>, DeviceError> {
        Ok(Box::new(key::CudaKey::load(
            self.gpu.clone(),
            shape,
            source,
            terms,
        )?))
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
        let count = scalars.len();
        let size = MsmSize {
            curve: G::CURVE,
            total: count,
            step: count.max(1),
            bucket_bytes: usize::MAX,
        };
        let plan = self.gpu.planner.plan_msm(&size)?;
        let (bases, scalars) = (bytes_of(bases), bytes_of(scalars));
        let bytes =
            RESULT_BYTES + aligned(bases.len()) + aligned(scalars.len()) + plan.scratch_bytes;
        let mut lane = self.gpu.main.lease(&Turn::default())?;
        let Workspace {
            stream, mut free, ..
        } = lane.workspace::<G::Scalar>(bytes)?;

        let [results, points, values] =
            [RESULT_BYTES, bases.len(), scalars.len()].map(|bytes| take(&mut free, bytes));
        stream.upload(points, bases)?;
        stream.upload(values, scalars)?;
        let terms = (Scalars::Natural(values), 0..count);
        stream.msm_step(&size, Bases { points, first: 0 }, terms, false, free)?;
        stream.msm_finish(&size, results, free)?;
        let mut sums = PartialSums::<G>::default();
        sums.download(stream, results, &plan.shifts)?;
        Ok(sums.total())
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
        let mut lane = self.gpu.main.lease(&Turn::default())?;
        let Workspace {
            stream,
            mut free,
            roots,
            ..
        } = lane.workspace::<G::Scalar>(values.len())?;

        let data = take(&mut free, values.len());
        stream.upload(data, values)?;
        stream.ntt(G::CURVE, data, roots, inverse, bytes_of(&[scale]))?;
        Ok(stream.download(values, data)?)
    }
}
