// The number-theoretic transform, in passes of up to nine index bits.
//
// A pass loads a tile into shared memory, transforms its rows with radix-8 rounds in registers,
// and multiplies by the twiddles that join it to the next pass. Decimation in frequency (DIF)
// takes natural order to bit-reversed; decimation in time (DIT) is its transpose.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

constexpr uint32_t kPassBits = 9, kTileBits = 10, kTileSize = 1 << kTileBits;
constexpr int kTileThreads = kTileSize / 8;
constexpr uint32_t kCoarseBits = 18, kFineBits = 32 - kCoarseBits;
constexpr size_t kRootCount = (1 << kPassBits) + (1 << kCoarseBits) + (1 << kFineBits);

// Layout: with w of order 2^32, the first 2^9 powers of w^(2^23), 2^18 of w^(2^14) and 2^14 of w.
template <class F>
struct Roots {
  const F* table;
  bool inverse;

  // The root of order 2^log_order ≤ 2^9, or its inverse, to a power.
  CUZK_INLINE F small(uint32_t log_order, uint32_t power) const {
    const uint32_t index = power << (kPassBits - log_order);
    return table[(inverse ? 0 - index : index) % (1 << kPassBits)];
  }

  // The same for 2 ≤ order ≤ 2^32. Beyond 2^18 it costs a product.
  CUZK_INLINE F any(uint32_t log_order, uint32_t power) const {
    const uint32_t index = (inverse ? 0 - power : power) << (32 - log_order);
    const F* coarse = table + (1 << kPassBits);
    const F root = coarse[index >> kFineBits];
    if (log_order <= kCoarseBits) return root;
    return root * coarse[(1 << kCoarseBits) + index % (1 << kFineBits)];
  }
};

// Layout: each element's halves lie apart and are swizzled, so that 16-byte accesses at strides
//         of 1 and 8 meet no bank conflict.
template <class F>
struct Tile {
  uint4 halves[2][kTileSize];

  static CUZK_INLINE uint32_t slot(uint32_t index) { return index ^ (index >> 3 & 7); }

  CUZK_INLINE F get(uint32_t index) const {
    const uint4 low = halves[0][slot(index)], high = halves[1][slot(index)];
    return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
  }

  CUZK_INLINE void set(uint32_t index, const F& f) {
    halves[0][slot(index)] = {f.limbs[0], f.limbs[1], f.limbs[2], f.limbs[3]};
    halves[1][slot(index)] = {f.limbs[4], f.limbs[5], f.limbs[6], f.limbs[7]};
  }
};

// One of the three stages of an 8-point transform: butterflies between elements kSpan apart.
template <bool kDit, int kSpan, class F>
CUZK_INLINE void butterflies(F (&x)[8], Roots<F> roots) {
#pragma unroll
  for (int i = 0; i < 8; i++) {
    if (i & kSpan) continue;
    const int power = i % kSpan * (4 / kSpan);
    F &low = x[i], &high = x[i + kSpan];
    if (kDit && power != 0) high = high * roots.small(3, power);
    const F difference = low - high;
    low = low + high;
    high = !kDit && power != 0 ? difference * roots.small(3, power) : difference;
  }
}

// Transforms `bits` ≤ 3 bits of the tile's index, from bit `first`. Only bit 0 starts a short one.
template <bool kDit, class F>
CUZK_INLINE void radix8_round(Tile<F>& tile, uint32_t first, uint32_t bits, Roots<F> roots) {
  const uint32_t below = threadIdx.x % (1 << first);
  const uint32_t base = (threadIdx.x - below) * 8 + below;
  F x[8];
#pragma unroll
  for (int i = 0; i < 8; i++) x[i] = tile.get(base + (i << first));
  const auto twiddle = [&] {
    if (first == 0) return;
#pragma unroll
    for (int i = 1; i < 8; i++) x[i] = x[i] * roots.small(first + 3, below * reverse_bits(i, 3));
  };
  if (kDit) {
    twiddle();
    butterflies<kDit, 1>(x, roots);
    if (bits > 1) butterflies<kDit, 2>(x, roots);
    if (bits > 2) butterflies<kDit, 4>(x, roots);
  } else {
    if (bits > 2) butterflies<kDit, 4>(x, roots);
    if (bits > 1) butterflies<kDit, 2>(x, roots);
    butterflies<kDit, 1>(x, roots);
    twiddle();
  }
#pragma unroll
  for (int i = 0; i < 8; i++) tile.set(base + (i << first), x[i]);
}

