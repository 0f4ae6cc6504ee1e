//! The curves that devices compute in, by their affine coordinates.

use blstrs::{G1Affine, G2Affine};
use group::prime::PrimeCurveAffine;
use pasta_curves::arithmetic::{Coordinates, CurveAffine};
use pasta_curves::{pallas, vesta};

use super::affine::Coordinate;

/// No one outside this crate can name it, so the list below is complete.
pub trait AffinePoint: PrimeCurveAffine {
    type Coordinate: Coordinate;

    /// The identity is (0, 0).
    fn xy(&self) -> (Self::Coordinate, Self::Coordinate);
    fn from_xy(x: Self::Coordinate, y: Self::Coordinate) -> Self;
}

/// A point's affine coordinates. The identity is (0, 0), and in a group of odd order no other point has y = 0.
pub(crate) type Xy<G> = (
    <G as AffinePoint>::Coordinate,
    <G as AffinePoint>::Coordinate,
);

macro_rules! bls_group {
    ($affine:ty, $coordinate:ty) => {
        impl AffinePoint for $affine {
            type Coordinate = $coordinate;

            #[inline]
            fn xy(&self) -> ($coordinate, $coordinate) {
                (self.x(), self.y())
            }

            #[inline]
            fn from_xy(x: $coordinate, y: $coordinate) -> Self {
                Self::from_raw_unchecked(x, y, false)
            }
        }
    };
}

macro_rules! pasta_group {
    ($curve:ident) => {
        impl AffinePoint for $curve::Affine {
            type Coordinate = $curve::Base;

            #[inline]
            fn xy(&self) -> ($curve::Base, $curve::Base) {
                let point = self.coordinates().unwrap_or_else(Coordinates::default);
                (*point.x(), *point.y())
            }

            fn from_xy(x: $curve::Base, y: $curve::Base) -> Self {
                CurveAffine::from_xy(x, y).unwrap_or(Self::identity())
            }
        }
    };
}

bls_group!(G1Affine, blstrs::Fp);
bls_group!(G2Affine, blstrs::Fp2);
pasta_group!(pallas);
pasta_group!(vesta);
