//! Each sequence of NTTs, interpreted on small vectors, against the definition of what it computes.

use blstrs::Scalar;
use cuzk_synth::Side;
use ff::Field;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::plan::quotient::sequences;
use crate::plan::{Combination, Convolution, QuotientStep, RowEvaluation, RowMode};
use crate::{root_of_unity, KeyForm};

const LOG_N: u32 = 3;
const N: usize = 1 << LOG_N;
type Values = [Scalar; N];

fn pointwise(left: Values, right: Values, op: impl Fn(Scalar, Scalar) -> Scalar) -> Values {
    std::array::from_fn(|i| op(left[i], right[i]))
}

fn product(left: Values, right: Values) -> Values {
    pointwise(left, right, |x, y| x * y)
}

fn sum(left: Values, right: Values) -> Values {
    pointwise(left, right, |x, y| x + y)
}

/// The values at `shift·ωⁱ`.
fn evaluate(coefficients: Values, shift: Scalar) -> Values {
    std::array::from_fn(|i| {
        let x = shift * root_of_unity::<Scalar>(LOG_N).pow_vartime([i as u64]);
        coefficients
            .iter()
            .rev()
            .fold(Scalar::ZERO, |high, low| high * x + low)
    })
}

fn interpolate(values: Values, shift: Scalar) -> Values {
    let transformed = evaluate(values, Scalar::ONE);
    std::array::from_fn(|k| {
        let divisor = Scalar::from(N as u64) * shift.pow_vartime([k as u64]);
        transformed[(N - k) % N] * divisor.invert().unwrap()
    })
}

fn derivative(coefficients: Values) -> Values {
    evaluate(
        std::array::from_fn(|k| coefficients[k] * Scalar::from(k as u64)),
        Scalar::ONE,
    )
}

/// A vector that the sequence says it does not have is out of bounds.
fn run(steps: &[QuotientStep], vector_count: usize, a: Values, b: Values) -> Values {
    let one = Scalar::ONE;
    let g = root_of_unity(LOG_N + 1);
    let divide = |d, c| pointwise(d, c, |d, c| (c - d) * Scalar::from(2).invert().unwrap());
    let mut v = vec![[Scalar::from(77); N]; vector_count];
    let mut spilled = None;
    for &step in steps {
        match step {
            QuotientStep::Rows(evaluations) => {
                for &RowEvaluation(side, mode, into) in evaluations {
                    let (rows, other_rows) = if side == Side::A { (a, b) } else { (b, a) };
                    v[into as usize] = match mode {
                        RowMode::Write => rows,
                        RowMode::Multiply => product(v[into as usize], rows),
                        RowMode::MultiplyAndAdd(other) => sum(
                            product(v[into as usize], rows),
                            product(v[other as usize], other_rows),
                        ),
                    };
                }
            }
            QuotientStep::Interpolate(x) => v[x as usize] = interpolate(v[x as usize], one),
            QuotientStep::InterpolateProduct => v[2] = interpolate(product(v[0], v[1]), one),
            QuotientStep::InterpolateOnCoset(factor) => {
                v[0] = interpolate(factor.map_or(v[0], |y| product(v[0], v[y as usize])), g)
            }
            QuotientStep::Convolve(convolution, x) => {
                let coefficients = interpolate(v[x as usize], one);
                v[x as usize] = match convolution {
                    Convolution::ToCoset => evaluate(coefficients, g),
                    Convolution::Derivative => derivative(coefficients),
                }
            }
            QuotientStep::DivideWith(c) => v[0] = divide(v[0], v[c as usize]),
            QuotientStep::Spill => spilled = Some(v[0]),
            QuotientStep::Restore(Combination::Product) => {
                v[0] = product(spilled.take().unwrap(), v[0])
            }
            QuotientStep::Restore(Combination::Sum) => v[0] = sum(spilled.take().unwrap(), v[0]),
            QuotientStep::Restore(Combination::Quotient) => {
                v[0] = divide(spilled.take().unwrap(), v[0])
            }
        }
    }
    v[0]
}

#[test]
fn every_sequence_gives_the_scalars_of_h() {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let [a, b]: [Values; 2] = [(); 2].map(|()| std::array::from_fn(|_| Scalar::random(&mut *rng)));
    let [pa, pb] = [a, b].map(|rows| interpolate(rows, Scalar::ONE));
    // The quotient is the upper half of the product of the two polynomials.
    let quotient: Values = std::array::from_fn(|k| (k + 1..N).map(|i| pa[i] * pb[N + k - i]).sum());
    let derived = sum(product(derivative(pa), b), product(a, derivative(pb)));
    for (form, expected) in [(KeyForm::Stock, quotient), (KeyForm::Derived, derived)] {
        for &(vector_count, steps) in sequences(form) {
            assert_eq!(
                run(steps, vector_count, a, b),
                expected,
                "{form} in {vector_count}"
            );
        }
    }
}
