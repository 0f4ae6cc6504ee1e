//! Pippenger's method with signed digits and affine buckets.

use blstrs::Scalar;
use cuzk_synth::{BitVec, RankedSet, Witness};
use ff::PrimeField;
use group::Group as _;
use rayon::prelude::*;

use super::buckets::Buckets;
use super::curves::AffinePoint;
use crate::JobToken;

/// Wider windows save additions, but their buckets fall out of the cache.
const WIDEST_WINDOW: usize = 17;
/// What weighting a bucket costs, in additions of a term.
const BUCKET_COST: usize = 3;
/// Narrow windows are filled together, up to this many buckets, so that their batches are large.
const GROUP_BUCKETS: usize = 1 << 12;

/// Whether a multiplication uses the threads of the current pool, or its caller's alone.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Parallelism {
    Pooled,
    OneThread,
}

impl Parallelism {
    /// The fewest items for a task of a parallel loop.
    fn least_items(self) -> usize {
        match self {
            Self::Pooled => 1,
            Self::OneThread => usize::MAX,
        }
    }
}

/// `Σ scalars[i] · base(i)`, leaving out the scalars without a base.
pub(crate) fn msm<'a, G: AffinePoint>(
    scalars: &[G::Scalar],
    parallelism: Parallelism,
    base: impl Fn(usize) -> Option<&'a G> + Sync,
) -> G::Curve {
    // Each group of windows is a task; with many threads, so is each part of the scalars.
    let threads = rayon::current_num_threads().div_ceil(parallelism.least_items());
    let part_size = scalars.len().div_ceil(threads.div_ceil(8)).max(1);
    let windows = |width: usize| (G::Scalar::NUM_BITS as usize + 1).div_ceil(width);
    let cost = |&width: &usize| windows(width) * (part_size + (BUCKET_COST << (width - 1)));
    let width = (2..=WIDEST_WINDOW)
        .min_by_key(cost)
        .unwrap_or(WIDEST_WINDOW);
    let log_length = width - 1;
    let group_size = (GROUP_BUCKETS >> log_length).clamp(1, windows(width).div_ceil(2 * threads));

    let bytes: Vec<_> = scalars
        .par_iter()
        .with_min_len(parallelism.least_items())
        .map(PrimeField::to_repr)
        .collect();
    let window_sums = |group: &[usize], part: usize, bytes: &[<G::Scalar as PrimeField>::Repr]| {
        let mut buckets = Buckets::<G>::new(group.len() << log_length);
        for (i, bytes) in bytes.iter().enumerate() {
            let Some(base) = base(part * part_size + i) else {
                continue;
            };
            for (position, window) in group.iter().enumerate() {
                let digit = booth_digit(bytes.as_ref(), window * width, width);
                if let Some(bucket) = (digit.unsigned_abs() as usize).checked_sub(1) {
                    buckets.add((position << log_length) + bucket, base, digit < 0);
                }
            }
        }
        buckets.into_weighted_sums(log_length)
    };
    let sums: Vec<G::Curve> = Vec::from_iter(0..windows(width))
        .par_chunks(group_size)
        .with_min_len(parallelism.least_items())
        .with_max_len(1)
        .flat_map_iter(|group| {
            let parts = bytes.par_chunks(part_size).enumerate();
            let of_parts = parts.map(|(part, bytes)| window_sums(group, part, bytes));
            let of_parts: Vec<_> = of_parts.collect();
            (0..group.len()).map(move |position| of_parts.iter().map(|sums| sums[position]).sum())
        })
        .collect();
    sums.iter().rev().fold(G::Curve::identity(), |high, sum| {
        (0..width).fold(high, |point, _| point.double()) + sum
    })
}

/// The digit at bit `first` of a little-endian number. Its top bit counts negative, and the next
/// digit makes up for that, so digits lie within `±2^(width−1)` and need no carry.
#[inline]
fn booth_digit(bytes: &[u8], first: usize, width: usize) -> i32 {
    let read = |from: usize| {
        let word = std::array::from_fn(|i| bytes.get(from / 8 + i).copied().unwrap_or(0));
        u32::from_le_bytes(word) >> (from % 8)
    };
    let with_bit_below = first.checked_sub(1).map_or_else(|| read(0) << 1, read);
    let signed = (with_bit_below << (31 - width)) as i32 >> (31 - width);
    (signed + 1) >> 1
}

/// A query, which has bases for the columns of `density`, times a witness. Once the job is
/// cancelled it ends quickly, with a wrong sum.
pub(crate) fn times_witness<G: AffinePoint<Scalar = Scalar>>(
    (bases, density): (&[G], &RankedSet),
    witness: &Witness<Scalar>,
    parallelism: Parallelism,
    token: &JobToken,
) -> G::Curve {
    let wide = witness.wide().bits().ones();
    let wide: Vec<Option<&G>> = wide
        .map(|column| Some(&bases[density.rank(column)?]))
        .collect();
    let base = |i: usize| wide[i].filter(|_| token.check().is_ok());
    bit_sum(bases, density, witness.ones(), parallelism, token)
        + msm(witness.wide_values(), parallelism, base)
}

/// The sum of the bases of the columns that are in both `ones` and `density`.
fn bit_sum<G: AffinePoint>(
    bases: &[G],
    density: &RankedSet,
    ones: &BitVec,
    parallelism: Parallelism,
    token: &JobToken,
) -> G::Curve {
    const WORDS_PER_TASK: usize = 1 << 13;
    let task = |(task, words): (usize, &[u64])| {
        let lanes = words.len().min(1 << 10);
        let mut buckets = Buckets::<G>::new(lanes);
        let first = 64 * WORDS_PER_TASK * task;
        let columns = (first..ones.len().min(first + 64 * words.len())).filter(|&c| ones.get(c));
        for (i, rank) in columns
            .filter_map(|column| density.rank(column))
            .enumerate()
        {
            buckets.add(i % lanes, &bases[rank], false);
        }
        buckets.into_sums().iter().sum::<G::Curve>()
    };
    ones.words()
        .par_chunks(WORDS_PER_TASK)
        .with_min_len(parallelism.least_items())
        .enumerate()
        .filter(|_| token.check().is_ok())
        .map(task)
        .sum()
}
