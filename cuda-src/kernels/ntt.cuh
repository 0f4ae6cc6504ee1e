// The number-theoretic transform, in passes of up to nine index bits.
//
// A pass loads a tile into shared memory, transforms its rows with radix-8 rounds in registers,
// and multiplies by the twiddles that join it to the next pass. Decimation in frequency (DIF)
// takes natural order to bit-reversed; decimation in time (DIT) is its transpose. Warps multiply
// together, so lanes beyond the end of a short transform compute on a copy of element 0.
#pragma once

#include "arith/fold.cuh"
#include "kernels/common.cuh"

namespace cuzk {

constexpr uint32_t kPassBits = 9, kTileBits = 10, kTileSize = 1 << kTileBits;
constexpr int kTileThreads = kTileSize / 8;
static_assert(kTileThreads == kFoldThreads);
constexpr uint32_t kCoarseBits = 19, kFineBits = 32 - kCoarseBits;
constexpr uint32_t kRoundRow = 1 << (kPassBits - 2), kRoundTwiddles = 2 * 8 * kRoundRow;
constexpr size_t kRootCount = kRoundTwiddles + (1 << kCoarseBits) + (1 << kFineBits);

// Layout: the twiddles of the rounds; then, with w of order 2^32, the first 2^19 powers of w^(2^13)
//         and 2^13 of w.
template <class F>
struct Roots {
  const F* table;
  bool inverse;

  // Maths:  the root of order 2^(first + 3), or its inverse, to the power multiple·below.
  // Layout: a row for each direction and multiple, so that a warp reads neighbours. Scattered reads
  //         would compete with the products for the bandwidth of shared memory.
  CUZK_INLINE F of_round(uint32_t first, uint32_t multiple, uint32_t below) const {
    return table[(8 * inverse + multiple) * kRoundRow + (1 << first) + below];
  }

  // w, or its inverse, to the power `angle`. A coarse angle is one whose low kFineBits are clear.
  CUZK_INLINE F coarse(uint32_t angle) const {
    return table[kRoundTwiddles + ((inverse ? 0 - angle : angle) >> kFineBits)];
  }

  CUZK_INLINE F any(uint32_t angle) const {
    const uint32_t index = inverse ? 0 - angle : angle;
    const F high = coarse(angle),
            low = table[kRoundTwiddles + (1 << kCoarseBits) + index % (1 << kFineBits)];
    return times(high, low);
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

  // Starts a copy from global memory, which `await_copies` completes for this thread.
  CUZK_INLINE void fetch(uint32_t index, const F* from) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      copy_async(&halves[half][slot(index)], reinterpret_cast<const uint4*>(from) + half);
    }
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
    const auto turned = [&](const F& f) {
      if (power == 1) return times_eighth_root<1>(f, roots.inverse);
      if (power == 2) return times_eighth_root<2>(f, roots.inverse);
      if (power == 3) return times_eighth_root<3>(f, roots.inverse);
      return f;
    };
    if (kDit) high = turned(high);
    const F difference = low - high;
    low = low + high;
    high = kDit ? difference : turned(difference);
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
    for (int i = 1; i < 8; i++)
      x[i] = times(x[i], roots.of_round(first, reverse_bits(i, 3), below));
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
  // Whether the values are those on the coset gH, g² = ω. Coefficient k is then scaled by g^k, of
  // which each pass takes the factor for its own bits of k into its twiddles.
  bool coset;
  // Whether this pass, the lowest of a DIT on H itself, first multiplies coefficient k by k/2^32.
  // Its twiddles would all be 1.
  bool differentiates;

  struct Element {
    // The angle is that of the twiddle which joins this pass to the one below.
    uint32_t in_tile, global, angle;
    bool exists;
  };

