// Points on y² = x³ + b, over any of the fields.
// Formulas: "madd-2008-s", "add-2008-s" and "dbl-2008-s-1" of the Explicit-Formulas Database,
// https://hyperelliptic.org/EFD/g1p/auto-shortw-xyzz.html
#pragma once

#include "arith/field.cuh"
#include "geometry.h"

namespace cuzk {

// The identity has y = 0. All our curves have odd order, so no other point has that.
template <class F>
struct Affine {
  F x, y;

  CUZK_INLINE Affine negated(bool negate) const { return {x, y.negated(negate)}; }
};

// Maths: (x/z², y/z³). The form in which results go to the host.
template <class F>
struct Jacobian {
  F x, y, z;
};

// Maths: (x/zz, y/zzz) with zz³ = zzz². All zeros are the identity.
template <class F>
struct Point {
  using Coordinate = F;
  using Base = Affine<F>;
  F x, y, zz, zzz;

  CUZK_INLINE bool is_identity() const { return zz.is_zero(); }
  CUZK_INLINE Jacobian<F> jacobian() const { return {x * zz, y * zzz, zz}; }

  // 8 products and 2 squares.
  CUZK_INLINE void add(const Affine<F>& other) {
    if (other.y.is_zero()) return;
    if (is_identity()) {
      *this = {other.x, other.y, F::one(), F::one()};
      return;
    }
    add_differences(other.x * zz - x, other.y * zzz - y);
  }

  // 12 products and 2 squares; one copy serves all callers. Passing points by value would double
  // the stack, of which the driver reserves the deepest for every thread that the device can hold.
  __device__ __noinline__ void add(const Point& other) {
    if (other.is_identity()) return;
    if (is_identity()) {
      *this = other;
      return;
    }
    const F other_x = other.x * zz, other_y = other.y * zzz;
    Point sum{x * other.zz, y * other.zzz, zz * other.zz, zzz * other.zzz};
    sum.add_differences(other_x - sum.x, other_y - sum.y);
    *this = sum;
  }

 private:
  // Adds the point that is p to the right of this one and r above it, at this one's scale.
  CUZK_INLINE void add_differences(const F& p, const F& r) {
    if (p.is_zero()) {
      *this = r.is_zero() ? twice(*this) : Point{};
      return;
    }
    const F pp = p.square();
    const F ppp = p * pp;
    const F q = x * pp;
    zz = zz * pp;
    zzz = zzz * ppp;
    x = r.square() - ppp - q - q;
    y = F::dot(r, q - x, y.negated(), ppp);
  }

  static __device__ __noinline__ Point twice(Point a) {
    const F u = a.y + a.y;
    const F v = u.square();
    const F w = u * v;
    const F s = a.x * v;
    const F xx = a.x.square();
    const F m = xx + xx + xx;
    const F x = m.square() - s - s;
    return {x, F::dot(m, s - x, a.y.negated(), w), v * a.zz, w * a.zzz};
  }
};

// Kernels that keep a sum in registers take its type, which is a Point or a HessianPoint.
template <class Sum>
using BaseOf = typename Sum::Base;
template <class Sum>
using ResultOf = Jacobian<typename Sum::Coordinate>;

// How many blocks that add points share a multiprocessor.
template <class F>
constexpr int kPointBlocks = sizeof(F) > 48 ? kG2PointBlocks
                                            : (sizeof(F) > 32 ? kG1PointBlocks : kPastaPointBlocks);
// The kernels that fill buckets have those threads in one block, or fewer.
template <class F>
constexpr uint32_t kFullBlock = kPointBlocks<F> * kPointThreads;

// Returns to thread 0 the sum of the points of all kPointThreads threads of its block.
template <class Sum>
CUZK_INLINE Sum block_sum(Sum point) {
  __shared__ Sum handed[kPointThreads / 2];
#pragma unroll 1
  for (unsigned half = kPointThreads / 2; half > 0; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) handed[threadIdx.x - half] = point;
    __syncthreads();
    if (threadIdx.x < half) point.add(handed[threadIdx.x]);
    __syncthreads();
  }
  return point;
}

}  // namespace cuzk
