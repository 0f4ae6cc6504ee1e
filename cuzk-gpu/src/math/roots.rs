//! Roots of unity, and the factors that go with transforms.

use ff::PrimeField;

/// Whether a transform evaluates or interpolates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From coefficients to the values at `ω⁰, ω¹, …`.
    Forward,
    /// From those values back to the coefficients.
    Inverse,
}

impl Direction {
    /// The root of unity that a transform of `2^log_size` values uses: ω or its inverse.
    pub fn root<F: PrimeField>(self, log_size: u32) -> F {
        let root: F = root_of_unity(log_size);
        match self {
            Self::Forward => root,
            Self::Inverse => root.invert().unwrap_or(F::ZERO),
        }
    }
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
