//! NTTs over G1 on the host, by radix-2 butterflies in projective coordinates.

use blstrs::{G1Affine, G1Projective, Scalar};
use ff::Field;
use group::Group as _;
use rayon::prelude::*;

use crate::math::ntt::reverse_bits;
use crate::math::points::normalize;
use crate::{DeviceError, G1Ntt, G1Tile, JobToken};

pub(super) struct HostG1Ntt;

/// A multiplication takes as long for 0 and 1 as for any scalar, and those two are common.
fn multiply(point: G1Projective, factor: &Scalar) -> G1Projective {
    if factor.is_zero_vartime() {
        G1Projective::identity()
    } else if *factor == Scalar::ONE || point.is_identity().into() {
        point
    } else {
        point * factor
    }
}

impl G1Ntt for HostG1Ntt {
    fn tile_points(&self) -> usize {
        256 * rayon::current_num_threads().next_power_of_two()
    }

    fn transform(&self, tile: G1Tile<'_>, token: &JobToken) -> Result<(), DeviceError> {
        token.compute(|| {
            let width = tile.points.len() >> tile.log_rows;
            let twiddles = tile.twiddles();
            // Decimation in time takes its rows in bit-reversed order.
            let input = |index: usize| {
                let index = reverse_bits(index / width, tile.log_rows) * width + index % width;
                let factor = tile.factors.map_or(&Scalar::ONE, |factors| &factors[index]);
                multiply(tile.points[index].into(), factor)
            };
            let mut points: Vec<_> = (0..tile.points.len()).into_par_iter().map(input).collect();
            for level in 0..tile.log_rows {
                token.check()?;
                let half = width.max(1) << level;
                let stride = twiddles.len() >> (level + 1);
                points.par_chunks_mut(2 * half).for_each(|group| {
                    let (low, high) = group.split_at_mut(half);
                    let pairs = low.par_iter_mut().zip(high).enumerate();
                    pairs.for_each(|(index, (low, high))| {
                        let product = multiply(*high, &twiddles[index / width * stride]);
                        *high = *low - product;
                        *low += product;
                    });
                });
            }
            let affine: Vec<G1Affine> = points.par_chunks(256).flat_map_iter(normalize).collect();
            tile.points.copy_from_slice(&affine);
            token.check()
        })
    }
}
