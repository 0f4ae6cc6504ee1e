#include "launch/sort.cuh"

#include <algorithm>
#include <cub/device/device_radix_sort.cuh>

#include "kernels/counting_sort.cuh"

namespace cuzk {
namespace {

template <uint32_t kEach>
void run_passes(const Stream& stream, const CountingSort& sort, size_t tiles) {
  constexpr size_t kTileEntries = kSortTileThreads * kEach;
  const size_t windows = sort.digits.count,
               window_tiles = ceil_div(sort.digits.terms, kTileEntries);
  // Each block adds its counts to the totals, so there are only enough to fill a device.
  const size_t counting_blocks = windows * std::min(window_tiles, ceil_div(1024, windows));
  const auto scattering = [](size_t blocks) {
    return Grid{blocks * kSortTileThreads, kSortTileThreads, 1, kTileEntries * sizeof(uint2)};
  };
  launch(stream, {counting_blocks * kSortThreads, kSortThreads}, count_groups_kernel, sort);
  launch(stream, {kSortThreads, kSortThreads}, place_groups_kernel, sort, kTileEntries);
  launch(stream, scattering(windows * window_tiles), scatter_groups_kernel<kEach>, sort);
  launch(stream, {tiles * kSortTileThreads, kSortTileThreads}, buckets_pass_kernel<kEach, true>,
         sort);
  launch(stream, {size_t{sort.groups} * kSortThreads, kSortThreads}, place_buckets_kernel, sort);
  launch(stream, scattering(tiles), buckets_pass_kernel<kEach, false>, sort);
}

}  // namespace

Entries sort_entries(const Stream& stream, Entries entries, Entries spare, size_t count,
                     uint32_t key_bits, Region scratch) {
  stream.select();
  // Given no scratch memory, CUB would sort nothing. Given too little, it fails.
  void* memory = as<uint8_t>(scratch, 1);
  cub::DoubleBuffer<uint32_t> keys(entries.keys, spare.keys), values(entries.values, spare.values);
  check(cub::DeviceRadixSort::SortPairs(memory, scratch.bytes, keys, values,
                                        static_cast<uint32_t>(count), 0, key_bits, stream.handle()),
        "sorting");
  return {keys.Current(), values.Current()};
}

void sort_by_counting(const Stream& stream, const BatchDigits& digits, uint32_t* values,
                      uint32_t* bucket_ends, uint2* spare, uint32_t tile, Region scratch) {
  const auto passes = tile == kSmallSortTile    ? run_passes<kSmallSortTile>
                      : tile == kMediumSortTile ? run_passes<kMediumSortTile>
                      : tile == kLargeSortTile  ? run_passes<kLargeSortTile>
                                                : nullptr;
  require(passes != nullptr, "the sort has no tile of that size");
  const Windows& windows = digits.windows;
  const uint32_t low_bits = std::min(
      (windows.narrow_width + bit_length(windows.outputs - 1) + 1) / 2, windows.narrow_width - 1);
  require(1u << low_bits <= kSortBins && windows.first_bucket(1) >> low_bits <= kSortBins,
          "a window has more buckets than the sort takes");
  const uint32_t buckets = digits.first_bucket(digits.count), groups = buckets >> low_bits;
  // Each group's last tile may be short.
  const size_t tiles = size_t{digits.terms} * digits.count / (kSortTileThreads * tile) + groups;

  const size_t bytes = tiles * sizeof(SortTile) + groups * sizeof(uint32_t);
  as<uint8_t>(scratch, bytes);
  fill(stream, {scratch.address, bytes}, 0);
  clear(stream, bucket_ends, buckets);
  SortTile* tile_list = as<SortTile>(scratch);
  uint32_t* group_cursors = reinterpret_cast<uint32_t*>(tile_list + tiles);
  passes(stream, {digits, low_bits, groups, group_cursors, bucket_ends, tile_list, spare, values},
         tiles);
}

}  // namespace cuzk
