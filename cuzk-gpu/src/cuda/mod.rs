//! A GPU as a device. Keys and circuits stay on it; a proof sends only its packed witness.

mod circuit;
mod fixed_base;
mod key;
mod lease;
mod msm;
mod plain;
mod points;

use std::sync::Arc;

use cuzk_ffi::{device_count, device_info, BaseOrder, Curve, DeviceInfo, ARCHITECTURES};
use ff::Field;

use self::lease::{aligned, take, Gpu, Workspace};
use self::msm::{Msm, RESULT_BYTES};
use self::plain::{bytes_of, bytes_of_mut, CudaGroup};
use crate::device::{check_lengths, log_size};
use crate::groups::inverse_power_of_two;
use crate::{
    Compute, Device, DeviceError, Direction, FixedBase, KeyShape, KeySource, LoadedKey, Query,
};

pub(crate) fn is_present() -> bool {
    device_count().is_ok_and(|count| count > 0)
}

pub(crate) fn open(ordinal: u32) -> Result<Arc<dyn Device>, DeviceError> {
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
    let gpu = Arc::new(Gpu::new(ordinal)?);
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
        source: &dyn KeySource,
    ) -> Result<Box<dyn LoadedKey>, DeviceError> {
        Ok(Box::new(key::ResidentKey::load(
            self.gpu.clone(),
            shape,
            source,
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
        let mut lease = self.gpu.lease();
        let msm = Msm::<G>::plan(lease.stream(), scalars.len())?;
        let (bases, scalars) = (bytes_of(bases), bytes_of(scalars));
        let bytes =
            RESULT_BYTES + aligned(bases.len()) + aligned(scalars.len()) + msm.scratch_bytes();
        let Workspace {
            stream, mut free, ..
        } = lease.workspace::<G::Scalar>(bytes)?;

        let [mut results, on_bases, on_scalars] =
            [RESULT_BYTES, bases.len(), scalars.len()].map(|bytes| take(&mut free, bytes));
        stream.upload(on_bases, bases)?;
        stream.upload(on_scalars, scalars)?;
        let pending = msm.queue(
            stream,
            &mut results,
            (on_bases, BaseOrder::Natural),
            on_scalars,
            free,
        )?;
        Ok(pending.download(stream)?.total())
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
        let mut lease = self.gpu.lease();
        let Workspace {
            stream,
            mut free,
            roots,
        } = lease.workspace::<G::Scalar>(values.len())?;

        let data = take(&mut free, values.len());
        stream.upload(data, values)?;
        stream.ntt(G::CURVE, data, roots, inverse, bytes_of(&[scale]))?;
        Ok(stream.download(values, data)?)
    }
}
