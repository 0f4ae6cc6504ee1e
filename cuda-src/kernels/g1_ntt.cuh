// Short NTTs over G1, one for each column of a tile of points.
//
// Layout: a tile has 2^log_rows rows of `width` points. Neighbouring threads take neighbouring
//         points of a row, so from a width of 32 on, the lanes of a warp share their twiddle.
// Maths:  decimation in time, from bit-reversed order of the rows to natural. Two levels make a
//         step of radix 4, in which a quarter of the points is multiplied by the fourth root of
//         unity. That costs 40% of another twiddle, and spares one of the step's four.
#pragma once

#include "arith/glv.cuh"
#include "kernels/common.cuh"

namespace cuzk {

// Small, so that a block seldom spans two rows and idles in part where one has the twiddle 1.
constexpr int kMultiplyThreads = 64;
constexpr int kMultiplyBlocks = 8;

struct Tile {
  uint32_t width, log_rows;

  __host__ __device__ size_t points() const { return size_t{width} << log_rows; }

  // Where the point with this index comes from, when the rows are put into bit-reversed order.
  CUZK_INLINE size_t source(size_t index) const {
    return size_t{reverse_bits(index / width, log_rows)} * width + index % width;
  }
};

// What a pass multiplies the points by.
enum class Factors {
  // The caller's factors, one for each point of the tile as it was before its rows were reversed.
  kGiven,
  // Before a radix-4 step on groups of 4q rows: row j of their quarters gets w⁰, w²ʲ, wʲ and w³ʲ,
  // where w has the order 4q.
  kTwiddles,
  // Between that step's two levels: the last quarter gets the fourth root of unity.
  kFourthRoot,
};

// Maths: copies the points with their rows in bit-reversed order, and gives them denominators.
__global__ void load_tile_kernel(Point<Fp>* out, const Affine<Fp>* points, Tile tile) {
  const size_t i = thread_index();
  if (i >= tile.points()) return;
  const Affine<Fp> point = points[tile.source(i)];
  const Fp denominator = point.y.is_zero() ? Fp{} : Fp::one();
  out[i] = {point.x, point.y, denominator, denominator};
}

// Maths:  multiplies each point by its factor.
// Layout: for kGiven, `scalars` are the factors. Otherwise they are the powers of the tile's root
//         of unity, one for each row, and q is 2^log_quarter.
// Bound:  arithmetic; see glv::multiply.
__global__ void __launch_bounds__(kMultiplyThreads, kMultiplyBlocks)
    multiply_tile_kernel(Point<Fp>* points, const Fr* __restrict__ scalars, Tile tile,
                         Factors factors, uint32_t log_quarter) {
  const size_t i = thread_index();
  if (i >= tile.points()) return;
  const uint32_t row = i / tile.width;
  const uint32_t quarter = row >> log_quarter & 3;
  size_t index;
  if (factors == Factors::kGiven) {
    index = tile.source(i);
  } else if (factors == Factors::kTwiddles) {
    const uint32_t j = row & ((1u << log_quarter) - 1);
    index = reverse_bits(quarter, 2) * j << (tile.log_rows - log_quarter - 2);
  } else {
    index = quarter == 3 ? 1u << (tile.log_rows - 2) : 0;
  }
  const bool warp_shares_factor = factors != Factors::kGiven && tile.width % 32 == 0;
  glv::multiply(points[i], scalars[index],
                warp_shares_factor ? glv::Recoding::kSliding : glv::Recoding::kFixed);
}

// Maths:  (a, b) ← (a + b, a − b), where b lies `distance` points after a.
// Layout: a thread for each pair; the tile is a whole number of groups of 2·distance points.
__global__ void __launch_bounds__(kPointThreads)
    butterflies_kernel(Point<Fp>* points, size_t pairs, size_t distance) {
  const size_t i = thread_index();
  if (i >= pairs) return;
  Point<Fp>* low = points + (i / distance * distance + i);
  Point<Fp> difference = low[distance];
  difference.y = difference.y.negated();
  difference.add(low[0]);
  low[0].add(low[distance]);
  low[distance] = difference;
}

}  // namespace cuzk
