// Weights an MSM's buckets: a window's sum is Σ (i + 1)·B_i.
//
// Projective buckets are first summed in strips. Those sums, or affine buckets themselves, are then
// halved until a sum is left for each bit of their index. The host does the doublings.
#pragma once

#include "arith/curve.cuh"
#include "kernels/windows.cuh"

namespace cuzk {

// Maths:  for strip i of `length` buckets B_j: plain[i] = Σ B_j, weighted[i] = Σ (j + 1)·B_j.
// Bound:  arithmetic, at two full additions per bucket.
template <class Sum>
__global__ void __launch_bounds__(kPointThreads, kPointBlocks<typename Sum::Coordinate>)
    strip_sums_kernel(Sum* plain, Sum* weighted, const Sum* buckets, size_t strips,
                      uint32_t length) {
  const size_t i = thread_index();
  if (i >= strips) return;
  Sum running{}, total{};
  for (uint32_t j = length; j-- > 0;) {
    running.add(buckets[i * length + j]);
    total.add(running);
  }
  plain[i] = running;
  weighted[i] = total;
}

// Maths:  a step towards the sum of each block's points, and for each bit the sum of those whose
//         index has it. Each sum so far adds its upper half to the lower. The terms of bit k start
//         at 2^k: they are the upper half that the sum of all points left behind. So all sums
//         together take two additions a point.
// Layout: a block has 2^log_block points, and `sums` lower halves of 2^log_half: one at its start,
//         and one at each power of two that exceeds their length. A wide window is two blocks.
struct Halving {
  uint32_t blocks, sums, log_half, log_block;

  static Halving of_all_sums(uint32_t points, uint32_t log_block, uint32_t log_half) {
    return {points >> log_block, log_block - log_half, log_half, log_block};
  }

  __host__ __device__ uint32_t pairs() const { return blocks * sums << log_half; }

  // The lower point of pair i.
  CUZK_INLINE uint32_t target(uint32_t i) const {
    const uint32_t block = (i >> log_half) / sums, sum = (i >> log_half) % sums;
    const uint32_t start = sum == 0 ? 0 : 1u << (log_half + sum);
    return (block << log_block) + start + i % (1u << log_half);
  }
};

// Maths:  that step for the strips' plain sums. Of the weighted ones, only the total is needed.
// Layout: blockIdx.y is 1 for those.
// Bound:  latency, at one addition a step.
template <class Sum>
__global__ void __launch_bounds__(kPointThreads)
    halve_sums_kernel(Sum* plain, Sum* weighted, Halving halving) {
  if (blockIdx.y == 1) halving.sums = 1;
  if (thread_index() >= halving.pairs()) return;
  Sum* target = (blockIdx.y == 1 ? weighted : plain) + halving.target(thread_index());
  Sum total = *target;
  total.add(target[1 << halving.log_half]);
  *target = total;
}

// Maths:  a window's sum is Σ weighted[i] + 2^log_strip·Σ i·plain[i]. Once those are halved to the
//         end, this writes the first term, and then the sum for each bit of i. The buckets of bit
//         patterns have no first term, and affine ones are both kinds of sums of strips of one.
// Layout: a block for each window of each output, and a thread for each of its sums.
template <class Sum, class Term>
__global__ void window_sums_kernel(ResultOf<Sum>* out, const Term* plain, const Term* weighted,
                                   Windows windows, uint32_t log_strip) {
  const uint32_t place = (1u << (threadIdx.x + (weighted == nullptr))) / 2;
  const uint32_t block = 1 << (windows.narrow_width - 1 - log_strip);
  const uint32_t w = blockIdx.x % windows.count, strips = windows.output_buckets(w) >> log_strip;
  const uint32_t first =
      (windows.first_bucket(w) >> log_strip) + blockIdx.x / windows.count * strips;
  Sum sum{};
#pragma unroll 1
  for (uint32_t i = first + place; i < first + strips; i += block) {
    sum.add((place == 0 ? weighted : plain)[i]);
  }
  out[thread_index()] = sum.jacobian();
}

}  // namespace cuzk
