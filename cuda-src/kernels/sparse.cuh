// A vector of which only the elements that are not zero are stored.
#pragma once

#include "kernels/append.cuh"

namespace cuzk {

// Layout: for each 32 elements, a mask of those that are stored and the index in `values` of the
//         first of them.
struct SparseVector {
  uint2* index;
  Fr* values;
  uint32_t capacity;
};

// Maths:  stores n elements. *count is the number of values stored so far.
// Bound:  memory, at up to 64 bytes per element.
static __global__ void __launch_bounds__(kListThreads)
    pack_kernel(SparseVector out, uint32_t* count, const Fr* in, size_t n) {
  const size_t i = thread_index();
  Fr value{};
  if (i < n) value = in[i];
  const uint32_t position = append_index(count, !value.is_zero());
  const uint32_t mask = __ballot_sync(0xffffffff, position < out.capacity);
  if (position < out.capacity) out.values[position] = value;
  const uint32_t first_lane = mask == 0 ? 0 : __ffs(mask) - 1;
  if (i < n && threadIdx.x % 32 == first_lane) out.index[i / 32] = {mask, position};
}

// Maths:  out[i] += element i.
static __global__ void add_packed_kernel(Fr* out, SparseVector in, size_t n) {
  const size_t i = thread_index();
  if (i >= n) return;
  const uint2 entry = in.index[i / 32];
  const uint32_t bit = 1u << i % 32;
  if (entry.x & bit) out[i] = out[i] + in.values[entry.y + __popc(entry.x & (bit - 1))];
}

}  // namespace cuzk
