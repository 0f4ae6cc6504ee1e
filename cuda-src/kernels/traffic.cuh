// Kernels that compute nothing: one makes the data that others are timed on, and one is a
// neighbour.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

// The finaliser of SplitMix64.
CUZK_INLINE uint64_t mixed(uint64_t bits) {
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Maths:  writes bits that look random. Every 16 bytes end in four clear bits, so that they form
//         reduced elements of any of the fields.
static __global__ void scramble_kernel(ulonglong2* out, size_t count) {
  const size_t i = thread_index();
  if (i < count) out[i] = {mixed(2 * i + 1), mixed(2 * i + 2) >> 4};
}

constexpr uint32_t kOccupyingThreads = 1024;
// About half a minute, after which it ends even if it is never told to.
constexpr long long kMostOccupyingCycles = 1ll << 36;

// Maths:  changes words at random until *stop is set, which takes the memory's time from all other
//         kernels. With no words, it only waits.
// Layout: a block for each multiprocessor, with all of its shared memory so that no other fits.
static __global__ void __launch_bounds__(kOccupyingThreads)
    occupy_kernel(const volatile uint32_t* stop, uint32_t* words, size_t count) {
  const long long start = clock64();
  uint64_t bits = thread_index() + 1;
  while (*stop == 0 && clock64() - start < kMostOccupyingCycles) {
    if (count == 0) __nanosleep(100'000);
    for (int i = 0; i < 64 && count > 0; i++) {
      bits = mixed(bits);
      atomicAdd(words + __umul64hi(bits, count), 1);
    }
  }
}

}  // namespace cuzk
