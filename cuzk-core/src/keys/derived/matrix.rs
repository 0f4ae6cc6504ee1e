//! The product of a transposed matrix of the circuit with a vector of points.
//!
//! Most coefficients are ±1 or a few signed powers of two. The host adds those up, and doubles a
//! row's point once for all of that row's terms. The device multiplies by the other coefficients.

use std::iter::successors;
use std::ops::Range;

use blstrs::{G1Affine, G1Projective, Scalar};
use cuzk_gpu::{normalize, G1Ntt, G1Tile, JobToken};
use cuzk_synth::{CompiledCircuit, Instance, Side};
use group::prime::PrimeCurveAffine;
use group::Group as _;
use rayon::prelude::*;

use crate::api::config::Task;
use crate::DeviceError;

/// The work of a term, in the unit of a derivation's progress.
const TERM_WORK: u64 = 2;
/// The terms of one parallel task, unless a row has more.
const TERMS_PER_PIECE: u32 = 1 << 13;
/// The pieces that are sorted and added together. They take a few hundred MiB.
const PIECES_AT_ONCE: usize = 512;
/// A coefficient with more signed powers of two than this goes to the device.
const MOST_POWERS: usize = 4;
/// A row's point is doubled only if that takes at most this many doublings for each of its terms.
const DOUBLINGS_PER_TERM: usize = 8;

/// `±2^exponent`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Power {
    exponent: usize,
    negative: bool,
}

/// A sum of few powers, in ascending order, that equals the coefficient, if there is one.
fn signed_powers(coefficient: &Scalar) -> Option<Vec<Power>> {
    let non_adjacent_form = |value: Scalar, negated: bool| {
        let bytes = value.to_bytes_le();
        let bit = |index: usize| {
            bytes
                .get(index / 8)
                .is_some_and(|b| b >> (index % 8) & 1 == 1)
        };
        let mut powers = Vec::new();
        let mut carry = false;
        for exponent in 0..256 {
            if bit(exponent) != carry {
                // A run of ones is the next power less its lowest bit.
                carry = bit(exponent + 1);
                let negative = carry != negated;
                powers.push(Power { exponent, negative });
            }
            if powers.len() > MOST_POWERS {
                return None;
            }
        }
        Some(powers)
    };
    non_adjacent_form(*coefficient, false).or_else(|| non_adjacent_form(-coefficient, true))
}

/// Where the point of an addend is.
#[derive(Clone, Copy)]
enum Source {
    /// In the vector that is multiplied.
    Row(u32),
    /// Among its piece's doublings.
    Doubling(u32),
    /// Among its piece's products.
    Product(u32),
}

/// A point that is added to the sum of a column, or subtracted from it.
#[derive(Clone, Copy)]
struct Addend {
    column: u32,
    piece: u16,
    negative: bool,
    source: Source,
}

/// Consecutive rows of one instance, turned into addends.
#[derive(Default)]
struct Piece {
    addends: Vec<Addend>,
    doublings: Vec<G1Projective>,
    /// The points that the device multiplies, and their factors.
    multiplicands: Vec<G1Affine>,
    factors: Vec<Scalar>,
}

/// The work of [`TransposedMatrix::add_product`].
pub(super) fn product_work(circuit: &CompiledCircuit<Scalar>, side: Side) -> u64 {
    let terms = |instance: &Instance| circuit.blocks()[instance.block].matrix(side).terms().len();
    circuit.instances().iter().map(terms).sum::<usize>() as u64 * TERM_WORK
}

pub(super) struct TransposedMatrix<'a> {
    circuit: &'a CompiledCircuit<Scalar>,
    side: Side,
    /// The signed powers of each coefficient of each block.
    powers: Vec<Vec<Option<Vec<Power>>>>,
}

impl<'a> TransposedMatrix<'a> {
    pub fn new(circuit: &'a CompiledCircuit<Scalar>, side: Side) -> Self {
        let coefficients = circuit.blocks().iter().map(|block| block.coefficients());
        let powers = coefficients.map(|values| values.par_iter().map(signed_powers).collect());
        Self {
            circuit,
            side,
            powers: powers.collect(),
        }
    }

