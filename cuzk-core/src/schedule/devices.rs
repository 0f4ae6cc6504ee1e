//! A device with its workers and its health.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_gpu::{Device, JobToken};
use ff::Field;
use group::{Curve, Group as _};
use rand::rngs::OsRng;

use super::gate::{Gate, Permit};
use super::{lock, Job, Program, Scheduler};
use crate::timeline::{Event, Stage};
use crate::{DeviceError, Direction, Error, Group, Priority};

pub(crate) struct Station {
    pub device: Arc<dyn Device>,
    /// A key for an urgent job loads beside one for a less urgent.
    pub loads: Gate,
    /// Why the device was taken out of service, and whether that was an error of its driver.
    pub fault: OnceLock<(String, bool)>,
    workers: Gate,
    idle_workers: Arc<Mutex<Vec<usize>>>,
    assigned: Arc<AtomicUsize>,
}

/// Counts a partition as a station's, from when it is sent there until it leaves.
pub(super) struct Assignment {
    pub station: usize,
    count: Arc<AtomicUsize>,
}

pub(super) struct Worker {
    pub number: usize,
    idle: Arc<Mutex<Vec<usize>>>,
    _permit: Permit,
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        lock(&self.idle).push(self.number);
    }
}

impl Station {
    /// Beside the `workers`, one more takes only critical jobs.
    pub fn new(device: Arc<dyn Device>, workers: usize) -> Self {
        Self {
            device,
            loads: Gate::new("loading", [1, 1, 2, 3]),
            fault: OnceLock::new(),
            workers: Gate::new("workers", [workers, workers, workers, workers + 1]),
            idle_workers: Arc::new(Mutex::new((0..=workers).rev().collect())),
            assigned: Arc::default(),
        }
    }

    pub(super) async fn worker(&self, token: &JobToken) -> Result<Worker, Error> {
        let _permit = self.workers.take(1, token).await?;
        let number = lock(&self.idle_workers).pop().unwrap_or_default();
        let idle = self.idle_workers.clone();
        Ok(Worker {
            number,
            idle,
            _permit,
        })
    }
}

impl Scheduler {
    pub fn in_service(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.stations.len()).filter(|&index| self.stations[index].fault.get().is_none())
    }

    /// Picks the station with the least work, and not `avoid` if there is another. An urgent job
    /// overtakes that work anyway, so it would rather not wait for its key.
    pub(super) fn assign(
        &self,
        program: &Program,
        token: &JobToken,
        avoid: Option<usize>,
    ) -> Result<Assignment, Error> {
        let cost = |&index: &usize| {
            let must_load = program.placement(index).is_none();
            let work = self.stations[index].assigned.load(Ordering::Relaxed);
            (
                Some(index) == avoid,
                must_load && token.priority() >= Priority::High,
                work,
                must_load,
            )
        };
        let station = self.in_service().min_by_key(cost).ok_or(Error::NoDevice)?;
        let count = self.stations[station].assigned.clone();
        count.fetch_add(1, Ordering::Relaxed);
        Ok(Assignment { station, count })
    }
}

impl Job {
    /// Takes a device out of service if it fails a known-answer test, and for no other reason:
    /// otherwise strangers' requests could. The job does not wait for the verdict.
    pub(super) fn examine(self: Arc<Self>, index: usize) {
        tokio::task::spawn_blocking(move || {
            let station = &self.scheduler.stations[index];
            let device = Some(index);
            let _span = self.scheduler.config.span(Event {
                device,
                ..self.event(Stage::SelfTest)
            });
            let _ = match known_answers(&*station.device) {
                Ok(true) | Err(DeviceError::OutOfMemory { .. }) => Ok(()),
                Ok(false) => station
                    .fault
                    .set(("it gave a wrong answer in a self-test".into(), false)),
                Err(error) => station.fault.set((error.to_string(), true)),
            };
        });
    }
}

fn known_answers(device: &dyn Device) -> Result<bool, DeviceError> {
    let scalars: Vec<Scalar> = (0..1 << 10).map(|_| Scalar::random(OsRng)).collect();
    let (mut theirs, mut ours) = (scalars.clone(), scalars.clone());
    G1Affine::on(device).ntt(&mut theirs, Direction::Forward)?;
    G1Affine::on(&*cuzk_gpu::cpu()).ntt(&mut ours, Direction::Forward)?;
    Ok(theirs == ours
        && multiplies::<G1Affine>(device, &scalars)?
        && multiplies::<G2Affine>(device, &scalars)?)
}

/// With the bases `G, 2G, 3G, …`, the sum is a known multiple of `G`.
fn multiplies<G: Group<Scalar = Scalar>>(
    device: &dyn Device,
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
    Ok(G::on(device).msm(&bases, scalars)? == generator * factor)
}
