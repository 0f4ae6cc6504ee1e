//! A Pallas multiplication whose answer is known, so that any contender can be timed and checked.

use std::time::Instant;

use anyhow::{ensure, Result};
use ff::Field;
use group::{Curve, Group};
use pasta_curves::pallas::{Affine, Point, Scalar};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

const RUNS: usize = 5;
const TERMS_PER_TASK: usize = 1 << 12;

/// The median time of `msm` on `2^log_size` terms in host memory, after one run to warm up.
pub fn seconds(log_size: u32, msm: impl Fn(&[Affine], &[Scalar]) -> Result<Point>) -> Result<f64> {
    ensure!(log_size <= 30, "at most 2^30 terms");
    let mut bases = vec![Affine::default(); 1 << log_size];
    let mut scalars = vec![Scalar::ZERO; 1 << log_size];
    let tasks = bases
        .par_chunks_mut(TERMS_PER_TASK)
        .zip(scalars.par_chunks_mut(TERMS_PER_TASK));
    let logarithm: Scalar = tasks
        .enumerate()
        .map(|(task, (b, s))| fill(task as u64, b, s))
        .sum();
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

/// Bases with known logarithms, and random scalars. Returns the logarithm of their product.
fn fill(seed: u64, bases: &mut [Affine], scalars: &mut [Scalar]) -> Scalar {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let [mut logarithm, step] = [(); 2].map(|()| Scalar::random(&mut *rng));
    let (mut point, stride) = (Point::generator() * logarithm, Point::generator() * step);
    let (mut points, mut total) = (Vec::new(), Scalar::ZERO);
    for scalar in scalars {
        *scalar = Scalar::random(&mut *rng);
        total += *scalar * logarithm;
        points.push(point);
        (point, logarithm) = (point + stride, logarithm + step);
    }
    Point::batch_normalize(&points, bases);
    total
}
