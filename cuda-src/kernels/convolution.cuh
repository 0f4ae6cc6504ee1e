// An inverse NTT, a product with each coefficient, and an NTT, nearly all on the tensor cores.
//
// The tensor cores multiply 16 rows with one constant, so 16 butterflies must share each twiddle.
// They do if the transform splits its vector into ever smaller blocks, with one twiddle for each
// block: (x, y) becomes (x + ty, x − ty). But a table of matrices cannot reach down to the smallest
// blocks. So the blocks of 2^13 elements are twisted, which makes the rest of the transform the
// same in all of them. Passes take seven bits of the index, and the lowest one six. That pass also
// multiplies the coefficients, and turns back: on the way up, (x, y) becomes (x + y, (x − y)/t).
// The way down alone is an inverse NTT.
//
// Between kernels, elements have 32 bytes but may be up to 5p/3.
#pragma once

#include "arith/sliced.cuh"
#include "kernels/ntt.cuh"

namespace cuzk {

constexpr uint32_t kTwistedBits = kLowestPassBits + kStridedPassBits;
// The twiddles of one direction suffice for two strided passes above the twist.
constexpr uint32_t kTwiddleMatrices = 1 << (2 * kStridedPassBits - 1);
constexpr uint32_t kConvolutionThreads = 256;

// Maths:  the twiddle of block b, at whatever level, has the angle of half of b's bits reversed.
// Layout: a block of threads for each matrix, and a thread for each of its rows.
static __global__ void twiddle_matrices_kernel(ProductMatrix* out, Roots<Fr> roots) {
  out[blockIdx.x].set_row(threadIdx.x, roots.coarse(__brev(blockIdx.x) >> 1));
}

// The twiddles of a block and of its parts: level 0 has one part, and each further level twice as
// many.
struct BlockTwiddles {
  const ProductMatrix* matrices;
  uint32_t block;

  CUZK_INLINE SlicedConstant get(int level, int part) const {
    return SlicedConstant(matrices[(block << level) + part]);
  }
};

// The same for three levels, loaded ahead of their use.
struct LoadedTwiddles {
  SlicedConstant constants[7];

  CUZK_INLINE LoadedTwiddles(const ProductMatrix* matrices, uint32_t block) {
#pragma unroll
    for (int i = 0; i < 7; i++) {
      const int level = i >= 3 ? 2 : i >= 1;
      constants[i] = BlockTwiddles{matrices, block}.get(level, i + 1 - (1 << level));
    }
  }

  CUZK_INLINE const SlicedConstant& get(int level, int part) const {
    return constants[(1 << level) - 1 + part];
  }
};

// What a round of butterflies may take for granted.
struct Shortcuts {
  bool is_compact = false;
  // The first twiddle of each level is then 1.
  bool is_block_zero = false;
};

// All levels of butterflies among N positions, in registers: downwards, or else upwards.
template <bool kIsDown, int N, class Twiddles>
CUZK_INLINE void sliced_round(Sliced (&x)[N], const Twiddles& twiddles, Shortcuts shortcuts = {}) {
  static_assert(N == 8 || N == 16);
  constexpr int kLevels = N == 8 ? 3 : 4;
#pragma unroll
  for (int step = 0; step < kLevels; step++) {
    const int level = kIsDown ? step : kLevels - 1 - step, span = N / 2 >> level;
    SlicedConstant twiddle;
#pragma unroll
    for (int butterfly = 0; butterfly < N / 2; butterfly++) {
      const int part = butterfly / span, i = butterfly + part * span;
      if (butterfly % span == 0) twiddle = twiddles.get(level, part);
      const bool is_one = shortcuts.is_block_zero && part == 0;
      Sliced &low = x[i], &high = x[i + span];
      if (kIsDown && !is_one) high = twiddle.times(high, shortcuts.is_compact && step == 0);
      const Sliced difference = low - high;
      low = low + high;
      high = kIsDown || is_one ? difference : twiddle.times(difference);
    }
  }
}

// The shared memory through which a block's warps exchange positions between two rounds.
template <uint32_t kBits>
struct SharedTile {
  uint4 lower_words[1 << kBits][32];
  uint2 high_words[1 << kBits][32];

  static CUZK_INLINE SharedTile& of_block() {
    extern __shared__ uint4 shared_tile[];
    return *reinterpret_cast<SharedTile*>(shared_tile);
  }

  CUZK_INLINE Sliced get(uint32_t position) const {
    const uint4 lower = lower_words[position][threadIdx.x % 32];
    const uint2 high = high_words[position][threadIdx.x % 32];
    return {{{lower.x, lower.z, high.x}, {lower.y, lower.w, high.y}}};
  }

