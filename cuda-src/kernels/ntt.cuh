// The number-theoretic transform, in passes of up to nine index bits.
//
// A pass loads a tile into a block's registers, transforms its rows with radix-8 rounds, and
// multiplies by the twiddles that join it to the next pass. Decimation in frequency (DIF) takes
// natural order to bit-reversed; decimation in time (DIT) is its transpose. Warps multiply
// together, so lanes beyond the end of a short transform compute on zeros.
#pragma once

#include <algorithm>

#include "arith/fold.cuh"
#include "kernels/common.cuh"

namespace cuzk {

constexpr uint32_t kTileBits = 10, kTileSize = 1 << kTileBits;
constexpr int kTileThreads = kTileSize / 8;
static_assert(kTileThreads == kFoldThreads);
constexpr uint32_t kCoarseBits = 19, kFineBits = 32 - kCoarseBits;
constexpr uint32_t kRoundRow = 1 << (kNttPassBits - 2), kRoundTwiddles = 2 * 8 * kRoundRow;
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

// Which eight of a tile's elements a thread holds: those that differ in three bits of their index.
struct Holding {
  uint32_t lowest_bit;

  // The thread's own number in the bits below those.
  CUZK_INLINE uint32_t below() const { return threadIdx.x % (1 << lowest_bit); }
  CUZK_INLINE uint32_t index(uint32_t k) const {
    return (threadIdx.x - below()) * 8 + below() + (k << lowest_bit);
  }
  // Whether a warp holds 256 consecutive elements.
  CUZK_INLINE bool is_within_warps() const { return lowest_bit <= 5; }
};

// Passes a tile's elements to their next holders, half of each at a time and through the folds' own
// memory. So four blocks fit on a multiprocessor of every card.
// Layout: places are swizzled, so that 16-byte accesses meet no bank conflict at any stride.
template <class F>
CUZK_INLINE void exchange(F (&x)[8], Holding from, Holding to) {
  const auto place = [](uint32_t index) { return fold_memory() + (index ^ (index >> 3 & 7)); };
  const auto synchronize = [is_within_warps = from.is_within_warps() && to.is_within_warps()] {
    is_within_warps ? __syncwarp() : __syncthreads();
  };
#pragma unroll
  for (int half = 0; half < 2; half++) {
    synchronize();
#pragma unroll
    for (int k = 0; k < 8; k++) {
      const uint32_t* limbs = x[k].limbs + 4 * half;
      *place(from.index(k)) = {limbs[0], limbs[1], limbs[2], limbs[3]};
    }
    synchronize();
#pragma unroll
    for (int k = 0; k < 8; k++) {
      const auto limbs = same_bytes<Limbs<4>>(uint4{*place(to.index(k))});
#pragma unroll
      for (int i = 0; i < 4; i++) x[k].limbs[4 * half + i] = limbs.at[i];
    }
  }
  synchronize();
}

// Replaces each element by what `action` makes of it and its position, in bit-reversed order. The
// elements move past one copy of the code, which is faster than eight copies.
template <class F, class Action>
CUZK_INLINE void replace_each(F (&x)[8], Action action) {
#pragma unroll 1
  for (uint32_t turn = 0; turn < 8; turn++) {
    const F done = action(x[0], reverse_bits(turn, 3));
    x[0] = x[4], x[4] = x[2], x[2] = x[6], x[6] = x[1], x[1] = x[5], x[5] = x[3], x[3] = x[7];
    x[7] = done;
  }
}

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

// Transforms `bits` ≤ 3 bits of a row's index, from bit `first`. Only bit 0 starts a short one.
// `below` is the thread's value of the lower bits.
template <bool kDit, class F>
CUZK_INLINE void radix8_round(F (&x)[8], uint32_t first, uint32_t bits, uint32_t below,
                              Roots<F> roots) {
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
}

// A pass transforms `bits` bits of the index, from bit `first`. They are a tile's row.
struct Pass {
  uint32_t log_n, first, bits;
  // Whether the values are those on the coset gH, g² = ω. Coefficient k is then scaled by g^k, of
  // which each pass takes the factor for its own bits of k into its twiddles.
  bool coset;

  static uint32_t count(uint32_t log_n) { return (log_n + kNttPassBits - 1) / kNttPassBits; }

  // A short round needs as many twiddles as a whole one, so only the last pass has one.
  static uint32_t first_bit(uint32_t log_n, uint32_t pass) {
    const uint32_t rounds = (log_n + 2) / 3;
    return std::min(3 * (pass * rounds / std::max(count(log_n), 1u)), log_n);
  }

  struct Element {
    // The angle is that of the twiddle which joins this pass to the one below.
    uint32_t global, angle;
    bool exists;
  };

  // Where the tile's i-th element lives. Neighbouring i are neighbours in global memory.
  CUZK_INLINE Element element(uint32_t i) const {
    const uint32_t column_bits = kTileBits - bits;
    const uint32_t row = first == 0 ? i % (1 << bits) : i >> column_bits;
    const uint32_t column = first == 0 ? i >> bits : i % (1 << column_bits);
    const uint32_t others = blockIdx.x << column_bits | column;
    const uint32_t below = others % (1 << first);
    const uint32_t global = (others - below) << bits | row << first | below;
    const uint32_t angle = (2 * below + coset) * (__brev(row) >> (first + 1));
    return {global, angle, others >> (log_n - bits) == 0};
  }

