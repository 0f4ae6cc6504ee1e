// The entries of a batch once they are in the order of their buckets, whichever sort has served.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

// An entry's value is the index of its base, with kSignFlag. In a run, this further flag marks an
// entry whose bucket is not its predecessor's.
constexpr uint32_t kBreakFlag = 1u << kRunBaseBits, kNoBase = kBreakFlag - 1;

// Entries of zero digits belong to no bucket, and are not counted.
struct SortedEntries {
  const uint32_t *values, *bucket_ends;
  uint32_t buckets;

  CUZK_INLINE uint32_t count() const { return bucket_ends[buckets - 1]; }

  // The bucket of entry i. Beyond the last entry, it is the number of buckets.
  CUZK_INLINE uint32_t bucket_of(uint32_t i) const { return search(i, 0, buckets); }

  // The same for the entry at which a bucket ends. It is nearly always in one of the next few.
  CUZK_INLINE uint32_t bucket_after(uint32_t bucket, uint32_t i) const {
    uint32_t distance = 1;
    while (bucket + distance < buckets && bucket_ends[bucket + distance] <= i) distance *= 2;
    return search(i, bucket + distance / 2 + 1, min(bucket + distance, buckets));
  }

 private:
  CUZK_INLINE uint32_t search(uint32_t i, uint32_t low, uint32_t high) const {
    while (low < high) {
      const uint32_t guess = (low + high) / 2;
      if (bucket_ends[guess] > i) {
        high = guess;
      } else {
        low = guess + 1;
      }
    }
    return low;
  }
};

// Maths:  ends[b] = the number of sorted keys up to b.
static __global__ void bucket_ends_kernel(uint32_t* ends, uint32_t buckets,
                                          const uint32_t* __restrict__ keys, uint32_t entries) {
  const size_t bucket = thread_index();
  // Sorted keys are to entries what the ends are to buckets.
  if (bucket < buckets) ends[bucket] = SortedEntries{nullptr, keys, entries}.bucket_of(bucket);
}

}  // namespace cuzk
