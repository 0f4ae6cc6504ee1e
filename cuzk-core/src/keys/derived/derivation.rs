//! Derives a key from a stock key, without its trapdoor.
//!
//! Three vectors of points are in host memory: G, L′ and the weights of one matrix's rows. With a
//! fourth, the device computes the next matrix's weights while the host applies this one.
//! G is stored as a checkpoint, and L′ after each matrix but the last.

use std::panic::resume_unwind;
use std::path::Path;
use std::sync::Arc;

use blstrs::{G1Affine, Scalar};
use cuzk_gpu::{identities, read_points, Device, G1Ntt, JobToken, KeyShape, Query, Reference};
use cuzk_synth::Side;
use group::prime::PrimeCurveAffine;
use group::Curve;

use super::checkpoints::{Checkpoint, WorkDirectory};
use super::file::{self, DerivedKey};
use super::header::Header;
use super::matrix::{product_work, small_msm, TransposedMatrix};
use super::scalars::{derivative, from_reference};
use super::section::encode_points;
use super::transforms::{ntt_work, Transforms, MULTIPLICATION_WORK};
use crate::api::config::Task;
use crate::keys::{KeyFile, NewFile};
use crate::{Config, Error, Progress};

/// The work of writing a point to disk, in the unit of the progress.
const WRITE_WORK: u64 = 4;

/// What a key is derived from, and with what means.
#[derive(Clone, Copy)]
pub(crate) struct Derivation<'a> {
    /// Receives the progress.
    pub config: &'a Config,
    pub device: &'a dyn Device,
    /// Places the work among other jobs, and cancels it.
    pub token: &'a JobToken,
    pub stock: &'a Arc<KeyFile>,
    /// The stock key's shape.
    pub shape: &'a KeyShape,
    pub reference: &'a Reference,
    /// Whether the host and the device work at the same time, which takes [`Self::overlap_bytes`].
    pub overlaps: bool,
}

