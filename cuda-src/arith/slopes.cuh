// Additions in affine coordinates that share one inversion, by Montgomery's trick.
//
// A first pass brings the slopes to a common denominator: it multiplies each rise by the product of
// the divisors before it. That product is inverted, and a pass in the other direction takes the
// divisors off the inverse again. An addition then takes 5 products and a square, where one in XYZZ
// coordinates takes 8 and 2. In each pass, two of the products share a factor.
#pragma once

#include "arith/curve.cuh"
#include "arith/shared_factor.cuh"

namespace cuzk {

// The products of an affine addition fit the instruction cache in a prime field, where they are 5%
// faster inlined than called.
template <class F>
CUZK_INLINE F loop_product(const F& a, const F& b) {
  if constexpr (F::kDegree == 1) {
    return F::inlined_product(a, b);
  } else {
    return a * b;
  }
}

template <class F>
CUZK_INLINE F loop_square(const F& a) {
  if constexpr (F::kDegree == 1) {
    return F::inlined_square(a);
  } else {
    return a.square();
  }
}

// What the slope from a to a point at x is divided by, if it exists.
template <class F>
CUZK_INLINE F slope_divisor(const Affine<F>& a, const F& x) {
  const F divisor = x - a.x;
  if (__builtin_expect(divisor.is_zero(), 0)) return a.y + a.y;
  return divisor;
}

template <class F>
__device__ __noinline__ F three_squares(F x) {
  const F square = x.square();
  return square + square + square;
}

template <class F>
struct Slope {
  F rise, divisor;
  bool exists;
};

// The slope with which b is added to a. Where the sum needs none, `a` becomes that sum at once.
template <class F>
CUZK_INLINE Slope<F> find_slope(Affine<F>& a, const Affine<F>& b) {
  Slope<F> slope{b.y - a.y, b.x - a.x, false};
  if (b.y.is_zero()) return slope;
  if (a.y.is_zero()) {
    a = b;
  } else if (__builtin_expect(!slope.divisor.is_zero(), 1)) {
    slope.exists = true;
  } else if (slope.rise.is_zero()) {
    slope = {three_squares(a.x), a.y + a.y, true};
  } else {
    a = {};
  }
  return slope;
}

// A rise times the divisors before it.
template <class F>
struct Numerator {
  F value;
};

// In Fp2 the divisors' norms take their place, and each numerator keeps its own.
template <>
struct Numerator<Fp2> {
  Fp2 value;
  Fp norm;
};

template <class F>
constexpr int kNumeratorLimbs = sizeof(Numerator<F>) / sizeof(uint32_t);

// A numerator whose last limb is all ones says that there is no slope.
template <class F>
CUZK_INLINE bool has_slope(const Numerator<F>& numerator) {
  return same_bytes<Limbs<kNumeratorLimbs<F>>>(numerator).at[kNumeratorLimbs<F> - 1] != 0xffffffff;
}

// One thread's product of divisors, and then its inverse. The whole warp calls `invert` together.
// After that, `peel` returns the slopes in the reverse order of their inclusion.
template <class F>
class Denominator {
 public:
  CUZK_INLINE Numerator<F> include(const F& rise, const F& divisor) {
    const F numerator = loop_product(value_, rise);
    value_ = loop_product(value_, divisor);
    return {numerator};
  }

  CUZK_INLINE void invert() { value_ = value_.inverse(); }

  CUZK_INLINE F peel(const Numerator<F>& numerator, const F& divisor) {
    return include(numerator.value, divisor).value;
  }

 private:
  F value_ = F::one();
};

// Bound:  values that only products read are not reduced. This one and the numerators stay below
//         3.4p, and so a slope below 4.2p. Its square needs it below 3.1p.
template <>
class Denominator<Fp> {
 public:
  CUZK_INLINE Numerator<Fp> include(const Fp& rise, const Fp& divisor) {
    const SharedFactor<3> before(value_);
    value_ = before.times(divisor);
    return {before.times(rise)};
  }

  CUZK_INLINE void invert() { value_ = reduced(less_twice_modulus(value_)).inverse(); }

  CUZK_INLINE Fp peel(const Numerator<Fp>& numerator, const Fp& divisor) {
    return less_twice_modulus(include(numerator.value, divisor).value);
  }

 private:
  Fp value_ = Fp::one();
};

// Maths:  1/d is the conjugate of d over its norm, which lies in Fp. So a pass takes three products
//         in Fp that share a factor, where it would take two in Fp2.
// Bound:  as in Fp. A product in Fp2 takes a second factor of up to 4.9p.
template <>
class Denominator<Fp2> {
 public:
  CUZK_INLINE Numerator<Fp2> include(const Fp2& rise, const Fp2& divisor) {
    const Fp norm = divisor.norm();
    return {multiply(norm, rise), norm};
  }

  CUZK_INLINE void invert() { value_ = reduced(less_twice_modulus(value_)).inverse(); }

  CUZK_INLINE Fp2 peel(const Numerator<Fp2>& numerator, const Fp2& divisor) {
    const auto [c0, c1] = multiply(numerator.norm, {divisor.c0, divisor.c1.negated()});
    return Fp2{reduced(less_twice_modulus(c0)), reduced(less_twice_modulus(c1))} * numerator.value;
  }

 private:
  struct Products {
    Fp with_norm;
    Fp2 with_other;
  };

  static __device__ __noinline__ Products products(Fp factor, Fp norm, Fp2 other) {
    const SharedFactor<3> shared(factor);
    return {shared.times(norm), {shared.times(other.c0), shared.times(other.c1)}};
  }

  // Multiplies this by a norm, and returns what it was before times `other`.
  CUZK_INLINE Fp2 multiply(const Fp& norm, const Fp2& other) {
    const Products all = products(value_, norm, other);
    value_ = all.with_norm;
    return all.with_other;
  }

  Fp value_ = Fp::one();
};

// Includes a slope in the denominator if it exists.
template <class F>
CUZK_INLINE Numerator<F> numerator_of(const Slope<F>& slope, Denominator<F>& denominator) {
  if (slope.exists) return denominator.include(slope.rise, slope.divisor);
  Limbs<kNumeratorLimbs<F>> none{};
  none.at[kNumeratorLimbs<F> - 1] = 0xffffffff;
  return same_bytes<Numerator<F>>(none);
}

// The sum of a and the point at x that this slope leads to.
template <class F>
CUZK_INLINE Affine<F> sum_along(const F& slope, const Affine<F>& a, const F& x) {
  const F sum_x = loop_square(slope) - a.x - x;
  return {sum_x, loop_product(slope, a.x - sum_x) - a.y};
}

}  // namespace cuzk
