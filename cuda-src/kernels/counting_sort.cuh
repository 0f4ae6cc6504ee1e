// Sorts the entries of a batch by bucket, with half of a radix sort's memory traffic.
//
// The order within a bucket does not matter, so two passes of counting and scattering suffice. The
// first reads the digits themselves, and scatters them into groups of neighbouring buckets. The
// second scatters each group into its buckets. It leaves no keys, but the values in order and the
// place where each bucket ends.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/windows.cuh"

namespace cuzk {

// The threads in a block of those kernels that have no tiles.
constexpr uint32_t kSortThreads = 512;

// A tile of the second pass. It lies within one group, and is empty if it is not needed.
struct alignas(16) SortTile {
  uint32_t group, first, end;
};

// A group has 2^low_bits buckets. Counts and tiles start as zeros.
struct CountingSort {
  BatchDigits digits;
  uint32_t low_bits, groups;
  // For each group and each bucket: first its count, then its start, and at last its end.
  uint32_t *group_cursors, *bucket_cursors;
  SortTile* tiles;
  // The entries between the passes. Their buckets count from their window's first.
  uint2* grouped;
  uint32_t* values;

  CUZK_INLINE uint32_t* groups_of(uint32_t window) const {
    return group_cursors + (digits.first_bucket(window) >> low_bits);
  }
  CUZK_INLINE uint32_t* buckets_of(uint32_t group) const {
    return bucket_cursors + (group << low_bits);
  }
};

// A block's count for each bin. All its threads call each method together.
struct BinCounts {
  uint32_t at[kSortBins];

  CUZK_INLINE void clear() {
    for (uint32_t bin = threadIdx.x; bin < kSortBins; bin += blockDim.x) at[bin] = 0;
    __syncthreads();
  }

  template <uint32_t N, class BinOf>
  CUZK_INLINE void count(const uint2 (&entries)[N], BinOf bin_of) {
#pragma unroll
    for (const uint2& entry : entries) {
      if (entry.x != kNone) atomicAdd(at + bin_of(entry.x), 1);
    }
  }

  CUZK_INLINE void add_to(uint32_t* totals) const {
    __syncthreads();
    for (uint32_t bin = threadIdx.x; bin < kSortBins; bin += blockDim.x) {
      if (at[bin] > 0) atomicAdd(totals + bin, at[bin]);
    }
  }
};

// Reserves places behind each bin's cursor, and calls `write` with each entry and its place. The
// entries are first sorted in shared memory, so that neighbouring threads write to neighbouring
// places.
template <uint32_t kEach, class BinOf, class Write>
CUZK_INLINE void scatter(const uint2 (&entries)[kEach], BinOf bin_of, uint32_t* cursors,
                         Write write) {
  using Scan = cub::BlockScan<uint32_t, kSortTileThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  constexpr uint32_t kOwnBins = kSortBins / kSortTileThreads;
  extern __shared__ uint2 sorted_tile[];
  __shared__ BinCounts bins;
  __shared__ uint32_t displacements[kSortBins];
  __shared__ typename Scan::TempStorage scan;
  bins.clear();
  bins.count(entries, bin_of);
  __syncthreads();

  const uint32_t own = threadIdx.x * kOwnBins;
  uint32_t counts[kOwnBins], reserved[kOwnBins], starts[kOwnBins], total;
#pragma unroll
  for (uint32_t k = 0; k < kOwnBins; k++) {
    counts[k] = bins.at[own + k];
    reserved[k] = counts[k] > 0 ? atomicAdd(cursors + own + k, counts[k]) : 0;
  }
  Scan(scan).ExclusiveSum(counts, starts, total);
#pragma unroll
  for (uint32_t k = 0; k < kOwnBins; k++) bins.at[own + k] = starts[k];
  __syncthreads();

#pragma unroll
  for (const uint2& entry : entries) {
    if (entry.x != kNone) sorted_tile[atomicAdd(bins.at + bin_of(entry.x), 1)] = entry;
  }
#pragma unroll
  for (uint32_t k = 0; k < kOwnBins; k++) displacements[own + k] = reserved[k] - starts[k];
  __syncthreads();
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < total; i += kSortTileThreads) {
    const uint2 entry = sorted_tile[i];
    write(entry, displacements[bin_of(entry.x)] + i);
  }
}

// Maths:  counts the entries of each group.
// Layout: a block takes evenly spaced tiles of one window. Blocks that follow each other take the
//         same terms, whose planes they share in the cache.
// Bound:  memory, at about 5 bytes per entry.
static __global__ void __launch_bounds__(kSortThreads) count_groups_kernel(CountingSort sort) {
  constexpr uint32_t kEach = 8, kTile = kEach * kSortThreads;
  __shared__ BinCounts bins;
  bins.clear();
  const uint32_t windows = sort.digits.count, step = gridDim.x / windows * kTile;
  const WindowDigits digits(sort.digits, blockIdx.x % windows);
  for (uint32_t first = blockIdx.x / windows * kTile; first < sort.digits.terms; first += step) {
    uint2 entries[kEach];
#pragma unroll
    for (uint32_t k = 0; k < kEach; k++) {
      entries[k] = digits.entry(first + k * kSortThreads + threadIdx.x);
    }
    bins.count(entries, [&](uint32_t bucket) { return bucket >> sort.low_bits; });
  }
  bins.add_to(sort.groups_of(blockIdx.x % windows));
}

