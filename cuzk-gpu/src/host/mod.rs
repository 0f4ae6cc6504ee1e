//! The host's processors as a device.

pub(crate) mod affine;
pub(crate) mod base_sums;
mod buckets;
pub(crate) mod fixed_base;
mod g1_ntt;
pub(crate) mod g2;
#[cfg(target_arch = "x86_64")]
mod ifma;
mod key;
pub(crate) mod large_vectors;
mod msm;
pub(crate) mod ntt;
pub(crate) mod points;

use std::sync::Arc;

use self::msm::Parallelism;
use crate::device::{check_lengths, log_size};
use crate::lease::Leased;
use crate::{
    Compute, Device, DeviceError, DeviceMemory, Direction, FixedBase, Forecast, G1Ntt, Group,
    KeyShape, KeySource, LoadRequest, LoadedKey,
};

#[derive(Default)]
pub(crate) struct Host {
    /// One proof fills all cores, so a second at once would only double the memory. A critical one
    /// has a lease of its own.
    leases: Arc<[Leased<()>; 2]>,
}

impl Device for Host {
    fn description(&self) -> String {
        format!("cpu ({} threads)", rayon::current_num_threads())
    }

    fn memory_in_use(&self) -> Option<u64> {
        None
    }

    fn memory(&self) -> Option<DeviceMemory> {
        None
    }

    /// Three vectors of rows and two of twiddles; later, each wide value's bytes and base.
    fn host_bytes_per_proof(&self, shape: &KeyShape, wide: usize) -> usize {
        (5 * shape.circuit().domain_size()).max(2 * wide) * size_of::<blstrs::Scalar>()
    }

    fn load(
        &self,
        shape: Arc<KeyShape>,
        source: Arc<dyn KeySource>,
        request: LoadRequest<'_>,
    ) -> Result<Box<dyn LoadedKey>, DeviceError> {
        Ok(Box::new(key::HostKey::load(
            self.leases.clone(),
            shape,
            &*source,
            request,
        )?))
    }

    fn plan(&self, shape: &KeyShape, request: LoadRequest<'_>) -> Result<Forecast, DeviceError> {
        let mut forecast = Forecast::default();
        let reservation = request.host.reserve(shape.bytes(request.queries()))?;
        forecast.placement.host = reservation.bytes() as u64;
        Ok(forecast)
    }

    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError> {
        Ok(Box::new(fixed_base::Tables::new(count)))
    }

    fn g1_ntt(&self) -> &dyn G1Ntt {
        &g1_ntt::HostG1Ntt
    }
}

impl<G: Group> Compute<G> for Host {
    fn msm(&self, bases: &[G], scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError> {
        check_lengths(bases.len(), scalars.len())?;
        Ok(msm::msm(scalars, Parallelism::Pooled, |i| Some(&bases[i])))
    }

    fn ntt(&self, values: &mut [G::Scalar], direction: Direction) -> Result<(), DeviceError> {
        ntt::transform(values, log_size(values.len())?, direction);
        Ok(())
    }
}
