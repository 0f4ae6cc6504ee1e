//! The twin of `neptune::circuit::poseidon_hash`, the gadget that Filecoin's keys were made for.

use ff::PrimeField;
use neptune::poseidon::{Arity, PoseidonConstants};

use crate::yield_hook::yield_point;
use crate::Sink;

/// The constants of one Poseidon instance, in neptune's optimised form.
#[derive(Clone, Debug)]
pub struct Poseidon<F> {
    domain_tag: F,
    half_full_rounds: usize,
    keys: Vec<F>,
    mds: Vec<Vec<F>>,
    pre_sparse: Vec<Vec<F>>,
    /// For each partial round, its matrix's first column and the rest of its first row.
    sparse: Vec<(Vec<F>, Vec<F>)>,
}

impl<F: PrimeField> Poseidon<F> {
    /// Takes over neptune's constants.
    pub fn new<A: Arity<F>>(constants: &PoseidonConstants<F, A>) -> Self {
        let sparse = constants.sparse_matrixes.iter();
        Self {
            domain_tag: constants.domain_tag,
            half_full_rounds: constants.half_full_rounds,
            keys: constants.compressed_round_constants.clone(),
            mds: constants.mds_matrices.m.clone(),
            pre_sparse: constants.pre_sparse_matrix.clone(),
            sparse: sparse
                .map(|m| (m.w_hat.clone(), m.v_rest.clone()))
                .collect(),
        }
    }

    /// Hashes as many elements as the arity.
    ///
    /// # Panics
    ///
    /// If `preimage` has another length.
    pub fn hash(&self, sink: &mut impl Sink<F>, preimage: &[F]) -> F {
        assert_eq!(preimage.len() + 1, self.mds.len(), "wrong Poseidon arity");
        yield_point();
        let mut keys = self.keys.iter().copied();
        // The last round adds no keys, and the list ends before it.
        let mut key = || keys.next().unwrap_or(F::ZERO);
        let mut state = [&[self.domain_tag], preimage].concat();
        let mut scratch = state.clone();

        // In the first round the S-boxes read variables that exist, and the tag's is constant.
        state.iter_mut().for_each(|x| *x += key());
        state[0] = s_box(&mut crate::Discard, state[0], key());
        for x in &mut state[1..] {
            *x = s_box(sink, *x, key());
        }
        for _ in 1..self.half_full_rounds {
            multiply(&mut state, &mut scratch, &self.mds);
            for x in &mut state {
                sink.field(*x);
                *x = s_box(sink, *x, key());
            }
        }
        multiply(&mut state, &mut scratch, &self.pre_sparse);

        for (column, row) in &self.sparse {
            sink.field(state[0]);
            let first = s_box(sink, state[0], key());
            let mut sum = first * column[0];
            for ((x, down), across) in state[1..].iter_mut().zip(&column[1..]).zip(row) {
                sum += *x * down;
                *x += first * across;
            }
            state[0] = sum;
        }

        for _ in 0..self.half_full_rounds {
            for x in &mut state {
                sink.field(*x);
                *x = s_box(sink, *x, key());
            }
            multiply(&mut state, &mut scratch, &self.mds);
        }
        sink.field(state[1]);
        state[1]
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

/// Replaces the row vector `state` by `state · matrix`.
fn multiply<F: PrimeField>(state: &mut Vec<F>, scratch: &mut Vec<F>, matrix: &[Vec<F>]) {
    scratch.fill(F::ZERO);
    for (x, row) in state.iter().zip(matrix) {
        for (sum, entry) in scratch.iter_mut().zip(row) {
            *sum += *x * entry;
        }
    }
    std::mem::swap(state, scratch);
}