  // Rounds count from the row's lowest bits.
  CUZK_INLINE uint32_t top_round() const { return (bits - 1) / 3; }
  CUZK_INLINE uint32_t round_end(uint32_t round) const { return bits - 3 * (top_round() - round); }
  CUZK_INLINE uint32_t round_start(uint32_t round) const {
    return round == 0 ? 0 : round_end(round) - 3;
  }
  CUZK_INLINE uint32_t bits_below_row() const { return first == 0 ? 0 : kTileBits - bits; }
  CUZK_INLINE Holding holding(uint32_t round) const {
    return {bits_below_row() + round_start(round)};
  }
};

// All rounds of a pass. A DIF goes from the top round's holding to the lowest's, and a DIT back.
template <bool kDit, class F>
CUZK_INLINE void transform_rows(F (&x)[8], Pass pass, Roots<F> roots) {
#pragma unroll 1
  for (uint32_t round = kDit ? 0 : pass.top_round();; kDit ? round++ : round--) {
    const Holding holding = pass.holding(round);
    const uint32_t first = pass.round_start(round);
    radix8_round<kDit>(x, first, pass.round_end(round) - first,
                       holding.below() >> pass.bits_below_row(), roots);
    if (round == (kDit ? pass.top_round() : 0)) break;
    exchange(x, holding, pass.holding(kDit ? round + 1 : round - 1));
  }
}

// Multiplies the lowest round's elements by the roots at their angles. In bit-reversed order those
// are evenly spaced, so roots too fine for the table cost one product each.
template <class F>
CUZK_INLINE void join_passes(F (&x)[8], Pass pass, Roots<F> roots) {
  const auto angle = [&](uint32_t k) { return pass.element(pass.holding(0).index(k)).angle; };
  if (pass.first + pass.bits + pass.coset <= kCoarseBits) {
    return replace_each(x,
                        [&](const F& f, uint32_t k) { return times(f, roots.coarse(angle(k))); });
  }
  F root, step;
#pragma unroll 1
  for (int i = 0; i < 2; i++) {
    step = root;
    root = roots.any(i == 0 ? angle(4) - angle(0) : angle(0));
  }
  replace_each(x, [&](const F& f, uint32_t k) {
    if (k > 0) root = times(root, step);
    return times(f, root);
  });
}

// Maths:  one pass of a DIF, of a DIT, or the lowest of both; unscaled. A DIF may first multiply by
//         `factor`, element by element. Alone, its lowest pass leaves its factor for the coset to
//         quotient_kernel. Between the two, unless the DIT is for the coset, coefficient k is
//         multiplied by k/2^32.
// Layout: n Montgomery elements; `out` may be `in`. With a factor, inputs may be up to 2p. `roots`
//         are the DIF's; a DIT's are never the inverse ones.
// Bound:  arithmetic: for nine bits, 1.75 products per element and 1.9 with an eighth root; and 1
//         or 2 for the joining twiddle. It moves 64 bytes per element.
template <bool kDif, bool kDit, class F>
__global__ void __launch_bounds__(kTileThreads, 4)
    ntt_pass_kernel(F* out, const F* in, const F* factor, Pass pass, Roots<F> roots) {
  const auto element = [&](uint32_t round, uint32_t k) {
    return pass.element(pass.holding(round).index(k));
  };
  const auto load = [&](const F* from, uint32_t k) {
    const Pass::Element own = element(kDif ? pass.top_round() : 0, k);
    return own.exists ? from[own.global] : F{};
  };
  F x[8];
#pragma unroll
  for (int k = 0; k < 8; k++) x[k] = load(in, k);

  if constexpr (kDif) {
    if (!kDit && factor != nullptr) {
      replace_each(x, [&](const F& f, uint32_t k) { return times(f, reduced(load(factor, k))); });
    }
    transform_rows<false>(x, pass, roots);
  }
  if (kDit) roots.inverse = false;
  if (kDif && kDit && !pass.coset) {
#pragma unroll
    for (int k = 0; k < 8; k++) {
      x[k] = times_limb(x[k], reverse_bits(element(0, k).global, pass.log_n));
    }
  } else if (kDit || pass.first != 0) {
    join_passes(x, pass, roots);
  }
  if constexpr (kDit) transform_rows<true>(x, pass, roots);

  // Neighbouring threads hold neighbours, except in the lowest round of the lowest pass.
  const uint32_t last_round = kDit || pass.first == 0 ? pass.top_round() : 0;
  if (!kDit && last_round > 0) exchange(x, pass.holding(0), pass.holding(last_round));
#pragma unroll
  for (int k = 0; k < 8; k++) {
    const Pass::Element own = element(last_round, k);
    if (own.exists) out[own.global] = x[k];
  }
}

// Maths:  out[i] = d[i]·t·d_scale − c[i]·c_scale, where t is the twiddle that d's lowest pass, of
//         `bits` bits, has left out. `roots` are the inverse ones.
// Layout: n elements each, from a multiple of 2^bits; `out` may be either input. The grid is a
//         multiple of 2^bits threads, so each thread has one t.
// Bound:  two products per element. The inputs may be up to 2p.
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

// Maths:  out[i] = lefts[i]·rights[i], or their sum with `add`. `out` may be either.
// Bound:  memory, at 96 bytes per element. The inputs may be up to 2p.
template <class F>
__global__ void pointwise_kernel(F* out, const F* lefts, const F* rights, size_t n, bool add) {
  const size_t i = thread_index();
  if (i >= n) return;
  const F left = reduced(lefts[i]), right = reduced(rights[i]);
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
