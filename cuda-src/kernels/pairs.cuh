// Adds independent pairs of points in affine coordinates. Trees of such steps merge the sums of
// runs into their buckets, and then weight the buckets.
#pragma once

#include "arith/slopes.cuh"
#include "kernels/interleaved.cuh"
#include "kernels/weighting.cuh"

namespace cuzk {

// This flag on a listed target says that it lies in the array of sources.
constexpr uint32_t kSourceFlag = 1u << 31;

// The pairs of one step, in each of which a source is added to a target. No point is in two.
template <class F>
struct Pairs {
  Affine<F>* targets;
  Affine<F>* sources;
  // If there is a list of (target, source), its length is on the device too.
  const uint2* listed;
  const uint32_t* listed_count;
  // Otherwise a pair has the same index in both arrays.
  Halving places;

  static Pairs of_list(Affine<F>* targets, Affine<F>* sources, const uint2* listed,
                       const uint32_t* count) {
    return {targets, sources, listed, count, {}};
  }

  // Maths:  targets[i] += sources[i].
  static Pairs in_order(Affine<F>* targets, Affine<F>* sources, uint32_t count) {
    return {targets, sources, nullptr, nullptr, {count, 1, 0, 0}};
  }

  static Pairs of_halves(Affine<F>* points, Halving halving) {
    return {points, points + (1 << halving.log_half), nullptr, nullptr, halving};
  }

  CUZK_INLINE uint2 indices(uint32_t i) const {
    if (listed != nullptr) return listed[i];
    const uint32_t index = places.target(i);
    return {index, index};
  }

  CUZK_INLINE Affine<F>& target(uint2 pair) const {
    return (pair.x & kSourceFlag ? sources : targets)[pair.x & ~kSourceFlag];
  }
};

// Maths:  adds the pairs, with an inversion in each thread for every `capacity` of them.
// Layout: a block on each multiprocessor. Pairs go to the first warps of all blocks before the next
//         warps get any. There is room for at least one numerator for each thread.
// Bound:  arithmetic, as for run_sums_kernel; with few pairs, the latency of one inversion.
template <class F>
__global__ void __launch_bounds__(kFullBlock<F>, 1)
    pair_sums_kernel(Pairs<F> pairs, Numerator<F>* numerators, uint32_t capacity) {
  const uint32_t count = pairs.listed != nullptr ? *pairs.listed_count : pairs.places.pairs();
  // Warps that share a scheduler invert one after another, so few pairs take one warp on each.
  const bool are_few = count < 4 * gridDim.x * blockDim.x;
  const uint32_t threads = gridDim.x * (are_few ? kPointThreads : blockDim.x);
  const uint32_t warp_first = (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32;
  if (warp_first >= threads) return;
  const uint32_t own = warp_first + threadIdx.x % 32, span = capacity / threads * threads;

#pragma unroll 1
  for (uint32_t start = 0; start + warp_first < count; start += span) {
    const uint32_t end = min(span, count - start);
    Denominator<F> denominator;
    uint32_t i = own;
#pragma unroll 1
    for (; i < end; i += threads) {
      const uint2 pair = pairs.indices(start + i);
      Affine<F> sum = pairs.target(pair);
      const Slope<F> slope = find_slope(sum, pairs.sources[pair.y]);
      if (!slope.exists) pairs.target(pair) = sum;
      Interleaved(numerators, i).set(numerator_of(slope, denominator));
    }
    denominator.invert();
#pragma unroll 1
    while (i > own) {
      i -= threads;
      const uint2 pair = pairs.indices(start + i);
      const Numerator<F> numerator = Interleaved(numerators, i).get();
      const Affine<F> before = pairs.target(pair);
      const F x = pairs.sources[pair.y].x;
      if (!has_slope(numerator)) continue;
      const F slope = denominator.peel(numerator, slope_divisor(before, x));
      pairs.target(pair) = sum_along(slope, before, x);
    }
  }
}

// The steps that merge the sums of runs into their buckets. Counts start as zeros.
struct MergeLists {
  static constexpr uint32_t kThreads = 1024;
  uint2* pairs;
  uint32_t* counts;
  uint32_t runs;

  // Level k has at most runs/2^k pairs, so all levels fit in the room of twice as many as runs.
  __host__ __device__ uint2* level(uint32_t k) const {
    return pairs + 2 * size_t{runs} - (2 * size_t{runs} >> k);
  }
};

// Maths:  a bucket is piece 0 of its own sum, and the runs that end in it are pieces 1, 2 and so
//         on. Piece j is added to piece j − 2^k at level k, for the lowest bit k of j. So a bucket
//         has as many levels as its count of runs has bits, whatever the other buckets have.
static __global__ void __launch_bounds__(MergeLists::kThreads)
    list_merges_kernel(MergeLists lists, const uint32_t* __restrict__ run_keys, uint32_t skip) {
  __shared__ uint32_t counts[kMostMergeLevels];
  if (threadIdx.x < kMostMergeLevels) counts[threadIdx.x] = 0;
  __syncthreads();
  const uint32_t r = thread_index(), key = r < lists.runs ? run_keys[r] : skip;
  const auto has_key = [&](uint32_t back) { return back <= r && run_keys[r - back] == key; };
  uint32_t piece = 1, level = 0, place = 0;
  if (key != skip) {
    // The earlier runs with this key are counted by doubling, and then by halving.
    uint32_t step = 1, earlier = 0;
    while (has_key(step)) step *= 2;
    while (step /= 2) earlier += has_key(earlier + step) ? step : 0;
    piece += earlier;
    level = __ffs(piece) - 1;
    place = atomicAdd(counts + level, 1);
  }
  __syncthreads();
  if (threadIdx.x < kMostMergeLevels && counts[threadIdx.x] > 0) {
    counts[threadIdx.x] = atomicAdd(lists.counts + threadIdx.x, counts[threadIdx.x]);
  }
  __syncthreads();
  if (key == skip) return;
  const uint32_t distance = 1 << level;
  lists.level(level)[counts[level] + place] = {
      piece == distance ? key : (r - distance) | kSourceFlag, r};
}

}  // namespace cuzk
