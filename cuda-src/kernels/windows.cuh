// The windows of a multi-scalar multiplication. cuzk-gpu's planner chooses their number.
#pragma once

#include <cstdint>

namespace cuzk {

// Cuts the 255 bits of a recoded scalar into windows whose widths differ by at most one.
struct Windows {
  uint32_t count, narrow_width, wide_count;

  __host__ __device__ uint32_t width(uint32_t w) const { return narrow_width + (w < wide_count); }
  __host__ __device__ uint32_t wide_before(uint32_t w) const {
    return w < wide_count ? w : wide_count;
  }
  __host__ __device__ uint32_t first_bit(uint32_t w) const {
    return w * narrow_width + wide_before(w);
  }
  // A window has a bucket for each digit magnitude from 1 to 2^(width − 1).
  __host__ __device__ uint32_t first_bucket(uint32_t w) const {
    return (w + wide_before(w)) << (narrow_width - 1);
  }
};

}  // namespace cuzk
