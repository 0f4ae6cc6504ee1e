// Points of G1 on the twisted Hessian curve 3X³ + Y³ + Z³ = 0.
//
// With k² = −12 and c³ = −2k, the point (x, y) of y² = x³ + 4 is (cx : k + y : k − y). Negating
// swaps Y and Z. Since 3 is no cube, one law serves for all pairs of points: the rotated law of
// Bernstein, Chuengsatiansup, Kohel and Lange, "Twisted Hessian curves", 2015.
#pragma once

#include "arith/curve.cuh"
#include "arith/shared_factor.cuh"

namespace cuzk {

constexpr Limbs<12> montgomery_form(const Limbs<12>& plain) {
  return constant::shifted(plain, 384, Constants<Fp>::kModulus);
}

static __constant__ Limbs<12> hessian_k =
    montgomery_form({{0x0003aab1, 0x01f70000, 0x292bfff7, 0xa64c9fb1, 0x5ace9c00, 0xf0622db1,
                      0x4b473313, 0x7ad03367, 0xc5707390, 0xceb60af6, 0x397fe698, 0x1a0111ea}});
static __constant__ Limbs<12> hessian_c =
    montgomery_form({{0x658e0b36, 0x6c51d4b7, 0xf16fa199, 0xf1b7c3d6, 0x37c0fd5c, 0x8d502250,
                      0xd32aedda, 0x0f56b49f, 0x6d74bb53, 0x505256b0, 0xadf2c7be, 0x06752f63}});
static __constant__ Limbs<12> four_times_modulus =
    constant::twice(constant::twice(Constants<Fp>::kModulus));

// Maths: (1 : y : z). The identity, whose X is 0, is written as zeros.
struct HessianBase {
  Fp y, z;

  CUZK_INLINE HessianBase negated(bool negate) const { return {negate ? z : y, negate ? y : z}; }
};

// Maths:  (x : y : z). All zeros are the identity too, so that buckets can start as zeros.
// Bound:  coordinates are below 3p.
struct HessianPoint {
  using Coordinate = Fp;
  using Base = HessianBase;
  Fp x, y, z;

  // With w = Y + Z, the point on y² = x³ + 4 is (−c²X/w, k(Y − Z)/w).
  CUZK_INLINE Jacobian<Fp> jacobian() const {
    const HessianPoint own = canonical();
    const Fp w = own.y + own.z;
    return {(same_bytes<Fp>(hessian_c).square() * own.x * w).negated(),
            same_bytes<Fp>(hessian_k) * (own.y - own.z) * w.square(), w};
  }

  // Maths:  the sum is the cross product (ab − yd : ed − af : yf − eb), which takes five products
  //         and three reductions. Its operands are two pairs of products that share a factor. That
  //         makes 2,112 products of limbs, where XYZZ coordinates take 2,604.
  // Bound:  a, b, d and e are below 3.31p, so a sum of three operands is below 2^384, and no
  //         coordinate of the cross product exceeds 1.12p·2^384 in size.
  CUZK_INLINE void add(const HessianBase& other) {
    if (other.y.is_zero() && other.z.is_zero()) return;
    if (is_empty()) {
      *this = {Fp::one(), other.y, other.z};
      return;
    }
    const SharedFactor<3> other_z(other.z);
    const auto a = limbs_of(other_z.times(x)), b = limbs_of(other_z.times(z));
    const SharedFactor<3> other_y(other.y);
    const auto d = limbs_of(other_y.times(y)), e = limbs_of(other_y.times(z));
    const auto own_x = limbs_of(x), own_y = limbs_of(y);
    const auto f =
        reduced_once(reduced_once(own_x + own_x + own_x, four_times_modulus), twice_modulus<Fp>);

    const auto af = wide_product(a, f);
    const auto ay = a + own_y, bf = b + f;
    y = montgomery_reduced(wide_product(e, d) - af);
    const auto aye = ay + e, bfd = bf + d;
    const auto common = wide_product(ay, bf) - af;
    z = montgomery_reduced(common - wide_product(b, aye));
    x = montgomery_reduced(common - wide_product(own_y, bfd));
  }

  // 12 products, of which pairs share their reduction. One copy serves all callers.
  __device__ __noinline__ void add(const HessianPoint& other) {
    if (other.is_empty()) return;
    if (is_empty()) {
      *this = other;
      return;
    }
    const HessianPoint p = canonical(), q = other.canonical();
    const Fp a = p.x * q.z, b = p.z * q.z, c = p.y * q.x, d = p.y * q.y, e = p.z * q.y;
    const Fp f = (p.x + p.x + p.x) * q.x;
    *this = {Fp::dot(a, b, c.negated(), d), Fp::dot(d, e, f.negated(), a),
             Fp::dot(f, c, b.negated(), e)};
  }

 private:
  static CUZK_INLINE Limbs<12> limbs_of(const Fp& value) { return same_bytes<Limbs<12>>(value); }

  // No point of the curve has Y = Z = 0.
  CUZK_INLINE bool is_empty() const { return y.is_zero() && z.is_zero(); }

  CUZK_INLINE HessianPoint canonical() const {
    return {reduced(less_twice_modulus(x)), reduced(less_twice_modulus(y)),
            reduced(less_twice_modulus(z))};
  }

  // Maths:  wide/2^384 modulo p, where `wide` is signed.
  // Bound:  below 3p, if `wide` lies between −2p·2^384 and 2p·2^384.
  static CUZK_INLINE Fp montgomery_reduced(const Limbs<24>& wide) {
    Limbs<12> low, high, offset;
    const uint32_t sign = static_cast<int32_t>(wide.at[23]) >> 31;
#pragma unroll
    for (int i = 0; i < 12; i++) {
      low.at[i] = wide.at[i];
      high.at[i] = wide.at[12 + i];
      offset.at[i] = twice_modulus<Fp>.at[i] & sign;
    }
    LimbSum sum(same_bytes<Fp>(low));
#pragma unroll
    for (int i = 0; i < 12; i++) sum.divide();
    const Limbs<12> quotient = limbs_of(sum.total());
    return same_bytes<Fp>(quotient + high + offset);
  }
};

}  // namespace cuzk
