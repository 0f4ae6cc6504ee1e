// The part of a multi-scalar multiplication whose scalars are the bit 1.
#pragma once

#include "arith/curve.cuh"
#include "kernels/common.cuh"

namespace cuzk {

// Maths:  out[block] = the block's share of the sum of the bases of those columns whose bit is 1.
// Layout: threads take words in turn. All lanes add together; only the search for a bit diverges.
// Bound:  arithmetic, at one mixed addition per set bit.
template <class Sum>
__global__ void __launch_bounds__(kPointThreads, kPointBlocks<typename Sum::Coordinate>)
    bit_sum_kernel(Sum* out, const uint64_t* ones, Columns columns,
                   const BaseOf<Sum>* __restrict__ bases) {
  const uint32_t step = gridDim.x * kPointThreads;
  const uint32_t words = columns.end / 64;
  uint32_t next = columns.first / 64 + thread_index(), word = 0;
  uint64_t pending = 0;
  Sum sum{};
  for (;;) {
    for (; pending == 0 && next < words; next += step) {
      word = next;
      pending = ones[word] & columns.density.words[word];
    }
    if (__all_sync(0xffffffff, pending == 0)) break;
    if (pending != 0) {
      const uint32_t index = columns.base(size_t{word} * 64 + __ffsll(pending) - 1);
      const BaseOf<Sum> base = index == kNone ? BaseOf<Sum>{} : bases[index];
      sum.add(base);
      pending &= pending - 1;
    }
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

// Maths:  *out = Σ points. One block.
template <class Sum>
__global__ void __launch_bounds__(kPointThreads)
    total_kernel(ResultOf<Sum>* out, const Sum* points, size_t count) {
  Sum sum{};
  for (size_t i = threadIdx.x; i < count; i += kPointThreads) sum.add(points[i]);
  sum = block_sum(sum);
  if (threadIdx.x == 0) *out = sum.jacobian();
}

}  // namespace cuzk
