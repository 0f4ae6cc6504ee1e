// Brings the bases of sorted entries into shared memory.
#pragma once

#include "kernels/sorted_entries.cuh"

namespace cuzk {

// Starts copying the front of each lane's base to to[lane], or zeros for kNoBase. Neighbouring
// lanes copy parts of one base, which makes one request of them.
template <class T, class Base>
CUZK_INLINE void gather_async(T* to, const Base* bases, uint32_t addend) {
  constexpr uint32_t kVectors = sizeof(T) / sizeof(uint4);
#pragma unroll
  for (uint32_t i = 0; i < kVectors; i++) {
    const uint32_t vector = 32 * i + threadIdx.x % 32;
    const uint32_t base = __shfl_sync(0xffffffff, addend % kBreakFlag, vector / kVectors);
    copy_async(reinterpret_cast<uint4*>(to) + vector,
               reinterpret_cast<const uint4*>(bases + base) + vector % kVectors, base != kNoBase);
  }
}

}  // namespace cuzk
