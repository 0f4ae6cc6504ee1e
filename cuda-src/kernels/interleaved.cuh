// Arrays of field elements or points that a warp reads and writes in whole cache lines.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

// Layout: element `index` of an array in which each 32 elements are interleaved, 16 bytes at a
//         time, so that a warp's accesses are contiguous.
template <class T>
struct Interleaved {
  static constexpr uint32_t kVectors = sizeof(T) / sizeof(uint4);
  struct Vectors {
    uint4 at[kVectors];
  };
  uint4* first;

  CUZK_INLINE Interleaved(T* array, uint32_t index)
      : first(reinterpret_cast<uint4*>(array + index / 32 * 32) + index % 32) {}

  CUZK_INLINE T get() const {
    Vectors vectors;
#pragma unroll
    for (uint32_t i = 0; i < kVectors; i++) vectors.at[i] = first[32 * i];
    return same_bytes<T>(vectors);
  }

  CUZK_INLINE void set(const T& value) const {
    const auto vectors = same_bytes<Vectors>(value);
#pragma unroll
    for (uint32_t i = 0; i < kVectors; i++) first[32 * i] = vectors.at[i];
  }

  CUZK_INLINE void set_async(Interleaved from) const {
#pragma unroll
    for (uint32_t i = 0; i < kVectors; i++) copy_async(first + 32 * i, from.first + 32 * i);
  }
};

}  // namespace cuzk
