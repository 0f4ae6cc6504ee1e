//! Recursive transforms in which each half-size subproblem has a single twiddle.

use ff::PrimeField;
use rayon::prelude::*;

use crate::groups::{inverse_power_of_two, quotient_scales};
use crate::Direction;

/// The fewest elements that are worth a parallel task of their own.
const TASK: usize = 1 << 11;

/// Entry k is the root of order `2·count`, or its inverse, to the power of k with its bits reversed.
fn twiddles<F: PrimeField>(count: usize, direction: Direction) -> Vec<F> {
    let mut table = vec![F::ONE; count.max(1)];
    for level in 0..table.len().ilog2() {
        let root: F = direction.root(level + 2);
        let (known, rest) = table.split_at_mut(1 << level);
        let pairs = rest.par_iter_mut().zip(known).with_min_len(TASK);
        pairs.for_each(|(new, known)| *new = *known * root);
    }
    table
}

/// From natural order to bit-reversed if `SPLIT`; otherwise the transpose, which goes back.
fn recurse<F: PrimeField, const SPLIT: bool>(values: &mut [F], twiddles: &[F], node: usize) {
    if values.len() < 2 {
        return;
    }
    let parallel = values.len() > TASK;
    let (low, high) = values.split_at_mut(values.len() / 2);
    let twiddle = &twiddles[node];
    let butterfly = |(low, high): (&mut F, &mut F)| {
        if SPLIT {
            *high *= twiddle;
        }
        let mut difference = *low;
        difference -= &*high;
        *low += &*high;
        if !SPLIT {
            difference *= twiddle;
        }
        *high = difference;
    };
    let butterflies = |low: &mut [F], high: &mut [F]| match parallel {
        true => low
            .par_iter_mut()
            .zip(high)
            .with_min_len(TASK)
            .for_each(butterfly),
        false => low.iter_mut().zip(high).for_each(butterfly),
    };

    if SPLIT {
        butterflies(low, high);
    }
    let mut left = || recurse::<F, SPLIT>(low, twiddles, 2 * node);
    let mut right = || recurse::<F, SPLIT>(high, twiddles, 2 * node + 1);
    if parallel {
        rayon::join(left, right);
    } else {
        left();
        right();
    }
    if !SPLIT {
        butterflies(low, high);
    }
}

/// The lowest `bits` bits of `index`, in reverse order.
pub(super) fn reverse_bits(index: usize, bits: u32) -> usize {
    index.reverse_bits().unbounded_shr(usize::BITS - bits)
}

fn undo_bit_reversal<F>(values: &mut [F], log_n: u32) {
    for i in 1..values.len() {
        let j = reverse_bits(i, log_n);
        if i < j {
            values.swap(i, j);
        }
    }
}

fn multiply<F: PrimeField>(values: &mut [F], factors: &[F]) {
    let pairs = values.par_iter_mut().zip(factors).with_min_len(TASK);
    pairs.for_each(|(value, factor)| *value *= factor);
}

pub(super) fn transform<F: PrimeField>(values: &mut [F], log_n: u32, direction: Direction) {
    recurse::<F, true>(values, &twiddles(values.len() / 2, direction), 0);
    undo_bit_reversal(values, log_n);
    if direction == Direction::Inverse {
        let scale: F = inverse_power_of_two(log_n);
        values.par_iter_mut().for_each(|value| *value *= scale);
    }
}

/// The n − 1 coefficients of `(a·b − c) / (Xⁿ − 1)`, given `a` and `b` on the domain.
///
/// There `c = a·b`, so matrix C is never needed. With `d` the interpolant of `a·b` on the coset
/// of `g`, the quotient is `(d − c) / (gⁿ − 1)`.
pub(super) fn quotient<F: PrimeField>(mut a: Vec<F>, mut b: Vec<F>) -> Vec<F> {
    let n = a.len();
    let log_n = a.len().ilog2();
    // With g of order 2n, these are also the powers of g and of 1/g in bit-reversed order.
    let forward = twiddles(n, Direction::Forward);
    let inverse = twiddles(n, Direction::Inverse);
    let interpolate = |values: &mut [F]| recurse::<F, true>(values, &inverse, 0);

    let mut c = a.clone();
    multiply(&mut c, &b);
    interpolate(&mut c);
    for rows in [&mut a, &mut b] {
        interpolate(rows);
        multiply(rows, &forward);
        recurse::<F, false>(rows, &forward, 0);
    }
    let mut d = a;
    multiply(&mut d, &b);
    interpolate(&mut d);
    multiply(&mut d, &inverse);

    let [d_scale, c_scale] = quotient_scales::<F>(log_n);
    let pairs = d.par_iter_mut().zip(c);
    pairs.for_each(|(d, c)| *d = *d * d_scale - c * c_scale);
    undo_bit_reversal(&mut d, log_n);
    d.truncate(n - 1);
    d
}

/// The scalars `Da∘b + a∘Db` for a derived key's query H, where D is `X·d/dX` on evaluations:
/// `Dv = NTT(i·INTT(v)ᵢ)`. The reference has already been subtracted from `a` and `b`.
pub(super) fn derived_scalars<F: PrimeField>(mut a: Vec<F>, b: Vec<F>) -> Vec<F> {
    let log_n = a.len().ilog2();
    let forward = twiddles(a.len() / 2, Direction::Forward);
    let inverse = twiddles(a.len() / 2, Direction::Inverse);
    let over_n: F = inverse_power_of_two(log_n);
    let differentiate = |values: &mut [F]| {
        recurse::<F, true>(values, &inverse, 0);
        let coefficients = values.par_iter_mut().enumerate().with_min_len(TASK);
        coefficients.for_each(|(position, coefficient)| {
            *coefficient *= F::from(reverse_bits(position, log_n) as u64) * over_n;
        });
        recurse::<F, false>(values, &forward, 0);
    };

    let mut scalars = b.clone();
    differentiate(&mut scalars);
    multiply(&mut scalars, &a);
    differentiate(&mut a);
    let terms = scalars.par_iter_mut().zip(a).zip(b).with_min_len(TASK);
    terms.for_each(|((scalar, da), b)| *scalar += da * b);
    scalars
}
