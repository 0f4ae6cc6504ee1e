//! Operations on vectors of points that span the domain, carried out by a device in tiles.
//!
//! A long NTT takes two passes, by the four-step decomposition. The vector is a matrix of R rows and
//! C columns, stored row by row. Evaluations are in natural order, with entry `r·C + c` at (r, c).
//! Coefficients are in transposed order, with entry `r + R·c` at (r, c). A forward transform is then
//! an NTT of each column, a product with `ω^(r·c)`, and an NTT of each row, all in place; an inverse
//! transform takes the same steps backwards.

use std::iter::successors;
use std::ops::Range;

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_gpu::{
    collect_large, copy_large, normalize, ComputePool, G1Ntt, G1Tile, JobToken, Reference,
};
use ff::{Field, PrimeField};
use group::prime::PrimeCurveAffine;
use parking_lot::Mutex;
use rayon::prelude::*;

use crate::api::config::Task;
use crate::{DeviceError, Direction};

/// The work of multiplying a point by a scalar, in the unit of a derivation's progress. One level
/// of an NTT takes half a multiplication for each point, and that is the unit.
pub(super) const MULTIPLICATION_WORK: u64 = 2;

/// The work of one long NTT.
pub(super) fn ntt_work(n: usize) -> u64 {
    n as u64 * u64::from(n.ilog2())
}

/// The lines of the matrix that a pass transforms.
#[derive(Clone, Copy)]
enum Lines {
    Columns,
    Rows,
}

/// What a pass multiplies the point at (r, c) by, before it transforms the lines.
#[derive(Clone, Copy)]
enum Factors<'a> {
    /// `scale · ω^(r·c)`, with the root of the pass's direction.
    Twiddles { scale: Scalar },
    /// `r + R·c`, the index of a coefficient.
    Indices,
    /// Entry `r·C + c` of a reference.
    Reference(&'a [i8]),
}

pub(super) struct Transforms<'a> {
    device: &'a dyn G1Ntt,
    token: &'a JobToken,
    task: &'a Task,
    /// Prepares the tiles. On the job's pool, the device would wait for the host's long sums and writes.
    pool: ComputePool,
    rows: usize,
    columns: usize,
    log_n: u32,
}

impl<'a> Transforms<'a> {
    /// For a domain of `n` rows, which is a power of two.
    pub fn new(n: usize, device: &'a dyn G1Ntt, token: &'a JobToken, task: &'a Task) -> Self {
        let rows = 1 << (n.ilog2() / 2);
        Self {
            device,
            token,
            task,
            pool: ComputePool::new(token.priority()),
            rows,
            columns: n / rows,
            log_n: n.ilog2(),
        }
    }

    fn over_n(&self) -> Scalar {
        Scalar::TWO_INV.pow_vartime([u64::from(self.log_n)])
    }

    /// `G = INTT(H)/n`, in one NTT.
    pub fn g(&self, h: Vec<G1Affine>) -> Result<Vec<G1Affine>, DeviceError> {
        let mut points = self.transpose(h);
        self.inverse(&mut points, None, self.over_n())?;
        Ok(points)
    }

    /// `−W = −INTT(i·Hᵢ)/n`, in one NTT.
    pub fn minus_w(&self, h: Vec<G1Affine>) -> Result<Vec<G1Affine>, DeviceError> {
        let mut points = self.transpose(h);
        self.inverse(&mut points, Some(Factors::Indices), -self.over_n())?;
        Ok(points)
    }

    /// `Dᵀ(reference∘G) = INTT(i·NTT(reference∘G)ᵢ)`, in two NTTs.
    pub fn transposed_derivative(
        &self,
        reference: &[i8],
        g: &[G1Affine],
    ) -> Result<Vec<G1Affine>, DeviceError> {
        let mut points: Vec<G1Affine> = self.pool.compute(|| copy_large(g));
        let reference = Some(Factors::Reference(reference));
        let twiddles = Some(Factors::Twiddles { scale: Scalar::ONE });
        self.pass(&mut points, Lines::Columns, reference, Direction::Forward)?;
        self.pass(&mut points, Lines::Rows, twiddles, Direction::Forward)?;
        self.inverse(&mut points, Some(Factors::Indices), Scalar::ONE)?;
        Ok(points)
    }

    /// `sums += factors∘points`.
    pub fn add_products(
        &self,
        sums: &mut [G1Affine],
        factors: &[Scalar],
        points: &[G1Affine],
    ) -> Result<(), DeviceError> {
        const SUMS_PER_INVERSION: usize = 1 << 10;
        let add = |(sums, terms): (&mut [G1Affine], &[G1Affine])| {
            let pairs = sums.iter().zip(terms);
            let totals: Vec<G1Projective> = pairs.map(|(a, b)| a.to_curve() + b).collect();
            sums.copy_from_slice(&normalize(&totals));
        };
        let size = self.device.tile_points();
        let operands = factors.chunks(size).zip(points.chunks(size));
        let tiles = sums.chunks_mut(size).zip(operands);
        self.for_each_tile(tiles, |(sums, (factors, points))| {
            let mut products = points.to_vec();
            let tile = G1Tile::products(&mut products, factors)?;
            self.device.transform(tile, self.token)?;
            let terms = products.par_chunks(SUMS_PER_INVERSION);
            let parts = sums.par_chunks_mut(SUMS_PER_INVERSION).zip(terms);
            self.pool.compute(|| parts.for_each(add));
            self.task.advance(points.len() as u64 * MULTIPLICATION_WORK);
            Ok(())
        })
    }

