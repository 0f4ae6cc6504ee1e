//! The twin of `neptune::circuit::poseidon_hash`, the gadget that Filecoin's keys were made for.

use ff::PrimeField;
use neptune::poseidon::{Arity, PoseidonConstants};

use crate::yield_hook::yield_point;
use crate::Sink;

/// The partial rounds after which the whole state is brought up to date. Longer batches need fewer
/// reductions, but more products.
const PARTIAL_ROUNDS_AT_ONCE: usize = 5;

/// A sum of products with constant coefficients. Most of a hash's time goes into these, and a field's
/// own limbs allow faster ones than the traits of `ff` do.
pub trait LinearForm<F> {
    /// Prepares the coefficients.
    fn new(coefficients: Vec<F>) -> Self;
    /// `Σ coefficients[i]·values[i]`. Values beyond the coefficients are ignored.
    fn apply(&self, values: &[F]) -> F;
}

/// The plain form, for any field.
impl<F: PrimeField> LinearForm<F> for Vec<F> {
    fn new(coefficients: Vec<F>) -> Self {
        coefficients
    }

    fn apply(&self, values: &[F]) -> F {
        self.iter().zip(values).map(|(c, value)| *c * value).sum()
    }
}

/// The constants of one Poseidon instance, in neptune's optimised form.
#[derive(Clone, Debug)]
pub struct Poseidon<F, L = Vec<F>> {
    domain_tag: F,
    half_full_rounds: usize,
    keys: Vec<F>,
    /// The columns of the two dense matrices.
    mds: Vec<L>,
    pre_sparse: Vec<L>,
    partial_rounds: Vec<PartialRounds<L>>,
}

/// Consecutive partial rounds. Each has one S-box, for the state's first element, and adds multiples
/// of its output to the other elements. Those additions are put off until the last of the rounds.
#[derive(Clone, Debug)]
struct PartialRounds<L> {
    /// The first element after each round, from the others before all rounds and the outputs so far.
    firsts: Vec<L>,
    /// What each other element gains, from the outputs of all rounds.
    gains: Vec<L>,
}

impl<L> PartialRounds<L> {
    /// Each round's matrix is the identity, but for its first column and the rest of its first row.
    fn new<F: PrimeField>(matrices: &[(&[F], &[F])]) -> Self
    where
        L: LinearForm<F>,
    {
        let rows: Vec<Vec<F>> = matrices.iter().map(|(_, row)| row.to_vec()).collect();
        let first = |(round, (column, _)): (usize, &(&[F], &[F]))| {
            let of_earlier = rows[..round].iter().map(|row| row.apply(&column[1..]));
            let of_others = column[1..].iter().copied();
            L::new(of_others.chain(of_earlier).chain([column[0]]).collect())
        };
        Self {
            firsts: matrices.iter().enumerate().map(first).collect(),
            gains: columns(&rows),
        }
    }
}

fn columns<F: PrimeField, L: LinearForm<F>>(rows: &[Vec<F>]) -> Vec<L> {
    let column = |index| L::new(rows.iter().map(|row| row[index]).collect());
    (0..rows.first().map_or(0, Vec::len)).map(column).collect()
}

impl<F: PrimeField, L: LinearForm<F>> Poseidon<F, L> {
    /// Takes over neptune's constants.
    pub fn new<A: Arity<F>>(constants: &PoseidonConstants<F, A>) -> Self {
        let sparse = constants.sparse_matrixes.iter();
        let sparse: Vec<_> = sparse.map(|m| (&m.w_hat[..], &m.v_rest[..])).collect();
        Self {
            domain_tag: constants.domain_tag,
            half_full_rounds: constants.half_full_rounds,
            keys: constants.compressed_round_constants.clone(),
            mds: columns(&constants.mds_matrices.m),
            pre_sparse: columns(&constants.pre_sparse_matrix),
            partial_rounds: (sparse.chunks(PARTIAL_ROUNDS_AT_ONCE))
                .map(PartialRounds::new)
                .collect(),
        }
    }

    /// Hashes as many elements as the arity.
    ///
    /// # Panics
    ///
    /// If `preimage` has another length.
    pub fn hash(&self, sink: &mut impl Sink<F>, preimage: &[F]) -> F {
        let width = self.mds.len();
        assert_eq!(preimage.len() + 1, width, "wrong Poseidon arity");
        yield_point();
        let mut keys = self.keys.iter().copied();
        // The last round adds no keys, and the list ends before it.
        let mut key = || keys.next().unwrap_or(F::ZERO);
        let mut state = Vec::with_capacity(width + PARTIAL_ROUNDS_AT_ONCE);
        state.push(self.domain_tag);
        state.extend_from_slice(preimage);
        let mut scratch = Vec::with_capacity(state.capacity());

        // In the first round the S-boxes read variables that exist, and the tag's is constant.
        state.iter_mut().for_each(|x| *x += key());
        state[0] = s_box(&mut crate::Discard, state[0], key());
        for x in &mut state[1..] {
            *x = s_box(sink, *x, key());
        }
        let mut next_s_box = |x: F| {
            sink.field(x);
            s_box(sink, x, key())
        };
        for _ in 1..self.half_full_rounds {
            multiply(&mut state, &mut scratch, &self.mds);
            state.iter_mut().for_each(|x| *x = next_s_box(*x));
        }
        multiply(&mut state, &mut scratch, &self.pre_sparse);

        for rounds in &self.partial_rounds {
            // The S-boxes' outputs wait behind the state.
            for first in &rounds.firsts {
                state.push(next_s_box(state[0]));
                state[0] = first.apply(&state[1..]);
            }
            let (others, outputs) = state[1..].split_at_mut(width - 1);
            for (x, gain) in others.iter_mut().zip(&rounds.gains) {
                *x += gain.apply(outputs);
            }
            state.truncate(width);
        }

        for round in 0..self.half_full_rounds {
            if round > 0 {
                multiply(&mut state, &mut scratch, &self.mds);
            }
            state.iter_mut().for_each(|x| *x = next_s_box(*x));
        }
        let digest = self.mds[1].apply(&state);
        sink.field(digest);
        digest
    }
}

/// `x⁵ + key`, allocated after `x²` and `x⁴`.
#[inline]
fn s_box<F: PrimeField>(sink: &mut impl Sink<F>, x: F, key: F) -> F {
    let square = x.square();
    let fourth = square.square();
    let result = fourth * x + key;
    sink.field(square);
    sink.field(fourth);
    sink.field(result);
    result
}

/// Replaces the row vector `state` by its product with the matrix that has these columns.
fn multiply<F>(state: &mut Vec<F>, scratch: &mut Vec<F>, columns: &[impl LinearForm<F>]) {
    scratch.clear();
    scratch.extend(columns.iter().map(|column| column.apply(state)));
    std::mem::swap(state, scratch);
}
