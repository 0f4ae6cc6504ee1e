//! The known-answer test of a device that may have failed.

use std::sync::Arc;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::{CudaErrorKind, Device, JobToken};
use ff::Field;
use group::{Curve, Group as _};
use rand::rngs::OsRng;
use tokio::task::JoinHandle;

use super::devices::DeviceFault;
use super::job::Job;
use crate::timeline::Stage;
use crate::{DeviceError, Direction, Group, Priority};

/// Tests a device in the background, and takes it out of service if it gives a wrong answer or its
/// driver has failed for good.
///
/// Nothing else takes a device out of service, so that a client's bad requests cannot.
pub(super) fn spawn_self_test(job: Arc<Job>, device: usize) -> JoinHandle<()> {
    tokio::task::spawn_blocking(move || {
        let state = &job.scheduler.devices[device];
        let _stage = job.start_stage(Stage::SelfTest, Some(device));
        // The test goes before the normal jobs, whose proofs a broken device would spoil.
        let token = JobToken::new(Priority::High);
        let fault = match gives_known_answers(&*state.device, &token) {
            Ok(true) => return,
            Ok(false) => DeviceFault {
                reason: "it gave a wrong answer in a self-test".into(),
                poisoned: false,
            },
            Err(DeviceError::Cuda(error)) if error.kind() == CudaErrorKind::Poisoned => {
                DeviceFault {
                    reason: error.to_string(),
                    poisoned: true,
                }
            }
            Err(error) => return tracing::warn!(device, "cannot test the device: {error}"),
        };
        tracing::error!(device, "the device is out of service: {}", fault.reason);
        state.fault.get_or_init(|| fault);
    })
}

fn gives_known_answers(device: &dyn Device, token: &JobToken) -> Result<bool, DeviceError> {
    let scalars: Vec<Scalar> = (0..1 << 10).map(|_| Scalar::random(OsRng)).collect();
    Ok(ntt_is_right(device, token, &scalars)?
        && msm_is_right::<G1Affine>(device, token, &scalars)?
        && msm_is_right::<G2Affine>(device, token, &scalars)?)
}

fn ntt_is_right(
    device: &dyn Device,
    token: &JobToken,
    scalars: &[Scalar],
) -> Result<bool, DeviceError> {
    let mut on_device = scalars.to_vec();
    let mut on_cpu = scalars.to_vec();
    G1Affine::on(device).ntt_for(token, &mut on_device, Direction::Forward)?;
    G1Affine::on(&*cuzk_gpu::cpu()).ntt(&mut on_cpu, Direction::Forward)?;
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
    Ok(G::on(device).msm_for(token, &bases, scalars)? == generator * factor)
}
