//! Proves a padded witness without multiplying its copies one by one.
//!
//! Let instance `i` have the values `w[i]` and the bases `P[i]`, and let `v` be the values that the
//! padding repeats. For each of the queries L, A and B,
//!
//! ```text
//! Σᵢ w[i]·P[i] = Σᵢ (w[i] − v)·P[i] + v·Σᵢ P[i].
//! ```
//!
//! The device computes the first sum, in which the copies have no terms. `Σᵢ P[i]` depends only on
//! the key and is as short as one instance, so the host keeps it and multiplies it with `v`.

use std::panic::resume_unwind;

use blstrs::{G1Affine, G2Affine, Scalar};
use cuzk_synth::{InstanceColumns, RankedSet, Witness};
use group::{Curve, UncompressedEncoding};
use rayon::prelude::*;

use super::buckets::Buckets;
use super::msm::{msm, Parallelism};
use super::points::read_points;
use crate::{
    DeviceError, Group, JobToken, KeyShape, KeySource, LoadedKey, ProofPart, Query, QuerySums,
    StageTimes,
};

/// Enough for the additions to share their inversions, and few enough to stay in a core's cache.
const COLUMNS_PER_TASK: usize = 1 << 11;

/// For each column of a block, the sum of its bases over all instances. The identity stands where a
/// query has no base.
#[derive(Debug)]
pub struct BaseSums {
    columns: InstanceColumns,
    l: Vec<G1Affine>,
    a: Vec<G1Affine>,
    b: Vec<G2Affine>,
}

impl BaseSums {
    /// Reads the queries L, A and B once, on the CPU pool of the token's priority.
    pub fn new(
        shape: &KeyShape,
        source: &dyn KeySource,
        columns: InstanceColumns,
        token: &JobToken,
    ) -> Result<Self, DeviceError> {
        let [l, a, b] = shape.witness_densities();
        Ok(Self {
            l: sum_query(shape, source, (Query::L, l), columns, token)?,
            a: sum_query(shape, source, (Query::A, a), columns, token)?,
            b: sum_query(shape, source, (Query::BG2, b), columns, token)?,
            columns,
        })
    }

    /// Computes the same sums as [`LoadedKey::prove`] with [`ProofPart::Whole`]. `key` must be the one
    /// whose bases were summed. A witness that is not padded in these columns is multiplied in full.
    pub fn prove(
        &self,
        key: &dyn LoadedKey,
        witness: &Witness<Scalar>,
        token: &JobToken,
        started: &dyn Fn(),
    ) -> Result<(QuerySums, StageTimes), DeviceError> {
        let witness_part = || {
            let has_summed_columns = witness.padding().is_some_and(|p| p.columns == self.columns);
            let split = token.compute(|| {
                has_summed_columns
                    .then(|| witness.split_padding())
                    .flatten()
            });
            let (repeated, rest) = match &split {
                Some((repeated, rest)) => (&repeated[..], rest),
                None => (&[][..], witness),
            };
            let of_repeated = token.compute(|| self.multiply(repeated));
            let (mut sums, times) = key.prove(&[rest], ProofPart::Witness, token, &|| ())?;
            sums.push(of_repeated);
            Ok::<_, DeviceError>((sums, times))
        };
        // The host works while the device computes the quotient. The second call then waits for the
        // lease already, so that no less urgent job gets in between.
        let (quotient, rest) = std::thread::scope(|scope| {
            let rest = scope.spawn(witness_part);
            let quotient = key.prove(&[witness], ProofPart::Quotient, token, started);
            (
                quotient,
                rest.join().unwrap_or_else(|panic| resume_unwind(panic)),
            )
        });

        let mut total = QuerySums::default();
        let mut times = StageTimes::default();
        for (sums, spent) in [quotient?, rest?] {
            sums.into_iter().for_each(|sums| total += sums);
            times += spent;
        }
        Ok((total, times))
    }

    fn multiply(&self, values: &[Scalar]) -> QuerySums {
        QuerySums {
            a: msm(values, Parallelism::Pooled, |column| self.a.get(column)),
            b: msm(values, Parallelism::Pooled, |column| self.b.get(column)),
            c: msm(values, Parallelism::Pooled, |column| self.l.get(column)),
        }
    }
}

/// Takes one instance at a time, so that the file is read in order and other work on the pool never
/// waits for long.
fn sum_query<G: Group + UncompressedEncoding>(
    shape: &KeyShape,
    source: &dyn KeySource,
    (query, density): (Query, &RankedSet),
    columns: InstanceColumns,
    token: &JobToken,
) -> Result<Vec<G>, DeviceError> {
    let task = |offset: usize| {
        let length = COLUMNS_PER_TASK.min(columns.per_instance - offset);
        (offset, length, Buckets::<G>::new(length))
    };
    let offsets = (0..columns.per_instance).step_by(COLUMNS_PER_TASK);
    let mut tasks: Vec<_> = offsets.map(task).collect();

    for instance in 0..columns.instances {
        token.check()?;
        let add_instance = |(offset, length, buckets): &mut (usize, usize, Buckets<G>)| {
            let first = columns.start_of(instance) + *offset;
            let ranks = density.count_below(first)..density.count_below(first + *length);
            let mut bases = vec![G::identity(); ranks.len()];
            read_points(shape, source, query, ranks.start, &mut bases)?;
            let with_base = (0..*length).filter(|&bucket| density.bits().get(first + bucket));
            for (base, bucket) in bases.iter().zip(with_base) {
                buckets.add(bucket, base, false);
            }
            Ok::<_, DeviceError>(())
        };
        token.compute(|| tasks.par_iter_mut().try_for_each(add_instance))?;
    }

    let sums = tasks
        .into_par_iter()
        .flat_map_iter(|(_, _, buckets)| buckets.into_sums());
    Ok(token.compute(|| sums.map(|sum| sum.to_affine()).collect()))
}
