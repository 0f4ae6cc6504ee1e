// Sorting of MSM entries. It has a file of its own because CUB is slow to compile.
#pragma once

#include "launch/launch.cuh"

namespace cuzk {

struct Entries {
  uint32_t* keys;
  uint32_t* values;
};

// Sorts by the lowest `key_bits` bits, and returns whichever of the two buffers holds the result.
Entries sort_entries(const Stream& stream, Entries entries, Entries spare, size_t count,
                     uint32_t key_bits, Region scratch);

}  // namespace cuzk