  // Where the block's i-th element lives. Neighbouring i are neighbours in global memory.
  CUZK_INLINE Element element(uint32_t i) const {
    const uint32_t column_bits = kTileBits - bits;
    const uint32_t row = first == 0 ? i % (1 << bits) : i >> column_bits;
    const uint32_t column = first == 0 ? i >> bits : i % (1 << column_bits);
    const uint32_t others = blockIdx.x << column_bits | column;
    const uint32_t below = others % (1 << first);
    const uint32_t global = (others - below) << bits | row << first | below;
    const uint32_t angle = (2 * below + coset) * (__brev(row) >> (first + 1));
    return {column << bits | row, global, angle, others >> (log_n - bits) == 0};
  }
};

// Calls `action` with each of the thread's elements and the root at its angle. In the order taken
// here the angles are evenly spaced, so roots too fine for the table cost one product each.
template <class F, class Action>
CUZK_INLINE void with_twiddles(Pass pass, Roots<F> roots, Action action) {
  const bool is_fine = pass.first + pass.bits + pass.coset > kCoarseBits;
  F root, step;
  if (is_fine) {
    const uint32_t angle = pass.element(threadIdx.x).angle;
#pragma unroll 1
    for (int i = 0; i < 2; i++) {
      step = root;
      root = roots.any(i == 0 ? pass.element(threadIdx.x + kTileSize / 2).angle - angle : angle);
    }
  } else {
    step = roots.coarse(pass.element(threadIdx.x).angle);
  }
#pragma unroll 1
  for (uint32_t i = 0; i < 8; i++) {
    const auto element = [&](uint32_t i) {
      return pass.element(threadIdx.x + kTileThreads * reverse_bits(i, 3));
    };
    if (!is_fine) {
      root = step;
      step = roots.coarse(element(i + 1).angle);
    } else if (i > 0) {
      root = times(root, step);
    }
    action(element(i), root);
  }
}

// Maths:  one pass, unscaled. A DIF pass may first multiply by `factor`, element by element. The
//         lowest DIF pass leaves its factor for the coset to quotient_kernel.
// Layout: n Montgomery elements; `out` may be `in`. With a factor, inputs may be up to 2p.
// Bound:  arithmetic: for nine bits, 1.75 products per element and 1.9 with an eighth root; and 1
//         or 2 for the joining twiddle.
template <bool kDit, class F>
__global__ void __launch_bounds__(kTileThreads, 4)
    ntt_pass_kernel(F* out, const F* in, const F* factor, Pass pass, Roots<F> roots) {
  __shared__ Tile<F> tile;
#pragma unroll
  for (uint32_t i = 0; i < kTileSize; i += kTileThreads) {
    const Pass::Element element = pass.element(threadIdx.x + i);
    tile.fetch(element.in_tile, in + (element.exists ? element.global : 0));
  }
  await_copies();
  if (kDit && pass.differentiates) {
#pragma unroll 2
    for (uint32_t i = 0; i < kTileSize; i += kTileThreads) {
      const Pass::Element element = pass.element(threadIdx.x + i);
      const uint32_t degree = reverse_bits(element.global, pass.log_n);
      tile.set(element.in_tile, times_limb(tile.get(element.in_tile), degree));
    }
  } else if (kDit) {
    with_twiddles(pass, roots, [&](Pass::Element element, const F& root) {
      tile.set(element.in_tile, times(tile.get(element.in_tile), root));
    });
  } else if (factor != nullptr) {
#pragma unroll 1
    for (uint32_t i = 0; i < kTileSize; i += kTileThreads) {
      const Pass::Element element = pass.element(threadIdx.x + i);
      const F own_factor = reduced(factor[element.exists ? element.global : 0]);
      tile.set(element.in_tile, times(tile.get(element.in_tile), own_factor));
    }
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

  if (!kDit && pass.first != 0) {
    with_twiddles(pass, roots, [&](Pass::Element element, const F& root) {
      out[element.global] = times(tile.get(element.in_tile), root);
    });
  } else {
#pragma unroll 2
    for (uint32_t i = 0; i < kTileSize; i += kTileThreads) {
      const Pass::Element element = pass.element(threadIdx.x + i);
      if (element.exists) out[element.global] = tile.get(element.in_tile);
    }
  }
}

// Maths:  out[i] = d[i]·t·d_scale − c[i]·c_scale, where t is the twiddle that d's lowest pass, of
//         `bits` bits, has left out. `roots` are the inverse ones.
// Layout: n elements each, from a multiple of 2^bits; `out` may be either input. The grid is a
//         multiple of 2^bits threads, so each thread has one t.
// Bound:  two products per element.
template <class F>
__global__ void __launch_bounds__(kTileThreads)
    quotient_kernel(F* out, const F* d, const F* c, F d_scale, F c_scale, size_t n, uint32_t bits,
                    Roots<F> roots) {
  const F factor = times(roots.coarse(__brev(thread_index() % (1 << bits)) >> 1), d_scale);
  for (size_t first = 0; first < n; first += size_t{gridDim.x} * kTileThreads) {
    const size_t i = min(first + thread_index(), n - 1);
    const F h = times(d[i], factor) - times(c[i], c_scale);
    if (first + thread_index() < n) out[i] = h;
  }
}

// Maths:  out[i] = out[i]·other[i], or their sum with `add`.
// Bound:  memory, at 96 bytes per element. The inputs may be up to 2p.
template <class F>
__global__ void pointwise_kernel(F* out, const F* other, size_t n, bool add) {
  const size_t i = thread_index();
  if (i >= n) return;
  const F left = reduced(out[i]), right = reduced(other[i]);
  out[i] = add ? left + right : left * right;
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
