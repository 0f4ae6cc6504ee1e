// Appends to a list on the device from many blocks at once.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

// Kernels that append have blocks of this size.
constexpr uint32_t kListThreads = kVisitThreads;

// Returns an index in the list to each thread that wants one, and kNone to the others. All threads
// of a block call this together. They share one atomic addition, and get consecutive indices.
CUZK_INLINE uint32_t append_index(uint32_t* count, bool is_wanted) {
  __shared__ uint32_t warp_counts[kListThreads / 32], block_first;
  const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const uint32_t lanes = __ballot_sync(0xffffffff, is_wanted);
  if (lane == 0) warp_counts[warp] = __popc(lanes);
  const uint32_t block_count = __syncthreads_count(is_wanted);
  if (block_count == 0) return kNone;
  if (threadIdx.x == 0) block_first = atomicAdd(count, block_count);
  __syncthreads();
  uint32_t index = block_first + __popc(lanes & ((1u << lane) - 1));
  for (uint32_t earlier = 0; earlier < warp; earlier++) index += warp_counts[earlier];
  return is_wanted ? index : kNone;
}

}  // namespace cuzk
