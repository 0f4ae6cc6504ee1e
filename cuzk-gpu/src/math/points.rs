//! Vectors of affine points, from a key's encoding or from projective coordinates.

use blstrs::{Fp, G1Affine, G1Projective};
use ff::{BatchInvert, Field};
use group::UncompressedEncoding;
use rayon::prelude::*;

use super::curves::AffinePoint;
use crate::{collect_large, DeviceError, KeyShape, KeySource, Query};

/// The bits of an encoded point's first byte that are not part of its x.
const FLAG_BITS: u8 = 0xe0;
const IDENTITY_FLAG: u8 = 0x40;

/// All points of a query.
pub(crate) fn read_query<G: AffinePoint + UncompressedEncoding>(
    shape: &KeyShape,
    source: &dyn KeySource,
    query: Query,
) -> Result<Vec<G>, DeviceError> {
    let mut points = identities(shape.points(query));
    read_points(shape, source, query, 0, &mut points)?;
    Ok(points)
}

/// A vector of identities.
pub fn identities<G: AffinePoint>(count: usize) -> Vec<G> {
    collect_large((0..count).into_par_iter().map(|_| G::identity()))
}

/// Fills `points` with a query's points from index `first`, checking that each is on its curve.
pub fn read_points<G: AffinePoint + UncompressedEncoding>(
    shape: &KeyShape,
    source: &dyn KeySource,
    query: Query,
    first: usize,
    points: &mut [G],
) -> Result<(), DeviceError> {
    const POINTS_PER_READ: usize = 1 << 12;
    let forbidden_flags = match shape.admits_identity(query) {
        true => FLAG_BITS & !IDENTITY_FLAG,
        false => FLAG_BITS,
    };
    let parts = points.par_chunks_mut(POINTS_PER_READ).enumerate();
    parts.try_for_each(|(part, points)| {
        let first = first + part * POINTS_PER_READ;
        let mut encoding = G::Uncompressed::default();
        let point_bytes = encoding.as_ref().len();
        let mut bytes = vec![0; points.len() * point_bytes];
        source.read(query, first, &mut bytes)?;
        for (i, bytes) in bytes.chunks(point_bytes).enumerate() {
            encoding.as_mut().copy_from_slice(bytes);
            // "Unchecked" leaves out the subgroup check only; blst does check the curve's equation.
            let point: Option<G> = G::from_uncompressed_unchecked(&encoding).into();
            let index = first + i;
            points[i] = (point.filter(|_| bytes[0] & forbidden_flags == 0))
                .ok_or(DeviceError::BadPoint { query, index })?;
        }
        Ok(())
    })
}

/// The same points in affine coordinates, with one inversion for all of them.
pub fn normalize(points: &[G1Projective]) -> Vec<G1Affine> {
    // The identity's z is zero and stays so, which gives (0, 0), the affine identity.
    let mut inverses: Vec<Fp> = points.iter().map(G1Projective::z).collect();
    inverses.iter_mut().batch_invert();
    let affine = |(point, over_z): (&G1Projective, Fp)| {
        let over_zz = over_z.square();
        G1Affine::from_raw_unchecked(point.x() * over_zz, point.y() * over_zz * over_z, false)
    };
    points.iter().zip(inverses).map(affine).collect()
}
