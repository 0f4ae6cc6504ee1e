// Sorting of MSM entries. It has a file of its own because CUB is slow to compile.
#pragma once

#include "kernels/windows.cuh"
#include "launch/launch.cuh"

namespace cuzk {

struct Entries {
  uint32_t* keys;
  uint32_t* values;
};

// Sorts by the lowest `key_bits` bits, and returns whichever of the two buffers holds the result.
Entries sort_entries(const Stream& stream, Entries entries, Entries spare, size_t count,
                     uint32_t key_bits, Region scratch);

// Writes the values of a batch's entries in the order of their buckets, and where each bucket ends.
// `spare` has room for a pair of words for each entry. Each thread of a tile has `tile` entries.
void sort_by_counting(const Stream& stream, const BatchDigits& digits, uint32_t* values,
                      uint32_t* bucket_ends, uint2* spare, uint32_t tile, Region scratch);

}  // namespace cuzk
