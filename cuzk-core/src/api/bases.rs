//! The bases of many multi-scalar multiplications.

use std::fmt;

use cuzk_gpu::{JobToken, LoadedBases};

use crate::{Error, Group};

/// Bases that stay on the GPU until this is dropped, so that an MSM uploads only its scalars.
/// [`Engine::load_bases`](crate::Engine::load_bases) makes it.
///
/// ```
/// use cuzk_core::group::{prime::PrimeCurveAffine, Curve};
/// use cuzk_core::pasta_curves::pallas;
/// use cuzk_core::{Config, Engine};
///
/// let g = pallas::Affine::generator();
/// let commitment_key = [g, (g + g).to_affine(), -g];
/// let bases = Engine::new(Config::default())?.load_bases(&commitment_key)?;
///
/// let commitment = bases.msm(&[3, 10].map(pallas::Scalar::from))?;
/// assert_eq!(commitment, g * pallas::Scalar::from(23));
/// # Ok::<(), cuzk_core::Error>(())
/// ```
pub struct Bases<G: Group>(pub(super) Box<dyn LoadedBases<G>>);

impl<G: Group> Bases<G> {
    /// `Σ scalars[i] · bases[i]`, over as many of the first bases as there are scalars. Blocks the thread.
    pub fn msm(&self, scalars: &[G::Scalar]) -> Result<G::Curve, Error> {
        Ok(self.0.msm(&JobToken::default(), scalars)?)
    }
}

impl<G: Group> fmt::Debug for Bases<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bases").finish_non_exhaustive()
    }
}
