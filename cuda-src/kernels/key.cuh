// Reading and making the points of a key file.
//
// The file holds x then y, big-endian and not in Montgomery form; for G2, c1 comes before c0. So a
// coordinate's bytes are exactly those of its limbs, reversed.
#pragma once

#include "arith/hessian.cuh"
#include "kernels/common.cuh"

namespace cuzk {

CUZK_INLINE Fp reverse_bytes(const Fp& in) {
  Fp out;
#pragma unroll
  for (int i = 0; i < Fp::kLimbs; i++) {
    out.limbs[i] = __byte_perm(in.limbs[Fp::kLimbs - 1 - i], 0, 0x0123);
  }
  return out;
}

// Clears `valid` for a coordinate not below the modulus, which any flag bit makes it.
CUZK_INLINE Fp decode(const Fp& stored, bool& valid) {
  const Fp plain = reverse_bytes(stored);
  valid &= plain.is_reduced();
  return plain.to_montgomery();
}

CUZK_INLINE Fp2 decode(const Fp2& stored, bool& valid) {
  return {decode(stored.c1, valid), decode(stored.c0, valid)};
}

CUZK_INLINE Fp encode(const Fp& value) { return reverse_bytes(value.from_montgomery()); }
CUZK_INLINE Fp2 encode(const Fp2& value) { return {encode(value.c1), encode(value.c0)}; }

// b is 4 on G1's curve and 4 + 4u on G2's.
template <class F>
CUZK_INLINE F curve_b() {
  const Fp two = Fp::one() + Fp::one(), four = two + two;
  if constexpr (F::kDegree == 1) {
    return four;
  } else {
    return {four, four};
  }
}

// The identity is encoded as a flag in the first byte, and zeros.
constexpr uint8_t kIdentityFlag = 0x40;

// Maths:  decodes points in place; *first_bad becomes the least index with y² ≠ x³ + b.
template <class F>
__global__ void decode_points_kernel(Affine<F>* points, size_t count, bool admits_identity,
                                     uint32_t* first_bad) {
  const size_t i = thread_index();
  if (i >= count) return;
  bool valid = true;
  const Affine<F> stored = points[i];
  auto unflagged = same_bytes<Limbs<sizeof(F) / 4>>(stored.x);
  unflagged.at[0] ^= kIdentityFlag;
  if (admits_identity && same_bytes<F>(unflagged).is_zero() && stored.y.is_zero()) {
    points[i] = {};
    return;
  }
  const F x = decode(stored.x, valid), y = decode(stored.y, valid);
  points[i] = {x, y};
  if (!valid || !(x.square() * x + curve_b<F>() - y.square()).is_zero()) {
    atomicMin(first_bad, static_cast<uint32_t>(i));
  }
}

// Maths:  out[i] = scalars[i]·G.
// Layout: table[w·2^width + d] = d·2^(w·width)·G, for a width of 8 or 16.
// Bound:  arithmetic, at 256/width mixed additions per scalar.
template <class F>
__global__ void __launch_bounds__(kPointThreads, kPointBlocks<F>)
    fixed_base_kernel(Point<F>* out, const Fr* scalars, size_t count,
                      const Affine<F>* __restrict__ table, uint32_t width) {
  const size_t i = thread_index();
  if (i >= count) return;
  Fr rest = scalars[i].from_montgomery();
  Point<F> sum{};
#pragma unroll 1
  for (uint32_t w = 0; w < 256 / width; w++) {
    const Affine<F> multiple = table[(w << width) + rest.limbs[0] % (1u << width)];
    sum.add(multiple);
#pragma unroll
    for (int k = 0; k < 8; k++) {
      rest.limbs[k] = __funnelshift_r(rest.limbs[k], k < 7 ? rest.limbs[(k + 1) % 8] : 0, width);
    }
  }
  out[i] = sum;
}

constexpr uint32_t kPointsPerInversion = 16;

// Maths:  turns decoded points of G1 into HessianBases in place, sharing an inversion by
//         Montgomery's trick. The two points with x = 0 have no such form, nor do they lie in G1:
//         *first_bad becomes the least index of one.
// Layout: threads take points in turn, at most kPointsPerInversion each.
// Bound:  arithmetic, at 5 products for each point and 2 for its share of the inversion.
static __global__ void __launch_bounds__(kPointThreads)
    hessian_bases_kernel(Affine<Fp>* points, size_t count, uint32_t* first_bad) {
  const size_t step = size_t{gridDim.x} * kPointThreads;
  Fp products[kPointsPerInversion], product = Fp::one();
  uint32_t turn = 0;
#pragma unroll 1
  for (size_t i = thread_index(); i < count; i += step) {
    products[turn++] = product;
    const Fp x = points[i].x;
    if (!x.is_zero()) product = product * x;
  }
  __syncwarp();
  Fp inverse = (product * same_bytes<Fp>(hessian_c)).inverse();
#pragma unroll 1
  while (turn-- > 0) {
    const size_t i = thread_index() + turn * step;
    const Affine<Fp> point = points[i];
    if (point.x.is_zero()) {
      if (!point.y.is_zero()) atomicMin(first_bad, static_cast<uint32_t>(i));
      continue;
    }
    const Fp scale = inverse * products[turn], k = same_bytes<Fp>(hessian_k);
    inverse = inverse * point.x;
    points[i] = same_bytes<Affine<Fp>>(HessianBase{(k + point.y) * scale, (k - point.y) * scale});
  }
}

// Maths:  makes points affine, sharing an inversion by Montgomery's trick. With kEncodes it also
//         encodes them.
// Layout: threads take points in turn; out[i].x holds a partial product until its turn comes.
template <class F, bool kEncodes = true>
__global__ void __launch_bounds__(kPointThreads)
    encode_points_kernel(Affine<F>* out, const Point<F>* points, size_t count) {
  const size_t step = size_t{gridDim.x} * kPointThreads;
  F product = F::one();
  size_t i = thread_index();
  for (; i < count; i += step) {
    out[i].x = product;
    if (!points[i].is_identity()) product = product * points[i].zzz;
  }
  __syncwarp();
  F inverse = product.inverse();
  while (i >= step) {
    i -= step;
    const Point<F> point = points[i];
    if (point.is_identity()) {
      out[i] = {};
      if (kEncodes) *reinterpret_cast<uint8_t*>(out + i) = kIdentityFlag;
      continue;
    }
    const F over_zzz = inverse * out[i].x;
    inverse = inverse * point.zzz;
    const Affine<F> affine{point.x * (point.zz * over_zzz).square(), point.y * over_zzz};
    out[i] = kEncodes ? Affine<F>{encode(affine.x), encode(affine.y)} : affine;
  }
}

}  // namespace cuzk
