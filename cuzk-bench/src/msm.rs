//! A Pallas MSM whose answer is known, so that any contender can be timed and checked.

use std::time::Instant;

use anyhow::{ensure, Result};
use ff::Field;
use group::prime::PrimeCurveAffine;
use group::{Curve, Group};
use pasta_curves::pallas::{Affine, Point, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

const RUNS: usize = 5;
const TERMS_PER_TASK: usize = 1 << 12;

/// The median time of `msm` on `2^log_size` terms in host memory, after one run to warm up.
pub fn seconds(log_size: u32, msm: impl Fn(&[Affine], &[Scalar]) -> Result<Point>) -> Result<f64> {
    let (bases, logarithms) = known_terms::<Affine>(log_size)?;
    let scalars: Vec<Scalar> = logarithms
        .par_iter()
        .map(|logarithm| logarithm.square())
        .collect();
    let logarithm: Scalar = scalars.par_iter().zip(logarithms).map(|(s, l)| s * l).sum();
    let expected = Point::generator() * logarithm;

    let mut times = Vec::new();
    for _ in 0..=RUNS {
        let start = Instant::now();
        let sum = msm(&bases, &scalars)?;
        times.push(start.elapsed().as_secs_f64());
        ensure!(sum == expected, "the sum is wrong");
    }
    times[1..].sort_by(f64::total_cmp);
    Ok(times[1 + RUNS / 2])
}

/// `2^log_size` different bases, and their logarithms.
pub(crate) fn known_terms<G: PrimeCurveAffine>(log_size: u32) -> Result<(Vec<G>, Vec<G::Scalar>)> {
    ensure!(log_size <= 30, "at most 2^30 terms");
    let mut bases = vec![G::identity(); 1 << log_size];
    let mut logarithms = vec![G::Scalar::ZERO; 1 << log_size];
    let tasks = bases
        .par_chunks_mut(TERMS_PER_TASK)
        .zip(logarithms.par_chunks_mut(TERMS_PER_TASK));
    tasks.enumerate().for_each(|(task, (bases, logarithms))| {
        let rng = &mut ChaCha8Rng::seed_from_u64(task as u64);
        let [mut logarithm, step] = [(); 2].map(|()| G::Scalar::random(&mut *rng));
        let mut point = G::generator() * logarithm;
        let stride = G::generator() * step;
        let mut points = Vec::new();
        for place in logarithms {
            *place = logarithm;
            points.push(point);
            (point, logarithm) = (point + stride, logarithm + step);
        }
        G::Curve::batch_normalize(&points, bases);
    });
    Ok((bases, logarithms))
}
