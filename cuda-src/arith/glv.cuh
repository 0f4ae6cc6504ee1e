// Multiplies a point of BLS12-381's G1 by a scalar, with the curve's endomorphism (GLV).
//
// With u the curve's 64-bit parameter, the group's order is u⁴ − u² + 1, and u²·(x, y) = (βx, −y)
// for a cube root of unity β. So k = k₀ + k₁·u² takes 128 doublings instead of 255. Short scalars
// and their negatives cost less, and so does a fourth root of unity, which is ±u³.
//
// No formula here uses the curve's constant b. Points that share a denominator z can therefore be
// treated as the affine points of an isomorphic curve, if the result's denominator is multiplied by
// z.
#pragma once

#include "arith/curve.cuh"

namespace cuzk::glv {

using HalfScalar = unsigned __int128;

// The table holds P, 3P, …, 15P.
constexpr int kMultiples = 8;
// Digit i + 1 has the weight 2^i. Digit 0 has the weight 1 too, and makes up for a scalar being
// even.
constexpr int kDigits = 130;

// How a half scalar is written in odd, signed digits.
enum class Recoding {
  // The width-5 NAF: about one digit in six bits. For warps whose lanes all have the same scalar.
  kSliding,
  // A digit at every fourth bit, so that lanes with different scalars add at the same time.
  kFixed,
};

// Maths: k = remainder + quotient·u², for k below the group's order and not in Montgomery form.
CUZK_INLINE void divide_by_u_squared(const Fr& k, HalfScalar& quotient, HalfScalar& remainder) {
  constexpr HalfScalar kU = 0xd201000000010000, kDivisor = kU * kU;
  quotient = remainder = 0;
#pragma unroll
  for (int i = 3; i >= 0; i--) {
    quotient = quotient << 32 | k.limbs[i];
    remainder = remainder << 32 | k.limbs[i + 4];
  }
  // The dividend's low half leaves `quotient` at the top as the quotient's bits enter at the
  // bottom.
#pragma unroll 1
  for (int bit = 0; bit < 128; bit++) {
    const bool overflows = remainder >> 127 != 0;
    remainder = remainder << 1 | quotient >> 127;
    quotient <<= 1;
    if (overflows || remainder >= kDivisor) {
      remainder -= kDivisor;
      quotient |= 1;
    }
  }
}

// Writes all kDigits digits of k, which is below u².
CUZK_INLINE void recode(int8_t* digits, HalfScalar k, Recoding recoding) {
  const bool is_made_odd = recoding == Recoding::kFixed && k != 0 && (k & 1) == 0;
  digits[0] = is_made_odd ? -1 : 0;
  k += is_made_odd;
#pragma unroll 1
  for (int i = 1; i < kDigits; i++) {
    int digit = 0;
    if (k & 1) {
      const int low = static_cast<int>(k & 31);
      if (recoding == Recoding::kSliding) {
        // Leaves a multiple of 32.
        digit = low < 16 ? low : low - 32;
      } else {
        // Leaves an odd multiple of 16, or nothing.
        digit = k < 16 ? low : low - 16;
      }
    }
    digits[i] = static_cast<int8_t>(digit);
    k = (k - static_cast<HalfScalar>(digit)) >> 1;
  }
}

CUZK_INLINE Fp twice(const Fp& a) { return a + a; }

// Maths: with m = 3x² and s = 4xy², twice (x, y, z) is (m² − 2s, m(s − x′) − 8y⁴, 2yz).
//        2 products, 3 squares and a dot product.
CUZK_INLINE void double_in_place(Jacobian<Fp>& p) {
  p.z = twice(p.z * p.y);
  const Fp two_yy = twice(p.y.square());
  const Fp four_yy = twice(two_yy);
  const Fp s = p.x * four_yy;
  const Fp xx = p.x.square();
  const Fp m = twice(xx) + xx;
  p.x = m.square() - twice(s);
  p.y = Fp::dot(m, s - p.x, four_yy.negated(), two_yy);
}

// Adds (x, y) to p, whose z is zero if it is the identity. Returns true, and leaves p as it is, if
// the two are equal: the caller then doubles p.
// Maths: "madd-2004-hmv" of the Explicit-Formulas Database. 6 products, 3 squares and a dot
//         product.
CUZK_INLINE bool add_unless_equal(Jacobian<Fp>& p, const Fp& x, const Fp& y) {
  if (p.z.is_zero()) {
    p = {x, y, Fp::one()};
    return false;
  }
  const Fp zz = p.z.square();
  const Fp run = x * zz - p.x;
  const Fp rise = y * (zz * p.z) - p.y;
  if (run.is_zero() && rise.is_zero()) return true;
  // For opposite points this makes z zero.
  p.z = p.z * run;
  const Fp run_squared = run.square();
  const Fp run_cubed = run * run_squared;
  const Fp q = p.x * run_squared;
  p.x = rise.square() - run_cubed - twice(q);
  p.y = Fp::dot(rise, q - p.x, p.y.negated(), run_cubed);
  return false;
}

// The odd multiples of a point, over one denominator. x[1] has the x of each multiple's image.
struct Table {
  Fp x[2][kMultiples];
  Fp y[kMultiples];
};

// Fills the table for (x, y), which is not the identity, and returns the common denominator.
// Maths: Meloni's additions of points with equal z, which also bring 2P to the sum's z. In a group
//        of large prime order, no odd multiple shares its x with 2P. About 90 products.
CUZK_INLINE Fp fill_table(Table& table, const Fp& x, const Fp& y) {
  // In Montgomery form.
  const Fp beta{{0x798a64e8, 0x30f1361b, 0x7ece5a2a, 0xf3b8ddab, 0xc61577f7, 0x16a8ca3a, 0x74fd029b,
                 0xc26a2ff8, 0x60701c6e, 0x3636b766, 0x241b6160, 0x051ba4ab}};
  // Until the images are written, their places hold the ratio of each entry's z to the next one's.
  Fp* ratios = table.x[1];

  const Fp two_yy = twice(y.square());
  const Fp four_yy = twice(two_yy);
  const Fp xx = x.square();
  const Fp m = twice(xx) + xx;
  // P and 2P, over the denominator 2y.
  Affine<Fp> last{x * four_yy, four_yy * two_yy};
  Affine<Fp> step;
  step.x = m.square() - twice(last.x);
  step.y = m * (last.x - step.x) - last.y;
#pragma unroll 1
  for (int i = 0; i < kMultiples - 1; i++) {
    table.x[0][i] = last.x;
    table.y[i] = last.y;
    const Fp run = last.x - step.x;
    const Fp rise = last.y - step.y;
    ratios[i] = run;
    const Fp run_squared = run.square();
    const Fp scaled_x = last.x * run_squared;
    step.x = step.x * run_squared;
    step.y = step.y * (scaled_x - step.x);
    last.x = rise.square() - step.x - scaled_x;
    last.y = rise * (step.x - last.x) - step.y;
  }
  table.x[0][kMultiples - 1] = last.x;
  table.x[1][kMultiples - 1] = last.x * beta;
  table.y[kMultiples - 1] = last.y;

  Fp scale = Fp::one();
#pragma unroll 1
  for (int i = kMultiples - 2; i >= 0; i--) {
    scale = scale * ratios[i];
    const Fp scale_squared = scale.square();
    const Fp scaled_x = table.x[0][i] * scale_squared;
    table.x[0][i] = scaled_x;
    table.x[1][i] = scaled_x * beta;
    table.y[i] = table.y[i] * (scale_squared * scale);
  }
  return twice(y * scale);
}

// Maths: point ← factor·point, for a point of G1 and a factor in Montgomery form.
// Bound: arithmetic, at about 1,270 products with sliding digits and 1,480 with fixed ones.
CUZK_INLINE void multiply(Point<Fp>& point, const Fr& factor, Recoding recoding) {
  if (factor == Fr::one() || point.is_identity()) return;
  if (factor.is_zero()) {
    point = {};
    return;
  }
  Fr k = factor.from_montgomery();
  const Fr minus_k = k.negated();
  const bool is_negated = minus_k.limbs[Fr::kLimbs - 1] < k.limbs[Fr::kLimbs - 1];
  if (is_negated) k = minus_k;
  HalfScalar quotient, remainder;
  divide_by_u_squared(k, quotient, remainder);
  int8_t digits[2][kDigits];
  recode(digits[0], remainder, recoding);
  recode(digits[1], quotient, recoding);

  Table table;
  // The denominator waits in the point's own memory, which frees its registers for the loop.
  point.x = fill_table(table, point.x, point.y.negated(is_negated));
  Jacobian<Fp> sum{};
  // Each position has three steps: an addition for each half, and a doubling. One loop serves all,
  // so that each formula exists once in the instruction cache.
#pragma unroll 1
  for (int position = kDigits - 1; position >= 0; position--) {
#pragma unroll 1
    for (int step = 0; step < 3; step++) {
      bool doubles = step == 2 && position > 1 && !sum.z.is_zero();
      const int digit = step < 2 ? digits[step][position] : 0;
      if (digit != 0) {
        const int entry = (digit < 0 ? -digit : digit) / 2;
        const Fp y = table.y[entry].negated((digit < 0) != (step == 1));
        doubles = add_unless_equal(sum, table.x[step][entry], y);
      }
      if (doubles) double_in_place(sum);
    }
  }
  const Fp z = sum.z * point.x;
  const Fp zz = z.square();
  point = {sum.x, sum.y, point.zz * zz, point.zzz * (zz * z)};
}

}  // namespace cuzk::glv
