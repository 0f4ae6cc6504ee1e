//! The sequences of row evaluations and NTTs that give the scalars of H. They end in vector X.
//!
//! With the stock key, c = a·b on the domain, so matrix C is never needed. With d the interpolant of
//! a·b on a coset of g, the quotient is `(d − c) / (gⁿ − 1)`. That takes six NTTs.
//!
//! With a derived key the scalars are `Da·b + a·Db`, where a and b are the rows less their reference,
//! and D is `X·d/dX`. That takes four.
//!
//! Rows are much cheaper than NTTs, so the sequences for fewer vectors evaluate them again. With a
//! single vector, an intermediate result is *spilled*: see `super::spill`.

use cuzk_synth::Side::{self, A, B};

use self::Combination::{Product, Quotient, Sum};
use self::Convolution::{Derivative, ToCoset};
use self::QuotientStep::*;
use self::RowMode::{Multiply, MultiplyAndAdd, Write};
use self::Vector::{X, Y, Z};
use crate::KeyForm;

/// One of the arena's vectors, with an element for each row of the domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vector {
    X,
    Y,
    Z,
}

/// What becomes of evaluated rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RowMode {
    /// They replace the vector.
    Write,
    /// The vector is multiplied by them.
    Multiply,
    /// The same, and the other matrix's rows times this other vector are added.
    MultiplyAndAdd(Vector),
}

/// A matrix times the witness, less any reference, and the vector that takes the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowEvaluation(pub Side, pub RowMode, pub Vector);

/// What becomes of the values of a polynomial p on the domain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Convolution {
    /// Its values on the coset.
    ToCoset,
    /// The values of `X·p′` on the domain.
    Derivative,
}

/// How a spilled vector is combined with X.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Combination {
    Product,
    Sum,
    /// The spilled vector is d, and X is c.
    Quotient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QuotientStep {
    /// These evaluations share one pass over the witness.
    Rows(&'static [RowEvaluation]),
    /// An inverse NTT, from values on the domain to coefficients.
    Interpolate(Vector),
    /// The same for the product of X and Y, into Z.
    InterpolateProduct,
    /// An inverse NTT of X, first multiplied by a vector if one is named, from values on the coset.
    InterpolateOnCoset(Option<Vector>),
    /// An inverse NTT and an NTT. The result is not always reduced, so a product must follow.
    Convolve(Convolution, Vector),
    /// Turns X, which is d, into the quotient. This vector is c.
    DivideWith(Vector),
    /// Copies X aside.
    Spill,
    /// Combines the copy with X.
    Restore(Combination),
}

const A_AND_B: QuotientStep = Rows(&[RowEvaluation(A, Write, X), RowEvaluation(B, Write, Y)]);

const STOCK_IN_THREE: &[QuotientStep] = &[
    A_AND_B,
    InterpolateProduct,
    Convolve(ToCoset, X),
    Convolve(ToCoset, Y),
    InterpolateOnCoset(Some(Y)),
    DivideWith(Z),
];

const STOCK_IN_TWO: &[QuotientStep] = &[
    A_AND_B,
    Convolve(ToCoset, X),
    Convolve(ToCoset, Y),
    InterpolateOnCoset(Some(Y)),
    Rows(&[RowEvaluation(A, Write, Y), RowEvaluation(B, Multiply, Y)]),
    Interpolate(Y),
    DivideWith(Y),
];

const STOCK_IN_ONE: &[QuotientStep] = &[
    Rows(&[RowEvaluation(A, Write, X)]),
    Convolve(ToCoset, X),
    Spill,
    Rows(&[RowEvaluation(B, Write, X)]),
    Convolve(ToCoset, X),
    Restore(Product),
    InterpolateOnCoset(None),
    Spill,
    Rows(&[RowEvaluation(A, Write, X), RowEvaluation(B, Multiply, X)]),
    Interpolate(X),
    Restore(Quotient),
];

const DERIVED_IN_TWO: &[QuotientStep] = &[
    A_AND_B,
    Convolve(Derivative, X),
    Convolve(Derivative, Y),
    Rows(&[RowEvaluation(B, MultiplyAndAdd(Y), X)]),
];

const DERIVED_IN_ONE: &[QuotientStep] = &[
    Rows(&[RowEvaluation(A, Write, X)]),
    Convolve(Derivative, X),
    Rows(&[RowEvaluation(B, Multiply, X)]),
    Spill,
    Rows(&[RowEvaluation(B, Write, X)]),
    Convolve(Derivative, X),
    Rows(&[RowEvaluation(A, Multiply, X)]),
    Restore(Sum),
];

/// Each sequence for a form of key with the number of vectors that it uses, the fastest first.
pub(super) fn sequences(form: KeyForm) -> &'static [(usize, &'static [QuotientStep])] {
    match form {
        KeyForm::Stock => &[(3, STOCK_IN_THREE), (2, STOCK_IN_TWO), (1, STOCK_IN_ONE)],
        KeyForm::Derived => &[(2, DERIVED_IN_TWO), (1, DERIVED_IN_ONE)],
    }
}