  CUZK_INLINE void set(uint32_t position, const Sliced& x) {
    const Digit &a = x.digits[0], &b = x.digits[1];
    lower_words[position][threadIdx.x % 32] = {a.low, b.low, a.middle, b.middle};
    high_words[position][threadIdx.x % 32] = {a.high, b.high};
  }
};

// A tile in global memory. Its positions lie 2^position_bit elements apart, and its rows 2^row_bit.
// Its loads and stores bypass the L1 cache, so that the matrices stay there.
class GlobalTile {
 public:
  CUZK_INLINE GlobalTile(Fr* first, uint32_t position_bit, uint32_t row_bit)
      : own_(reinterpret_cast<uint2*>(first + (Sliced::row_of(0) << row_bit)) + threadIdx.x % 4),
        position_stride_(4 << position_bit),
        digit_stride_(4 * 8 << row_bit) {}

  CUZK_INLINE Sliced get(uint32_t position) const {
    const uint2* at = own_ + size_t{position} * position_stride_;
    const uint2 a = __ldcg(at), b = __ldcg(at + digit_stride_);
    return {{{a.x, a.y, 0}, {b.x, b.y, 0}}};
  }

  // x must be compact.
  CUZK_INLINE void set(uint32_t position, const Sliced& x) const {
    uint2* at = own_ + size_t{position} * position_stride_;
    __stcg(at, uint2{x.digits[0].low, x.digits[0].middle});
    __stcg(at + digit_stride_, uint2{x.digits[1].low, x.digits[1].middle});
  }

 private:
  uint2* own_;
  uint32_t position_stride_, digit_stride_;
};

template <int N, class AnyTile>
CUZK_INLINE void load(Sliced (&x)[N], const AnyTile& tile, uint32_t first, uint32_t step) {
#pragma unroll
  for (int i = 0; i < N; i++) x[i] = tile.get(first + step * i);
}

template <int N, class AnyTile>
CUZK_INLINE void store(const Sliced (&x)[N], AnyTile&& tile, uint32_t first, uint32_t step) {
#pragma unroll
  for (int i = 0; i < N; i++) tile.set(first + step * i, x[i]);
}

// A pass over seven bits of the index. A tile has their 128 positions for 16 neighbouring elements.
struct StridedPass {
  Fr* data;
  uint32_t tiles, first_bit;
  const ProductMatrix* matrices;

  CUZK_INLINE uint32_t block_of(uint32_t tile) const { return Sliced::kRows * tile >> first_bit; }

  CUZK_INLINE Fr* first_of(uint32_t tile) const {
    return data + (size_t{block_of(tile)} << (first_bit + kStridedPassBits)) +
           Sliced::kRows * tile % (1 << first_bit);
  }

  CUZK_INLINE GlobalTile at(uint32_t tile) const { return {first_of(tile), first_bit, 0}; }

  // Brings a tile into the L2 cache, if it exists. Each position has four lines.
  CUZK_INLINE void prefetch(uint32_t tile) const {
    if (tile >= tiles) return;
    const Fr* own = first_of(tile) + (size_t{threadIdx.x / 2} << first_bit) + threadIdx.x % 2 * 8;
    asm volatile("prefetch.global.L2 [%0]; prefetch.global.L2 [%0 + 128];" ::"l"(own));
  }
};

// Maths:  a pass downwards. If it is the first of its transform or follows the twist, every tile
//         counts as block 0.
// Layout: a block of threads on each multiprocessor takes tile after tile. A warp takes the upper
//         four levels of 16 positions, and then the lower three of twice 8.
// Bound:  instruction issue, at 11 to 14 instructions of a warp for each element, which moves 64
//         bytes.
template <bool kIsBlockZero>
__global__ void __launch_bounds__(kConvolutionThreads, 1) downward_pass_kernel(StridedPass pass) {
  auto& shared = SharedTile<kStridedPassBits>::of_block();
  const uint32_t warp = threadIdx.x / 32;
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
    const uint32_t block = kIsBlockZero ? 0 : pass.block_of(tile);
    const GlobalTile global = pass.at(tile);
    Sliced x[16];
    load(x, global, warp, 8);
    sliced_round<true>(x, BlockTwiddles{pass.matrices, block}, {true, kIsBlockZero});
    __syncthreads();
    store(x, shared, warp, 8);
    pass.prefetch(tile + gridDim.x);
    __syncthreads();
#pragma unroll 1
    for (uint32_t part = warp; part < 16; part += 8) {
      Sliced y[8];
      load(y, shared, 8 * part, 1);
      sliced_round<true>(y, BlockTwiddles{pass.matrices, 16 * block + part});
      compact(y);
      store(y, global, 8 * part, 1);
    }
  }
}

