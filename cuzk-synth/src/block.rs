//! Consecutive rows of a circuit, stored once however often it repeats.

use bellpepper_core::Variable;
use bytemuck::{Pod, Zeroable};
use ff::PrimeField;

/// One of the three matrices of a rank-1 constraint system, `Az ∘ Bz = Cz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The product.
    C,
}

impl Side {
    /// All three, in order.
    pub const ALL: [Self; 3] = [Self::A, Self::B, Self::C];
}

/// A non-zero entry of a matrix.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Term {
    /// One of the block's own auxiliary variables or, with [`Self::LINK`] set, one of its links.
    pub column: u32,
    /// An index into [`Block::coefficients`].
    pub coefficient: u32,
}

impl Term {
    /// Marks a column that each instance looks up in its table of links.
    pub const LINK: u32 = 1 << 31;
    /// The index of the coefficient 1.
    pub const PLUS_ONE: u32 = 0;
    /// The index of the coefficient −1.
    pub const MINUS_ONE: u32 = 1;

    /// The index of this term's link, unless its variable is the block's own.
    #[inline]
    pub fn link(self) -> Option<usize> {
        (self.column & Self::LINK != 0).then_some((self.column & !Self::LINK) as usize)
    }
}

/// A sparse matrix, row by row.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub(crate) starts: Vec<u32>,
    pub(crate) terms: Vec<Term>,
}

impl Default for Matrix {
    fn default() -> Self {
        Self {
            starts: vec![0],
            terms: Vec::new(),
        }
    }
}

impl Matrix {
    /// Where each row starts in [`Self::terms`], and where the last one ends.
    pub fn starts(&self) -> &[u32] {
        &self.starts
    }

    /// The terms of all rows.
    pub fn terms(&self) -> &[Term] {
        &self.terms
    }

    /// The terms of one row.
    #[inline]
    pub fn row(&self, row: usize) -> &[Term] {
        &self.terms[self.starts[row] as usize..self.starts[row + 1] as usize]
    }
}

/// A variable that a block uses and that is not one of its own auxiliary variables.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Link {
    /// The n-th public input that the block allocates.
    Input(usize),
    /// A variable allocated before the block, as the recorded instance saw it.
    Import(Variable),
}

/// Consecutive rows of a circuit, and the variables allocated among them.
#[derive(Clone, Debug)]
pub struct Block<F> {
    pub(crate) matrices: [Matrix; 3],
    pub(crate) coefficients: Vec<F>,
    pub(crate) links: Vec<Link>,
    pub(crate) inputs: usize,
    pub(crate) aux: usize,
}

impl<F: PrimeField> Default for Block<F> {
    fn default() -> Self {
        Self {
            matrices: Default::default(),
            coefficients: vec![F::ONE, -F::ONE],
            links: Vec::new(),
            inputs: 0,
            aux: 0,
        }
    }
}

impl<F: PrimeField> Block<F> {
    /// One of the three matrices.
    pub fn matrix(&self, side: Side) -> &Matrix {
        &self.matrices[side as usize]
    }

    /// The distinct coefficients of all three matrices.
    pub fn coefficients(&self) -> &[F] {
        &self.coefficients
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.matrices[0].starts.len() - 1
    }

    /// The number of auxiliary variables that the block allocates.
    pub fn aux(&self) -> usize {
        self.aux
    }

    /// Adds `value` times the coefficient of `term` to `sum`.
    #[inline]
    pub(crate) fn accumulate(&self, sum: &mut F, term: Term, value: &F) {
        match term.coefficient {
            Term::PLUS_ONE => *sum += value,
            Term::MINUS_ONE => *sum -= value,
            other => *sum += self.coefficients[other as usize] * value,
        }
    }

    /// Sums each column of a matrix, its rows scaled by `weights`.
    ///
    /// Returns the sums of the block's own auxiliary variables, and those of its links.
    pub fn column_sums(&self, side: Side, weights: &[F]) -> (Vec<F>, Vec<F>) {
        let mut own = vec![F::ZERO; self.aux];
        let mut linked = vec![F::ZERO; self.links.len()];
        for (row, weight) in weights.iter().enumerate().take(self.rows()) {
            for &term in self.matrix(side).row(row) {
                let sum = match term.link() {
                    Some(link) => &mut linked[link],
                    None => &mut own[term.column as usize],
                };
                self.accumulate(sum, term, weight);
            }
        }
        (own, linked)
    }
}