impl Derivation<'_> {
    /// The host memory that a derivation takes: three vectors of points, and two of scalars.
    pub fn host_bytes(shape: &KeyShape) -> usize {
        let length = shape.circuit().domain_size().max(shape.circuit().columns());
        length * (3 * size_of::<G1Affine>() + 2 * size_of::<Scalar>())
    }

    /// The host memory for the fourth vector of points.
    pub fn overlap_bytes(shape: &KeyShape) -> usize {
        shape.circuit().domain_size() * size_of::<G1Affine>()
    }

    /// Writes the derived key to `output`, which must not exist. Blocks the thread, which must not
    /// be one of a CPU pool.
    ///
    /// The file gets its name only if `check` finds the key right. If the work is interrupted, or
    /// `check` fails to decide, a later call resumes from the checkpoints in `<output>.work`.
    pub fn write(
        &self,
        output: &Path,
        check: impl FnOnce(Arc<DerivedKey>) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        self.write_with(self.device.g1_ntt(), output, check)
    }

    /// The same, with the NTTs over G1 given apart from the device.
    pub(super) fn write_with(
        &self,
        g1_ntt: &dyn G1Ntt,
        output: &Path,
        check: impl FnOnce(Arc<DerivedKey>) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        NewFile::check_absent(output)?;
        let header =
            (self.token).compute(|| Header::new(self.stock, self.shape, self.reference))?;
        let directory = WorkDirectory::open(output, &header, self.token)?;
        directory.check_space(file::file_bytes(&header))?;
        let file = NewFile::create_in(output, directory.path())?;
        self.compute_into(&file, &header, &directory, g1_ntt)?;

        let key = DerivedKey::open(file.partial_path(), self.stock.clone(), self.shape)?;
        if !check(Arc::new(key))? {
            // Any checkpoint may hold the fault.
            drop(file);
            directory.remove()?;
            let path = output.into();
            return Err(Error::WrongDerivation { path });
        }
        file.finish()?;
        directory.remove()
    }

    /// The matrices that contribute to L′, in the order in which they are added. A's weights U are
    /// zero if β is, and B's weights V are zero if α is.
    fn matrices(&self) -> Vec<Side> {
        let contributes = |&side: &Side| side == Side::C || !self.reference.is_zero(opposite(side));
        [Side::C, Side::A, Side::B]
            .into_iter()
            .filter(contributes)
            .collect()
    }

    fn compute_into(
        &self,
        file: &NewFile,
        header: &Header,
        directory: &WorkDirectory<'_>,
        g1_ntt: &dyn G1Ntt,
    ) -> Result<(), Error> {
        let matrices = self.matrices();
        let stored_g = directory.load(Checkpoint::G)?;
        let mut l = None;
        let mut added = 0;
        for count in (1..Side::ALL.len()).rev() {
            if l.is_some() {
                directory.discard(Checkpoint::L(count))?;
            } else if let Some(points) = directory.load(Checkpoint::L(count))? {
                l = Some(points);
                added = count.min(matrices.len());
            }
        }
        let work = self.remaining_work(stored_g.is_some(), &matrices[added..]);
        let task = self.config.task(Progress::DERIVING, work);
        task.advance(0);
        let store = |checkpoint, points: &[G1Affine]| {
            directory.store(checkpoint, points)?;
            task.advance(points.len() as u64 * WRITE_WORK);
            Ok::<_, Error>(())
        };

        let n = self.shape.circuit().domain_size();
        let transforms = Transforms::new(n, g1_ntt, self.token, &task);
        let is_g_stored = stored_g.is_some();
        let g = match stored_g {
            Some(g) => g,
            None => transforms.g(self.read_stock(Query::H, 0)?)?,
        };
        let weights_of = |index: usize| match matrices.get(index) {
            Some(&side) => self.row_weights(side, &g, &transforms),
            None => Ok(Vec::new()),
        };
        let store_g = || match is_g_stored {
            true => Ok(()),
            false => store(Checkpoint::G, &g),
        };
        let mut weights = self.host_and_device(store_g, || weights_of(added))?;
        let mut l = l.unwrap_or_default();
        for (index, &side) in matrices.iter().enumerate().skip(added) {
            let add_and_store = || {
                if index == 0 {
                    l = self.read_stock(Query::L, self.shape.circuit().inputs())?;
                }
                self.add_matrix(&mut l, side, weights, g1_ntt, &task)?;
                if index + 1 < matrices.len() {
                    store(Checkpoint::L(index + 1), &l)?;
                    directory.discard(Checkpoint::L(index))?;
                }
                Ok(())
            };
            weights = self.host_and_device(add_and_store, || weights_of(index + 1))?;
        }

        self.token.compute(|| {
            file::write(file, header, self.reference, |query, range| {
                self.token.check()?;
                let points = if query == Query::H { &g } else { &l };
                task.advance(range.len() as u64 * WRITE_WORK);
                Ok(encode_points(&points[range]))
            })
        })
    }

    /// Does the host's work on one vector, and has the device compute the next: at the same time if
    /// the derivation overlaps them, or else in this order.
    fn host_and_device(
        &self,
        host: impl FnOnce() -> Result<(), Error> + Send,
        device: impl FnOnce() -> Result<Vec<G1Affine>, Error>,
    ) -> Result<Vec<G1Affine>, Error> {
        if self.overlaps {
            let (finished, next) = side_by_side(host, device);
            finished.and(next)
        } else {
            host().and_then(|()| device())
        }
    }

    /// The sum of all advances of the progress that are still to come.
    fn remaining_work(&self, has_g: bool, matrices: &[Side]) -> u64 {
        let circuit = self.shape.circuit();
        let ntt = ntt_work(circuit.domain_size());
        let write_g = circuit.domain_size() as u64 * WRITE_WORK;
        let write_l = circuit.columns() as u64 * WRITE_WORK;
        let matrix = |&side: &Side| {
            let weights = match side {
                Side::C => ntt,
                _ => 2 * ntt + circuit.rows() as u64 * MULTIPLICATION_WORK,
            };
            weights + product_work(circuit, side)
        };
        let g = if has_g { 0 } else { ntt + write_g };
        let writes = write_g + matrices.len().max(1) as u64 * write_l;
        g + matrices.iter().map(matrix).sum::<u64>() + writes
    }

    /// A query of the stock key, after this many identities.
    fn read_stock(&self, query: Query, leading: usize) -> Result<Vec<G1Affine>, Error> {
        self.token.check()?;
        let points = self.token.compute(|| {
            let mut points = identities(leading + self.shape.points(query));
            read_points(self.shape, &**self.stock, query, 0, &mut points[leading..])?;
            Ok(points)
        });
        points.map_err(|error| self.stock.blame(error))
    }

    /// The point for each row that a matrix's transpose is applied to: U, V or −W.
    fn row_weights(
        &self,
        side: Side,
        g: &[G1Affine],
        transforms: &Transforms<'_>,
    ) -> Result<Vec<G1Affine>, Error> {
        if side == Side::C {
            return Ok(transforms.minus_w(self.read_stock(Query::H, 0)?)?);
        }
        let circuit = self.shape.circuit();
        let reference = self.reference.on_domain(circuit, opposite(side));
        // The host differentiates while the device transforms, so no device holds a whole vector.
        let differentiate = || derivative(&*cuzk_gpu::cpu(), from_reference(&reference));
        let (slopes, weights) = side_by_side(
            || self.token.compute(differentiate),
            || transforms.transposed_derivative(&reference, g),
        );
        let slopes = slopes?;
        let mut weights = weights?;
        // No matrix has terms in the rows that pad the domain.
        let rows = circuit.rows();
        weights.truncate(rows);
        transforms.add_products(&mut weights, &slopes[..rows], &g[..rows])?;
        Ok(weights)
    }

    fn add_matrix(
        &self,
        l: &mut [G1Affine],
        side: Side,
        weights: Vec<G1Affine>,
        g1_ntt: &dyn G1Ntt,
        task: &Task,
    ) -> Result<(), Error> {
        let circuit = self.shape.circuit();
        let matrix = self.token.compute(|| TransposedMatrix::new(circuit, side));
        matrix.add_product(l, &weights, g1_ntt, self.token, task)?;
        if side == Side::A {
            // Q(α, β) = Σ αⱼ·Uⱼ.
            let alpha = self.reference.on_domain(circuit, side);
            let constant = self.token.compute(|| small_msm(&alpha, &weights));
            l[0] = (l[0].to_curve() - constant).to_affine();
        }
        Ok(())
    }
}

/// Runs `first` on a thread of its own. Neither is on a pool, so both may wait for the device.
fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        let first = first.join().unwrap_or_else(|panic| resume_unwind(panic));
        (first, second)
    })
}

/// The other factor of a row's product.
fn opposite(side: Side) -> Side {
    match side {
        Side::A => Side::B,
        _ => Side::A,
    }
}