// The same upwards. It starts with short rounds, so it loads what they need one round ahead.
template <bool kIsBlockZero>
__global__ void __launch_bounds__(kConvolutionThreads, 1) upward_pass_kernel(StridedPass pass) {
  auto& shared = SharedTile<kStridedPassBits>::of_block();
  const uint32_t warp = threadIdx.x / 32;
  const auto block_of = [&](uint32_t tile) { return kIsBlockZero ? 0 : pass.block_of(tile); };
  Sliced first[8];
  load(first, pass.at(blockIdx.x), 8 * warp, 1);
  LoadedTwiddles twiddles(pass.matrices, 16 * block_of(blockIdx.x) + warp);
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < pass.tiles; tile += gridDim.x) {
    const GlobalTile global = pass.at(tile);
    Sliced second[8];
    load(second, global, 64 + 8 * warp, 1);
    pass.prefetch(tile + gridDim.x);
    sliced_round<false>(first, twiddles);
    twiddles = LoadedTwiddles(pass.matrices, 16 * block_of(tile) + 8 + warp);
    __syncthreads();
    store(first, shared, 8 * warp, 1);
    sliced_round<false>(second, twiddles);
    store(second, shared, 64 + 8 * warp, 1);
    __syncthreads();

    Sliced x[16];
    load(x, shared, warp, 8);
    sliced_round<false>(x, BlockTwiddles{pass.matrices, block_of(tile)}, {false, kIsBlockZero});
    const uint32_t next = tile + gridDim.x < pass.tiles ? tile + gridDim.x : tile;
    load(first, pass.at(next), 8 * warp, 1);
    twiddles = LoadedTwiddles(pass.matrices, 16 * block_of(next) + warp);
    compact(x);
    store(x, global, warp, 8);
  }
}

// The lowest six levels of 16 twisted blocks.
// Layout: a tile has 64 neighbouring positions in each. Tiles with the same twiddles follow each
//         other. A warp takes 8 positions in each round.
struct LowestTile {
  uint32_t warp, block, part, first_row;
  GlobalTile global;

  CUZK_INLINE LowestTile(Fr* data, uint32_t log_n)
      : warp(threadIdx.x / 32),
        block(blockIdx.x / tiles_alike(log_n)),
        part(8 * block + warp),
        first_row(blockIdx.x % tiles_alike(log_n) * Sliced::kRows),
        global(data + (first_row << kTwistedBits) + (block << kLowestPassBits), 0, kTwistedBits) {}

  // Leaves the coefficients at the 8 positions from 8·warp on.
  CUZK_INLINE void go_down(Sliced (&x)[8], const ProductMatrix* down) const {
    auto& shared = SharedTile<kLowestPassBits>::of_block();
    load(x, global, warp, 8);
    sliced_round<true>(x, BlockTwiddles{down, block}, {true});
    store(x, shared, warp, 8);
    __syncthreads();
    load(x, shared, 8 * warp, 1);
    sliced_round<true>(x, BlockTwiddles{down, part});
  }

 private:
  static CUZK_INLINE uint32_t tiles_alike(uint32_t log_n) {
    return (1 << (log_n - kTwistedBits)) / Sliced::kRows;
  }
};

// Maths:  the last pass of an inverse NTT. Each coefficient is multiplied by the twiddle of those
//         bits of its position that `position_mask` has, which are none of the lowest six.
// Bound:  it moves 64 bytes per element, in about two thirds of lowest_pass_kernel's time.
static __global__ void __launch_bounds__(kConvolutionThreads, 2)
    last_pass_kernel(Fr* data, uint32_t log_n, const ProductMatrix* down, uint32_t position_mask) {
  const LowestTile tile(data, log_n);
  Sliced x[8];
  tile.go_down(x, down);
  if (const uint32_t position = tile.block << kLowestPassBits & position_mask; position != 0) {
    const SlicedConstant twiddle(down[position]);
#pragma unroll
    for (Sliced& coefficient : x) coefficient = twiddle.times(coefficient);
  }
  compact(x);
  store(x, tile.global, 8 * tile.warp, 1);
}

// Maths:  the lowest six levels down and up. In between, coefficient k is multiplied by k, or else
//         by the part of g^k, g² = ω, that the twist leaves: that is the twiddle of its position.
// Bound:  instruction issue, at 24 instructions of a warp for each element.
template <bool kDifferentiates>
__global__ void __launch_bounds__(kConvolutionThreads, 2)
    lowest_pass_kernel(Fr* data, uint32_t log_n, const ProductMatrix* down,
                       const ProductMatrix* up) {
  auto& shared = SharedTile<kLowestPassBits>::of_block();
  const LowestTile tile(data, log_n);
  const auto [warp, block, part, first_row, global] = tile;
  Sliced x[8];
  tile.go_down(x, down);
  if constexpr (kDifferentiates) {
    compact(x);
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const uint32_t index =
          (first_row + Sliced::row_of(i % 2)) << kTwistedBits | (8 * part + i / 2);
      Digit& digit = x[i / 2].digits[i % 2];
      digit = digit * (__brev(index) >> (32 - log_n));
    }
    compact(x);
  } else {
#pragma unroll
    for (int i = 0; i < 8; i++) x[i] = SlicedConstant(up[8 * part + i]).times(x[i]);
  }
  sliced_round<false>(x, BlockTwiddles{up, part});
  store(x, shared, 8 * warp, 1);
  __syncthreads();

  load(x, shared, warp, 8);
  sliced_round<false>(x, BlockTwiddles{up, block});
  compact(x);
  store(x, global, warp, 8);
}

}  // namespace cuzk
