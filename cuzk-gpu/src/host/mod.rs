//! The host's processors as a device.

pub(crate) mod fixed_base;
mod g1_ntt;
pub(crate) mod g2;
mod key;

use std::sync::Arc;

use ff::PrimeField;

use crate::device::lease::Leased;
use crate::error::{check_lengths, log_size};
use crate::math::msm::{self, Parallelism};
use crate::math::ntt;
use crate::{
    ArenaSize, Budget, Compute, Device, DeviceError, DeviceLimits, DeviceMemory, Direction,
    FixedBase, G1Ntt, GpuProfile, Group, JobToken, KeyShape, LoadRequest, LoadedBases, LoadedKey,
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

    fn profile(&self) -> Result<Option<GpuProfile>, DeviceError> {
        Ok(None)
    }

    fn time_kernels(&self, _: &JobToken) -> Result<Option<DeviceLimits>, DeviceError> {
        Ok(None)
    }

    /// Its proofs use the same MSM and NTT as [`Compute`] does.
    fn has_sound_kernels(&self, _: &JobToken) -> Result<bool, DeviceError> {
        Ok(true)
    }

    /// Each proof allocates its own working memory.
    fn set_arena(&self, _: ArenaSize, _: &Budget, _: &JobToken) -> Result<(), DeviceError> {
        Ok(())
    }

    fn load(&self, request: LoadRequest<'_>) -> Result<Box<dyn LoadedKey>, DeviceError> {
        Ok(Box::new(key::HostKey::load(self.leases.clone(), request)?))
    }

    fn fixed_base(&self, count: usize) -> Result<Box<dyn FixedBase>, DeviceError> {
        Ok(Box::new(fixed_base::Tables::new(count)))
    }

    fn g1_ntt(&self) -> &dyn G1Ntt {
        &g1_ntt::HostG1Ntt
    }
}

impl<G: Group> Compute<G> for Host {
    fn msm(
        &self,
        _: &JobToken,
        bases: &[G],
        scalars: &[G::Scalar],
    ) -> Result<G::Curve, DeviceError> {
        msm_on_cpu(bases, scalars)
    }

    fn load_bases(&self, bases: &[G]) -> Result<Box<dyn LoadedBases<G>>, DeviceError> {
        Ok(Box::new(bases.to_vec()))
    }

    fn ntt(
        &self,
        _: &JobToken,
        values: &mut [G::Scalar],
        direction: Direction,
    ) -> Result<(), DeviceError> {
        ntt_on_cpu(values, direction)
    }
}

impl<G: Group> LoadedBases<G> for Vec<G> {
    fn msm(&self, _: &JobToken, scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError> {
        msm_on_cpu(&self[..scalars.len().min(self.len())], scalars)
    }
}

/// `Σ scalars[i] · bases[i]`, on the threads of the current pool.
pub fn msm_on_cpu<G: Group>(bases: &[G], scalars: &[G::Scalar]) -> Result<G::Curve, DeviceError> {
    check_lengths(bases.len(), scalars.len())?;
    Ok(msm::msm(scalars, Parallelism::Pooled, |i| Some(&bases[i])))
}

/// An NTT in place, on the threads of the current pool.
pub fn ntt_on_cpu<F: PrimeField>(
    values: &mut [F],
    direction: Direction,
) -> Result<(), DeviceError> {
    ntt::transform(values, log_size(values.len())?, direction);
    Ok(())
}