    /// `sums += Mᵀ·points`, where there is a point for each row and a sum for each column.
    pub fn add_product(
        &self,
        sums: &mut [G1Affine],
        points: &[G1Affine],
        device: &dyn G1Ntt,
        token: &JobToken,
        task: &Task,
    ) -> Result<(), DeviceError> {
        for ranges in self.row_ranges().chunks(PIECES_AT_ONCE) {
            token.check()?;
            let expand = |(index, (instance, rows)): (usize, &(&Instance, Range<usize>))| {
                self.expand(index as u16, instance, rows.clone(), points)
            };
            let pieces: Vec<Piece> =
                token.compute(|| ranges.par_iter().enumerate().map(expand).collect());

            let mut products = Vec::new();
            let mut factors = Vec::new();
            let mut first_products = Vec::new();
            for piece in &pieces {
                first_products.push(products.len());
                products.extend_from_slice(&piece.multiplicands);
                factors.extend_from_slice(&piece.factors);
            }
            let size = device.tile_points();
            for (products, factors) in products.chunks_mut(size).zip(factors.chunks(size)) {
                device.transform(G1Tile::products(products, factors)?, token)?;
            }

            let add = |mut sum: G1Projective, addend: &Addend| {
                let piece = usize::from(addend.piece);
                let affine = |point: G1Affine| if addend.negative { -point } else { point };
                match addend.source {
                    Source::Row(row) => sum += affine(points[row as usize]),
                    Source::Product(i) => {
                        sum += affine(products[first_products[piece] + i as usize])
                    }
                    Source::Doubling(i) if addend.negative => {
                        sum -= &pieces[piece].doublings[i as usize];
                    }
                    Source::Doubling(i) => sum += &pieces[piece].doublings[i as usize],
                }
                sum
            };
            token.compute(|| {
                let addends = pieces.par_iter().flat_map_iter(|piece| &piece.addends);
                add_to_columns(sums, addends.copied().collect(), add);
            });
            let terms = ranges.iter().map(|(instance, rows)| {
                let starts = self.starts(instance);
                u64::from(starts[rows.end] - starts[rows.start])
            });
            task.advance(terms.sum::<u64>() * TERM_WORK);
        }
        Ok(())
    }

    fn starts(&self, instance: &Instance) -> &[u32] {
        let block = &self.circuit.blocks()[instance.block];
        block.matrix(self.side).starts()
    }

    /// Divides every instance's rows into ranges with similar numbers of terms.
    fn row_ranges(&self) -> Vec<(&'a Instance, Range<usize>)> {
        let mut ranges = Vec::new();
        for instance in self.circuit.instances() {
            let starts = self.starts(instance);
            let mut first = 0;
            while first + 1 < starts.len() {
                let limit = starts[first] + TERMS_PER_PIECE;
                let end = (starts.partition_point(|&start| start <= limit) - 1).max(first + 1);
                ranges.push((instance, first..end));
                first = end;
            }
        }
        ranges
    }

    fn expand(
        &self,
        piece_index: u16,
        instance: &Instance,
        rows: Range<usize>,
        points: &[G1Affine],
    ) -> Piece {
        let block = &self.circuit.blocks()[instance.block];
        let powers_of = &self.powers[instance.block];
        let mut piece = Piece::default();
        for row in rows {
            let terms = block.matrix(self.side).row(row);
            let row = instance.first_row + row;
            let highest = |powers: &[Power]| powers.last().map_or(0, |power| power.exponent);
            let affordable = |coefficient: u32| {
                let powers = powers_of[coefficient as usize].as_deref();
                powers.filter(|powers| highest(powers) <= DOUBLINGS_PER_TERM * terms.len())
            };
            let sparse = terms.iter().filter_map(|term| affordable(term.coefficient));
            let doublings = sparse.map(highest).max().unwrap_or(0);
            let first_doubling = piece.doublings.len();
            if doublings > 0 {
                let twice = points[row].to_curve().double();
                let multiples = successors(Some(twice), |point| Some(point.double()));
                piece.doublings.extend(multiples.take(doublings));
            }
            for &term in terms {
                let mut push = |negative, source| {
                    piece.addends.push(Addend {
                        column: instance.column(term) as u32,
                        piece: piece_index,
                        negative,
                        source,
                    });
                };
                let Some(powers) = affordable(term.coefficient) else {
                    push(false, Source::Product(piece.factors.len() as u32));
                    piece.multiplicands.push(points[row]);
                    (piece.factors).push(block.coefficients()[term.coefficient as usize]);
                    continue;
                };
                for power in powers {
                    let source = match power.exponent {
                        0 => Source::Row(row as u32),
                        exponent => Source::Doubling((first_doubling + exponent - 1) as u32),
                    };
                    push(power.negative, source);
                }
            }
        }
        piece
    }
}

