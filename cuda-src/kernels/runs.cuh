// Cuts sorted entries into the runs that run_sums.cuh sums.
#pragma once

#include "kernels/sorted_entries.cuh"

namespace cuzk {

// Run r is entries [r·length, (r + 1)·length). The count is a multiple of the block size.
struct Runs {
  uint32_t length, count;
  // On the device: how many of them do not consist of skipped entries alone.
  uint32_t* live;
};

// The runs that one block of runs_kernel takes, which is a multiple of their length.
constexpr uint32_t kRunsPerBlock = 128;

// Maths:  writes the addends, the last bucket of each run, and in `keys` the bucket of the entry
//         before each break. *live starts as zero.
// Layout: entry s of run r becomes addends[s·count + r]. A block passes its runs through shared
//         memory, so that warps read and write neighbours.
// Bound:  memory, at 8 bytes per entry.
static __global__ void __launch_bounds__(kRunsPerBlock)
    runs_kernel(uint32_t* addends, uint32_t* run_keys, uint32_t* keys, SortedEntries sorted,
                Runs runs) {
  // A word of padding after each run avoids bank conflicts.
  __shared__ uint32_t staged[kRunsPerBlock][kLongestRun + 1];
  const uint32_t entries = sorted.count();
  const uint32_t place = threadIdx.x % runs.length, runs_at_once = kRunsPerBlock / runs.length;
#pragma unroll 8
  for (uint32_t pass = 0; pass < runs.length; pass++) {
    const uint32_t run = pass * runs_at_once + threadIdx.x / runs.length;
    const uint32_t i = (blockIdx.x * kRunsPerBlock + run) * runs.length + place;
    staged[run][place] = i < entries ? sorted.values[i] : kNoBase;
  }
  __syncthreads();

  const uint32_t r = thread_index();
  if (r >= runs.count) return;
  const uint32_t first = r * runs.length, end = first + runs.length;
  uint32_t bucket = sorted.bucket_of(first);
  while (bucket < sorted.buckets && sorted.bucket_ends[bucket] < end) {
    const uint32_t next = sorted.bucket_ends[bucket];
    staged[threadIdx.x][next - first] |= kBreakFlag;
    keys[next - 1] = bucket;
    bucket = sorted.bucket_after(bucket, next);
  }
  for (uint32_t s = 0; s < runs.length; s++) addends[s * runs.count + r] = staged[threadIdx.x][s];
  if (first < entries && entries <= end) *runs.live = r + 1;
  run_keys[r] = bucket;
}

}  // namespace cuzk
