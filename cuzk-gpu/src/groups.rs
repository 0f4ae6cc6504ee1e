//! The groups and fields that devices compute in.

use blstrs::{G1Affine, G2Affine};
use ff::PrimeField;
use group::prime::PrimeCurveAffine;
use pasta_curves::arithmetic::{Coordinates, CurveAffine};
use pasta_curves::{pallas, vesta};

use crate::host::affine::Coordinate;
use crate::{Compute, Device};

/// What a group is made of. No one outside this crate can name it, so the list below is complete.
pub trait Sealed: PrimeCurveAffine {
    type Coordinate: Coordinate;

    /// The identity is (0, 0).
    fn xy(&self) -> (Self::Coordinate, Self::Coordinate);
    fn from_xy(x: Self::Coordinate, y: Self::Coordinate) -> Self;
}

/// The affine points of BLS12-381's G1 or G2, of Pallas, or of Vesta.
pub trait Group: Sealed {
    /// The device's primitives for this group.
    #[doc(hidden)]
    fn on(device: &dyn Device) -> &dyn Compute<Self>;
}

/// The scalars of BLS12-381, of Pallas, or of Vesta.
pub trait ScalarField: PrimeField {
    /// A group with these scalars.
    #[doc(hidden)]
    type Group: Group<Scalar = Self>;
}

macro_rules! bls_group {
    ($affine:ty, $coordinate:ty) => {
        impl Sealed for $affine {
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
        impl Sealed for $curve::Affine {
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

        impl ScalarField for $curve::Scalar {
            type Group = $curve::Affine;
        }
    };
}

macro_rules! groups {
    ($($affine:ty),*) => {$(
        impl Group for $affine {
            fn on(device: &dyn Device) -> &dyn Compute<Self> {
                device
            }
        }
    )*};
}

bls_group!(G1Affine, blstrs::Fp);
bls_group!(G2Affine, blstrs::Fp2);
pasta_group!(pallas);
pasta_group!(vesta);
groups!(G1Affine, G2Affine, pallas::Affine, vesta::Affine);

impl ScalarField for blstrs::Scalar {
    type Group = G1Affine;
}

/// The root of order `2^log_order` that bellperson's domains use.
pub fn root_of_unity<F: PrimeField>(log_order: u32) -> F {
    (log_order..F::S).fold(F::ROOT_OF_UNITY, |root, _| root.square())
}

/// `2^-exponent`.
pub(crate) fn inverse_power_of_two<F: PrimeField>(exponent: u32) -> F {
    F::TWO_INV.pow_vartime([u64::from(exponent)])
}

/// What multiplies `d` and `c` in `h = (d − c) / (gⁿ − 1)`, where `g² = ω` and so `gⁿ = −1`.
///
/// No transform divides by n, so `d` has gained a factor of n three times, and `c` once.
pub(crate) fn quotient_scales<F: PrimeField>(log_n: u32) -> [F; 2] {
    [3, 1].map(|times| -inverse_power_of_two::<F>(times * log_n + 1))
}
