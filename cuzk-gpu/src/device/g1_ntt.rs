//! Short NTTs over G1 and products of points with scalars: the heavy work of deriving a key.

use blstrs::{G1Affine, Scalar};

use crate::error::{check_lengths, log_size};
use crate::{DeviceError, Direction, JobToken};

/// Transforms tiles: parts of a vector of points that is too long for a device.
pub trait G1Ntt: Send + Sync {
    /// The number of points in a tile that keeps the device busy, but only briefly. A power of two.
    fn tile_points(&self) -> usize;

    /// Multiplies each point of the tile by its factor, and then replaces each column with its NTT.
    /// Callers take turns on the device by their tokens.
    fn transform(&self, tile: G1Tile<'_>, token: &JobToken) -> Result<(), DeviceError>;
}

/// A matrix of points of G1, stored row by row. Any of them may be the identity.
#[derive(Debug)]
pub struct G1Tile<'a> {
    pub(crate) points: &'a mut [G1Affine],
    pub(crate) factors: Option<&'a [Scalar]>,
    pub(crate) log_rows: u32,
    pub(crate) direction: Direction,
}

impl<'a> G1Tile<'a> {
    /// A matrix whose columns, of `rows` points each, are transformed in natural order. An inverse
    /// transform does not divide by its size: callers fold that into the factors.
    pub fn new(
        points: &'a mut [G1Affine],
        factors: Option<&'a [Scalar]>,
        rows: usize,
        direction: Direction,
    ) -> Result<Self, DeviceError> {
        let log_rows = log_size(rows)?;
        if let Some(factors) = factors {
            check_lengths(points.len(), factors.len())?;
        }
        if !points.len().is_multiple_of(rows) {
            let points = points.len();
            return Err(DeviceError::TileShape { points, rows });
        }
        Ok(Self {
            points,
            factors,
            log_rows,
            direction,
        })
    }

    /// A matrix of one row, whose points are therefore only multiplied by their factors.
    pub fn products(
        points: &'a mut [G1Affine],
        factors: &'a [Scalar],
    ) -> Result<Self, DeviceError> {
        Self::new(points, Some(factors), 1, Direction::Forward)
    }

    /// The powers 0 to `rows − 1` of the transform's root of unity.
    pub(crate) fn twiddles(&self) -> Vec<Scalar> {
        let root: Scalar = self.direction.root(self.log_rows);
        let powers = std::iter::successors(Some(Scalar::from(1)), |power| Some(power * root));
        powers.take(1 << self.log_rows).collect()
    }
}
