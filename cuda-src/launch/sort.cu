#include "launch/sort.cuh"

#include <cub/device/device_radix_sort.cuh>

namespace cuzk {
namespace {

// With null scratch memory, CUB only reports how much it needs.
Entries radix_sort(const Stream& stream, Entries entries, Entries spare, size_t count,
                   uint32_t key_bits, void* scratch, size_t& scratch_bytes) {
  stream.select();
  cub::DoubleBuffer<uint32_t> keys(entries.keys, spare.keys), values(entries.values, spare.values);
  check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys, values,
                                        static_cast<uint32_t>(count), 0, key_bits, stream.handle()),
        "sorting");
  return {keys.Current(), values.Current()};
}

}  // namespace

size_t sort_scratch_bytes(const Stream& stream, size_t count) {
  size_t bytes = 0;
  radix_sort(stream, {}, {}, count, 32, nullptr, bytes);
  return bytes;
}

Entries sort_entries(const Stream& stream, Entries entries, Entries spare, size_t count,
                     uint32_t key_bits, void* scratch, size_t scratch_bytes) {
  return radix_sort(stream, entries, spare, count, key_bits, scratch, scratch_bytes);
}

}  // namespace cuzk