/// Sorts the addends by column, and lets `add` add each to its column's sum.
fn add_to_columns(
    sums: &mut [G1Affine],
    mut addends: Vec<Addend>,
    add: impl Fn(G1Projective, &Addend) -> G1Projective + Sync,
) {
    const COLUMNS_PER_TASK: usize = 1 << 11;
    const ADDENDS_PER_TASK: usize = 1 << 10;
    addends.par_sort_unstable_by_key(|addend| addend.column);
    // The addends fall into a small part of all columns, which must still be spread over all threads.
    let parts = sums.par_chunks_mut(COLUMNS_PER_TASK).enumerate();
    parts.with_max_len(1).for_each(|(part, sums)| {
        let first = part * COLUMNS_PER_TASK;
        let before = |column: usize| addends.partition_point(|a| (a.column as usize) < column);
        let addends = &addends[before(first)..before(first + sums.len())];
        let runs = addends.chunk_by(|a, b| a.column == b.column);
        let total = |run: &[Addend]| {
            let index = run[0].column as usize - first;
            let sum = sums[index].to_curve();
            if run.len() <= ADDENDS_PER_TASK {
                return (index, run.iter().fold(sum, &add));
            }
            // The constant one occurs in most rows.
            let parts = run.par_chunks(ADDENDS_PER_TASK);
            let parts = parts.map(|part| part.iter().fold(G1Projective::identity(), &add));
            (index, sum + parts.sum::<G1Projective>())
        };
        let (indices, totals): (Vec<usize>, Vec<G1Projective>) = runs.map(total).unzip();
        if !totals.is_empty() {
            for (index, total) in indices.into_iter().zip(normalize(&totals)) {
                sums[index] = total;
            }
        }
    });
}

/// `Σ values[j]·points[j]`, with a bucket for each value.
pub(super) fn small_msm(values: &[i8], points: &[G1Affine]) -> G1Projective {
    const POINTS_PER_TASK: usize = 1 << 16;
    let task = |(values, points): (&[i8], &[G1Affine])| {
        let mut buckets = vec![G1Projective::identity(); 128];
        for (&value, point) in values.iter().zip(points).filter(|(&value, _)| value != 0) {
            let bucket = &mut buckets[usize::from(value.unsigned_abs()) - 1];
            *bucket += if value < 0 { -point } else { *point };
        }
        let mut suffix = G1Projective::identity();
        let suffix_sums = buckets.iter().rev().map(|bucket| {
            suffix += bucket;
            suffix
        });
        suffix_sums.sum::<G1Projective>()
    };
    let parts = (values.par_chunks(POINTS_PER_TASK)).zip(points.par_chunks(POINTS_PER_TASK));
    parts.map(task).sum()
}

/// `sums += Mᵀ·weights` for scalars, which serves where the trapdoor is known.
pub(super) fn add_scalar_product(
    circuit: &CompiledCircuit<Scalar>,
    side: Side,
    sums: &mut [Scalar],
    weights: &[Scalar],
) {
    let column_sums = |instance: &Instance| {
        circuit.blocks()[instance.block].column_sums(side, &weights[instance.first_row..])
    };
    let instances = circuit.instances();
    let parts: Vec<_> = instances.par_iter().map(column_sums).collect();
    for (instance, (own, linked)) in instances.iter().zip(parts) {
        let pairs = sums[instance.first_column..].par_iter_mut().zip(own);
        pairs.for_each(|(sum, part)| *sum += part);
        for (&link, part) in instance.links.iter().zip(linked) {
            sums[link as usize] += part;
        }
    }
}

#[cfg(test)]
mod tests {
    use ff::Field;

    use super::*;

    #[test]
    fn sparse_coefficients_are_the_sums_of_their_powers() {
        let power = |exponent: usize| Scalar::from(2).pow_vartime([exponent as u64]);
        let cases = [
            (Scalar::ONE, 1),
            (power(254), 1),
            (power(200) - Scalar::ONE, 2),
            (power(254) + power(253), 2),
            (Scalar::from(0b1011), 3),
            (Scalar::from(0b101_0101), 4),
        ];
        for (value, count) in cases {
            for value in [value, -value] {
                let powers = signed_powers(&value).unwrap();
                let signed = |p: &Power| {
                    if p.negative {
                        -power(p.exponent)
                    } else {
                        power(p.exponent)
                    }
                };
                assert_eq!(powers.iter().map(signed).sum::<Scalar>(), value);
                assert_eq!(powers.len(), count);
            }
        }
        assert_eq!(signed_powers(&Scalar::from(0b1_0101_0101)), None);
    }
}
