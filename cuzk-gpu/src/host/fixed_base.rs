//! Multiples of the generators, from tables of each window's multiples.

use blstrs::{G1Affine, G2Affine, Scalar};
use group::{Curve, Group as _, UncompressedEncoding};
use rayon::prelude::*;

use crate::math::affine::{add_batch, Coordinate};
use crate::math::curves::Xy;
use crate::{DeviceError, FixedBase, Group, Query};

/// Entry `w·2^width + d` of each table is `d·2^(w·width)` times the generator.
pub(crate) struct Tables {
    width: usize,
    pub g1: Vec<G1Affine>,
    pub g2: Vec<G2Affine>,
}

impl Tables {
    /// Wide tables halve the work of each point, which pays only for many points.
    pub fn new(count: usize) -> Self {
        let width = if count > 1 << 19 { 16 } else { 8 };
        let (g1, g2) = rayon::join(|| table(width), || table(width));
        Self { width, g1, g2 }
    }
}

fn table<G: Group>(width: usize) -> Vec<G> {
    let window = |window: usize| {
        let mut power = (0..window * width).fold(G::Curve::generator(), |point, _| point.double());
        let mut entries: Vec<Xy<G>> = vec![Default::default()];
        for _ in 0..width {
            let step = power.to_affine().xy();
            let half = entries.len();
            entries.extend_from_within(..);
            entries[half] = step;
            let mut pending = (half + 1..2 * half).map(|index| (index, step)).collect();
            add_batch(&mut entries, &mut pending);
            power = power.double();
        }
        entries.into_iter().map(|(x, y)| G::from_xy(x, y))
    };
    (0..256 / width)
        .into_par_iter()
        .flat_map_iter(window)
        .collect()
}

/// A partial sum is a smaller multiple than the next term and their sum is below the group's
/// order, so the two never share an x.
fn multiply<G: Group + UncompressedEncoding>(
    table: &[G],
    width: usize,
    scalars: &[Scalar],
) -> Vec<u8> {
    let batch = |scalars: &[Scalar]| {
        let bytes: Vec<[u8; 32]> = scalars.iter().map(Scalar::to_bytes_le).collect();
        let mut sums: Vec<Xy<G>> = vec![Default::default(); scalars.len()];
        let mut pending = Vec::with_capacity(scalars.len());
        for (window, multiples) in table.chunks(1 << width).enumerate() {
            for (index, bytes) in bytes.iter().enumerate() {
                let digit = &bytes[window * width / 8..][..width / 8];
                let digit = digit
                    .iter()
                    .rev()
                    .fold(0, |high, &byte| high << 8 | usize::from(byte));
                if digit != 0 {
                    pending.push((index, multiples[digit].xy()));
                }
            }
            pending.retain(|&(index, point)| {
                let started = !sums[index].1.marks_identity();
                if !started {
                    sums[index] = point;
                }
                started
            });
            add_batch(&mut sums, &mut pending);
        }
        let mut encoded = Vec::new();
        for (x, y) in sums {
            encoded.extend_from_slice(G::from_xy(x, y).to_uncompressed().as_ref());
        }
        encoded
    };
    scalars
        .par_chunks(1024)
        .map(batch)
        .collect::<Vec<_>>()
        .concat()
}

impl FixedBase for Tables {
    fn multiply(&self, query: Query, scalars: &[Scalar]) -> Result<Vec<u8>, DeviceError> {
        Ok(match query {
            Query::BG2 => multiply(&self.g2, self.width, scalars),
            _ => multiply(&self.g1, self.width, scalars),
        })
    }
}
