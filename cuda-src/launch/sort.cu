#include "launch/sort.cuh"

#include <cub/device/device_radix_sort.cuh>

namespace cuzk {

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

}  // namespace cuzk