// Maths:  turns the groups' counts into their starts, and cuts each group into tiles. One block.
static __global__ void __launch_bounds__(kSortThreads)
    place_groups_kernel(CountingSort sort, uint32_t tile_entries) {
  using Scan = cub::BlockScan<uint32_t, kSortThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage scan;
  const auto reserve = [&](uint32_t& taken, uint32_t count) {
    uint32_t before, total;
    Scan(scan).ExclusiveSum(count, before, total);
    __syncthreads();
    taken += total;
    return taken - total + before;
  };
  uint32_t entries = 0, tiles = 0;
  for (uint32_t first_group = 0; first_group < sort.groups; first_group += kSortThreads) {
    const uint32_t group = first_group + threadIdx.x;
    const uint32_t count = group < sort.groups ? sort.group_cursors[group] : 0;
    const uint32_t start = reserve(entries, count), end = start + count;
    uint32_t tile = reserve(tiles, (count + tile_entries - 1) / tile_entries);
    if (group < sort.groups) sort.group_cursors[group] = start;
    for (uint32_t first = start; first < end; first += tile_entries) {
      sort.tiles[tile++] = {group, first, min(first + tile_entries, end)};
    }
  }
}

// Maths:  the first pass.
// Layout: a block for each tile of each window, in the order of count_groups_kernel.
// Bound:  scattered writes; it moves about 16 bytes per entry.
template <uint32_t kEach>
__global__ void __launch_bounds__(kSortTileThreads, 1) scatter_groups_kernel(CountingSort sort) {
  const uint32_t window = blockIdx.x % sort.digits.count, tile = blockIdx.x / sort.digits.count;
  const WindowDigits digits(sort.digits, window);
  uint2 entries[kEach];
#pragma unroll
  for (uint32_t k = 0; k < kEach; k++) {
    entries[k] = digits.entry((tile * kEach + k) * kSortTileThreads + threadIdx.x);
  }
  scatter(
      entries, [&](uint32_t bucket) { return bucket >> sort.low_bits; }, sort.groups_of(window),
      [&](uint2 entry, uint32_t place) { sort.grouped[place] = entry; });
}

// Maths:  counts the entries of each bucket or, once those counts are starts, makes the second
//         pass.
// Layout: a block for each tile.
// Bound:  memory, at 8 and 12 bytes per entry.
template <uint32_t kEach, bool kOnlyCounts>
__global__ void __launch_bounds__(kSortTileThreads, 1) buckets_pass_kernel(CountingSort sort) {
  const SortTile tile = sort.tiles[blockIdx.x];
  if (tile.first == tile.end) return;
  uint2 entries[kEach];
#pragma unroll
  for (uint32_t k = 0; k < kEach; k++) {
    const uint32_t i = tile.first + k * kSortTileThreads + threadIdx.x;
    entries[k] = i < tile.end ? sort.grouped[i] : uint2{kNone, 0};
  }
  const auto bin_of = [&](uint32_t bucket) { return bucket % (1 << sort.low_bits); };
  if constexpr (kOnlyCounts) {
    __shared__ BinCounts bins;
    bins.clear();
    bins.count(entries, bin_of);
    bins.add_to(sort.buckets_of(tile.group));
  } else {
    scatter(entries, bin_of, sort.buckets_of(tile.group),
            [&](uint2 entry, uint32_t place) { sort.values[place] = entry.y; });
  }
}

// Maths:  turns the buckets' counts into their starts. By now each group's cursor is its end.
// Layout: a block for each group.
static __global__ void __launch_bounds__(kSortThreads) place_buckets_kernel(CountingSort sort) {
  using Scan = cub::BlockScan<uint32_t, kSortThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  constexpr uint32_t kEach = kSortBins / kSortThreads;
  __shared__ Scan::TempStorage scan;
  uint32_t* cursors = sort.buckets_of(blockIdx.x);
  const uint32_t own = kEach * threadIdx.x, buckets = 1 << sort.low_bits;
  uint32_t counts[kEach], starts[kEach], total;
#pragma unroll
  for (uint32_t k = 0; k < kEach; k++) counts[k] = own + k < buckets ? cursors[own + k] : 0;
  Scan(scan).ExclusiveSum(counts, starts, total);
  const uint32_t group_start = sort.group_cursors[blockIdx.x] - total;
#pragma unroll
  for (uint32_t k = 0; k < kEach; k++) {
    if (own + k < buckets) cursors[own + k] = group_start + starts[k];
  }
}

}  // namespace cuzk
