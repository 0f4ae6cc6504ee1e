//! The known-answer test of a device that may have failed.

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::{CudaErrorKind, Device, JobToken};
use ff::Field;
use group::{Curve, Group as _};
use rand::rngs::OsRng;

use crate::{DeviceError, Direction, Group, Priority};

/// Why a device was taken out of service.
pub(super) struct DeviceFault {
    pub reason: String,
    /// Whether it was an error of the driver, which lasts until the process ends.
    pub poisoned: bool,
}

/// An error says that the test could not be run, which is no fault of the device.
pub(super) fn find_fault(device: &dyn Device) -> Result<Option<DeviceFault>, DeviceError> {
    // The test goes before the normal jobs, whose proofs a broken device would spoil.
    let (reason, poisoned) = match gives_known_answers(device, &JobToken::new(Priority::High)) {
        Ok(true) => return Ok(None),
        Ok(false) => ("it gave a wrong answer in a self-test".into(), false),
        Err(DeviceError::Cuda(error)) if error.kind() == CudaErrorKind::Poisoned => {
            (error.to_string(), true)
        }
        Err(error) => return Err(error),
    };
    Ok(Some(DeviceFault { reason, poisoned }))
}

fn gives_known_answers(device: &dyn Device, token: &JobToken) -> Result<bool, DeviceError> {
    let scalars: Vec<Scalar> = (0..1 << 10).map(|_| Scalar::random(OsRng)).collect();
    Ok(ntt_is_right(device, token, &scalars)?
        && msm_is_right::<G1Affine>(device, token, &scalars)?
        && msm_is_right::<G2Affine>(device, token, &scalars)?
        && device.has_sound_kernels(token)?)
}

fn ntt_is_right(
    device: &dyn Device,
    token: &JobToken,
    scalars: &[Scalar],
) -> Result<bool, DeviceError> {
    let mut on_device = scalars.to_vec();
    let mut on_cpu = scalars.to_vec();
    G1Affine::on(device).ntt(token, &mut on_device, Direction::Forward)?;
    cuzk_gpu::ntt_on_cpu(&mut on_cpu, Direction::Forward)?;
    Ok(on_device == on_cpu)
}

/// With the bases `G, 2G, 3G, …`, the result of an MSM is a known multiple of `G`.
fn msm_is_right<G: Group<Scalar = Scalar>>(
    device: &dyn Device,
    token: &JobToken,
    scalars: &[Scalar],
) -> Result<bool, DeviceError> {
    let generator = G::Curve::generator();
    let multiples = std::iter::successors(Some(generator), |point| Some(*point + generator));
    let bases: Vec<G> = multiples
        .take(scalars.len())
        .map(|point| point.to_affine())
        .collect();
    let factor: Scalar = scalars
        .iter()
        .zip(1..)
        .map(|(scalar, i)| scalar * Scalar::from(i))
        .sum();
    Ok(G::on(device).msm(token, &bases, scalars)? == generator * factor)
}