// A pass transforms `bits` bits of the index, from bit `first`.
struct Pass {
  uint32_t log_n, first, bits;

  struct Place {
    uint32_t in_tile, global, twiddle;
    bool exists;
  };

  // Where the block's i-th element lives. Neighbouring i are neighbours in global memory.
  CUZK_INLINE Place place(uint32_t i) const {
    const uint32_t column_bits = kTileBits - bits;
    const uint32_t row = first == 0 ? i % (1 << bits) : i >> column_bits;
    const uint32_t column = first == 0 ? i >> bits : i % (1 << column_bits);
    const uint32_t others = blockIdx.x << column_bits | column;
    const uint32_t below = others % (1 << first);
    return {column << bits | row, (others - below) << bits | row << first | below,
            below * reverse_bits(row, bits), others >> (log_n - bits) == 0};
  }
};

// Maths:  one pass, unscaled. A DIF pass may first multiply by `factor`, element by element. The
//         first DIT pass moves to the coset gH, g² = ω, by scaling coefficient i with g^i.
// Layout: n Montgomery elements; `out` may be `in`.
// Bound:  arithmetic: 3.6 products per element for nine bits, and 1 or 2 for the joining twiddle.
template <bool kDit, class F>
__global__ void __launch_bounds__(kTileThreads, 4)
    ntt_pass_kernel(F* out, const F* in, const F* factor, Pass pass, Roots<F> roots) {
  __shared__ Tile<F> tile;
#pragma unroll 2
  for (uint32_t i = threadIdx.x; i < kTileSize; i += kTileThreads) {
    const Pass::Place place = pass.place(i);
    F x{};
    if (place.exists) {
      x = in[place.global];
      if (kDit) {
        const bool coset = pass.first == 0;
        x = x * roots.any(coset ? pass.log_n + 1 : pass.first + pass.bits,
                          coset ? reverse_bits(place.global, pass.log_n) : place.twiddle);
      } else if (factor != nullptr) {
        x = x * factor[place.global];
      }
    }
    tile.set(place.in_tile, x);
  }
  __syncthreads();

  const uint32_t rounds = (pass.bits + 2) / 3, lowest = pass.bits - 3 * (rounds - 1);
#pragma unroll 1
  for (uint32_t step = 0; step < rounds; step++) {
    const uint32_t round = kDit ? step : rounds - 1 - step;
    radix8_round<kDit>(tile, round == 0 ? 0 : lowest + 3 * (round - 1), round == 0 ? lowest : 3,
                       roots);
    __syncthreads();
  }

#pragma unroll 2
  for (uint32_t i = threadIdx.x; i < kTileSize; i += kTileThreads) {
    const Pass::Place place = pass.place(i);
    if (!place.exists) continue;
    F x = tile.get(place.in_tile);
    if (!kDit && pass.first != 0) x = x * roots.any(pass.first + pass.bits, place.twiddle);
    out[place.global] = x;
  }
}

// Maths:  d[i] = d[i]·g^(−k)·d_scale − c[i]·c_scale, for the coefficient k that i holds.
// Layout: n elements each, in bit-reversed order. `roots` are the inverse ones.
// Bound:  four products per element.
template <class F>
__global__ void quotient_kernel(F* d, const F* c, F d_scale, F c_scale, uint32_t log_n,
                                Roots<F> roots) {
  const size_t i = thread_index();
  if (i >> log_n != 0) return;
  d[i] = d[i] * roots.any(log_n + 1, reverse_bits(i, log_n)) * d_scale - c[i] * c_scale;
}

// Maths:  undoes bit-reversed order in place, and multiplies by `scale`.
template <class F>
__global__ void reorder_kernel(F* data, F scale, uint32_t log_n) {
  const size_t i = thread_index(), j = reverse_bits(i, log_n);
  if (i >> log_n != 0 || j < i) return;
  const F first = data[i], second = data[j];
  data[i] = second * scale;
  data[j] = first * scale;
}

}  // namespace cuzk
