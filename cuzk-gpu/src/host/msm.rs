//! Pippenger's method with signed digits and affine buckets.

use cuzk_synth::{BitVec, RankedSet};
use ff::PrimeField;
use group::Group as _;
use rayon::prelude::*;

use super::affine::Buckets;
use crate::Group;

/// Wider windows save additions, but their buckets fall out of the cache.
const WIDEST_WINDOW: usize = 17;

/// `Σ scalars[i] · base(i)`, leaving out the scalars without a base.
pub(super) fn msm<'a, G: Group>(
    scalars: &[G::Scalar],
    base: impl Fn(usize) -> Option<&'a G> + Sync,
) -> G::Curve {
    // Each window is a task; with many threads, so is each part of the scalars.
    let parts = rayon::current_num_threads().div_ceil(8);
    let part_size = scalars.len().div_ceil(parts).max(1);
    let windows = |width: usize| (G::Scalar::NUM_BITS as usize + 1).div_ceil(width);
    let cost = |&width: &usize| windows(width) * (part_size + (6 << (width - 1)));
    let width = (2..=WIDEST_WINDOW)
        .min_by_key(cost)
        .unwrap_or(WIDEST_WINDOW);

    let bytes: Vec<_> = scalars.par_iter().map(PrimeField::to_repr).collect();
    let window_sum = |window: usize, part: usize, bytes: &[<G::Scalar as PrimeField>::Repr]| {
        let mut buckets = Buckets::<G>::new(1 << (width - 1));
        for (i, bytes) in bytes.iter().enumerate() {
            let digit = booth_digit(bytes.as_ref(), window * width, width);
            if let Some(base) = base(part * part_size + i).filter(|_| digit != 0) {
                buckets.add(digit.unsigned_abs() as usize - 1, base, digit < 0);
            }
        }
        let mut weighted = G::Curve::identity();
        buckets.suffix_sums(|sum| weighted += sum);
        weighted
    };
    let sums: Vec<G::Curve> = (0..windows(width))
        .into_par_iter()
        .with_max_len(1)
        .map(|window| {
            let parts = bytes.par_chunks(part_size).enumerate();
            parts
                .map(|(part, bytes)| window_sum(window, part, bytes))
                .sum()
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

/// The sum of the bases of the columns that are in both `ones` and `density`.
pub(super) fn bit_sum<G: Group>(bases: &[G], density: &RankedSet, ones: &BitVec) -> G::Curve {
    const WORDS_PER_TASK: usize = 1 << 13;
    let task = |(task, words): (usize, &[u64])| {
        let lanes = words.len().min(1 << 11);
        let mut buckets = Buckets::<G>::new(lanes);
        let first = 64 * WORDS_PER_TASK * task;
        let columns = (first..ones.len().min(first + 64 * words.len())).filter(|&c| ones.get(c));
        for (i, rank) in columns
            .filter_map(|column| density.rank(column))
            .enumerate()
        {
            buckets.add(i % lanes, &bases[rank], false);
        }
        buckets.suffix_sums(|_| ())
    };
    ones.words()
        .par_chunks(WORDS_PER_TASK)
        .enumerate()
        .map(task)
        .sum()
}
