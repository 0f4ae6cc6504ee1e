// Cuts sorted entries into the runs that run_sums.cuh sums.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

// An addend is an entry's value. This flag marks one whose key is not its predecessor's in the run.
constexpr uint32_t kBreakFlag = 1u << kRunBaseBits, kNoBase = kBreakFlag - 1;

// Run r is entries [r·length, (r + 1)·length). The count is a multiple of the block size.
struct Runs {
  uint32_t length, count;
  // On the device: how many of them do not consist of skipped entries alone.
  uint32_t* live;
};

// The runs that one block of runs_kernel takes, which is a multiple of their length.
constexpr uint32_t kRunsPerBlock = 128;

// A block's runs, between reading them as entries and writing them as addends: entry s of run r
// becomes addends[s·count + r]. So warps read and write neighbours.
struct StagedRuns {
  // A word of padding after each run avoids bank conflicts.
  uint32_t at[kRunsPerBlock][kLongestRun + 1];

  // All threads of the block call this together, with the addend for an entry's index and its place
  // in its run.
  template <class AddendOf>
  CUZK_INLINE void read(Runs runs, AddendOf addend_of) {
    const uint32_t place = threadIdx.x % runs.length, runs_at_once = kRunsPerBlock / runs.length;
#pragma unroll 8
    for (uint32_t pass = 0; pass < runs.length; pass++) {
      const uint32_t run = pass * runs_at_once + threadIdx.x / runs.length;
      at[run][place] = addend_of((blockIdx.x * kRunsPerBlock + run) * runs.length + place, place);
    }
    __syncthreads();
  }

  // Writes this thread's run.
  CUZK_INLINE void write(uint32_t* addends, Runs runs) const {
    for (uint32_t s = 0; s < runs.length; s++) {
      addends[s * runs.count + thread_index()] = at[threadIdx.x][s];
    }
  }
};

// Maths:  writes the addends, and the last key of each run. *live starts as zero.
// Bound:  memory, at 12 bytes per entry.
static __global__ void __launch_bounds__(kRunsPerBlock)
    runs_kernel(uint32_t* addends, uint32_t* run_keys, const uint32_t* __restrict__ keys,
                const uint32_t* __restrict__ values, uint32_t entries, Runs runs, uint32_t skip) {
  __shared__ StagedRuns staged;
  const auto key_at = [&](uint32_t i) { return i < entries ? keys[i] : skip; };
  staged.read(runs, [&](uint32_t i, uint32_t place) {
    const uint32_t key = key_at(i), before = key_at(place > 0 ? i - 1 : i);
    const uint32_t value = i < entries ? values[i] : kNoBase;
    return (key == skip ? kNoBase : value) | (key != before ? kBreakFlag : 0);
  });

  const uint32_t r = thread_index();
  if (r >= runs.count) return;
  staged.write(addends, runs);
  const uint32_t end = (r + 1) * runs.length;
  if (key_at(end - runs.length) != skip && key_at(end) == skip) *runs.live = r + 1;
  run_keys[r] = key_at(end - 1);
}

// The entries of a batch as counting_sort.cuh leaves them.
struct CountedEntries {
  const uint32_t *values, *bucket_ends;
  uint32_t buckets;

  // The bucket of entry i, which is not before `low`. Beyond the last entry, it is the key to skip.
  CUZK_INLINE uint32_t bucket_of(uint32_t i, uint32_t low) const {
    // The first guess is nearly always right, unless the search starts from the batch's beginning.
    for (uint32_t high = buckets, guess = low; low < high; guess = (low + high) / 2) {
      if (bucket_ends[guess] > i) {
        high = guess;
      } else {
        low = guess + 1;
      }
    }
    return low;
  }
};

// Maths:  the same for entries that have no keys. Of `keys`, it writes those that the sums read:
//         the one before each break.
// Bound:  memory, at 8 bytes per entry.
static __global__ void __launch_bounds__(kRunsPerBlock)
    counted_runs_kernel(uint32_t* addends, uint32_t* run_keys, uint32_t* keys,
                        CountedEntries sorted, Runs runs) {
  __shared__ StagedRuns staged;
  const uint32_t entries = sorted.bucket_ends[sorted.buckets - 1];
  staged.read(runs, [&](uint32_t i, uint32_t) { return i < entries ? sorted.values[i] : kNoBase; });

  const uint32_t r = thread_index();
  if (r >= runs.count) return;
  const uint32_t first = r * runs.length, end = first + runs.length;
  uint32_t bucket = sorted.bucket_of(first, 0);
  while (bucket < sorted.buckets && sorted.bucket_ends[bucket] < end) {
    const uint32_t next = sorted.bucket_ends[bucket];
    staged.at[threadIdx.x][next - first] |= kBreakFlag;
    keys[next - 1] = bucket;
    bucket = sorted.bucket_of(next, bucket + 1);
  }
  staged.write(addends, runs);
  if (first < entries && entries <= end) *runs.live = r + 1;
  run_keys[r] = bucket;
}

}  // namespace cuzk