    /// Coefficients in natural order, padded with the identity and put into transposed order.
    fn transpose(&self, coefficients: Vec<G1Affine>) -> Vec<G1Affine> {
        let entry = |position: usize| {
            let index = position / self.columns + position % self.columns * self.rows;
            coefficients.get(index).copied().unwrap_or_default()
        };
        let positions = (0..self.rows * self.columns).into_par_iter();
        self.pool.compute(|| collect_large(positions.map(entry)))
    }

    /// `scale · INTT(factors∘points)`. The scale and the division by n join the twiddles for free.
    fn inverse(
        &self,
        points: &mut [G1Affine],
        factors: Option<Factors<'_>>,
        scale: Scalar,
    ) -> Result<(), DeviceError> {
        let scale = scale * self.over_n();
        let twiddles = Some(Factors::Twiddles { scale });
        self.pass(points, Lines::Rows, factors, Direction::Inverse)?;
        self.pass(points, Lines::Columns, twiddles, Direction::Inverse)
    }

    /// The number of lines, and the number of points in each.
    fn dimensions(&self, lines: Lines) -> (usize, usize) {
        match lines {
            Lines::Columns => (self.columns, self.rows),
            Lines::Rows => (self.rows, self.columns),
        }
    }

    /// The row and the column of point `k` of a line.
    fn coordinates(lines: Lines, line: usize, k: usize) -> (usize, usize) {
        match lines {
            Lines::Columns => (k, line),
            Lines::Rows => (line, k),
        }
    }

    /// Multiplies by the factors and transforms every line. Neighbouring lines become the columns
    /// of a tile.
    fn pass(
        &self,
        points: &mut [G1Affine],
        lines: Lines,
        factors: Option<Factors<'_>>,
        direction: Direction,
    ) -> Result<(), DeviceError> {
        let (count, length) = self.dimensions(lines);
        let width = (self.device.tile_points() / length).clamp(1, count);
        let points = Mutex::new(points);
        self.for_each_tile((0..count).step_by(width), |first| {
            let range = first..count.min(first + width);
            let factors = factors.map(|f| self.tile_factors(f, lines, range.clone(), direction));
            let mut tile = self.gather(&points.lock(), lines, range.clone());
            let request = G1Tile::new(&mut tile, factors.as_deref(), length, direction)?;
            self.device.transform(request, self.token)?;
            self.scatter(&mut points.lock(), lines, range, &tile);
            (self.task).advance(tile.len() as u64 * u64::from(length.ilog2()));
            Ok(())
        })
    }

    fn gather(&self, points: &[G1Affine], lines: Lines, range: Range<usize>) -> Vec<G1Affine> {
        let (_, length) = self.dimensions(lines);
        let width = range.len();
        let entry = |index: usize| {
            let (row, column) =
                Self::coordinates(lines, range.start + index % width, index / width);
            points[row * self.columns + column]
        };
        let indices = (0..length * width).into_par_iter();
        self.pool.compute(|| collect_large(indices.map(entry)))
    }

    fn scatter(
        &self,
        points: &mut [G1Affine],
        lines: Lines,
        range: Range<usize>,
        tile: &[G1Affine],
    ) {
        let width = range.len();
        let rows = points.par_chunks_mut(self.columns);
        self.pool.compute(|| match lines {
            Lines::Columns => (rows.zip(tile.par_chunks(width)))
                .for_each(|(row, part)| row[range.clone()].copy_from_slice(part)),
            Lines::Rows => {
                let rows = rows.skip(range.start).take(width).enumerate();
                rows.for_each(|(offset, row)| {
                    let line = tile[offset..].iter().step_by(width);
                    row.iter_mut().zip(line).for_each(|(to, from)| *to = *from);
                });
            }
        });
    }

    /// The factors of the tile that holds a range of lines, in the order of its points.
    fn tile_factors(
        &self,
        factors: Factors<'_>,
        lines: Lines,
        range: Range<usize>,
        direction: Direction,
    ) -> Vec<Scalar> {
        let (_, length) = self.dimensions(lines);
        let root: Scalar = direction.root(self.log_n);
        let fill = |(k, values): (usize, &mut [Scalar])| {
            let places = range.clone().map(|line| Self::coordinates(lines, line, k));
            let values = values.iter_mut();
            match factors {
                Factors::Twiddles { scale } => {
                    let ratio = root.pow_vartime([k as u64]);
                    let first = scale * ratio.pow_vartime([range.start as u64]);
                    let powers = successors(Some(first), |power| Some(power * ratio));
                    values.zip(powers).for_each(|(value, power)| *value = power);
                }
                Factors::Indices => values.zip(places).for_each(|(value, (row, column))| {
                    *value = Scalar::from((row + self.rows * column) as u64);
                }),
                Factors::Reference(entries) => {
                    values.zip(places).for_each(|(value, (row, column))| {
                        *value = Reference::scalar(entries[row * self.columns + column]);
                    });
                }
            }
        };
        let mut values = vec![Scalar::ZERO; length * range.len()];
        let tile_rows = values.par_chunks_mut(range.len()).enumerate();
        self.pool.compute(|| tile_rows.for_each(fill));
        values
    }

    /// Works on two tiles at a time, so that the host prepares one while the device has the other.
    fn for_each_tile<T>(
        &self,
        tiles: impl Iterator<Item = T> + Send,
        work: impl Fn(T) -> Result<(), DeviceError> + Sync,
    ) -> Result<(), DeviceError> {
        let tiles = Mutex::new(tiles);
        let failure = Mutex::new(None);
        let next = || failure.lock().is_none().then(|| tiles.lock().next())?;
        let worker = || {
            while let Some(tile) = next() {
                if let Err(error) = self.token.check().and_then(|()| work(tile)) {
                    failure.lock().get_or_insert(error);
                }
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(worker);
            worker();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}
