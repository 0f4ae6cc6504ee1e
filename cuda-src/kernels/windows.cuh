// The windows of a multi-scalar multiplication, and their digits. cuzk-gpu's planner chooses their
// number.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

// Cuts the bits of a recoded scalar into windows whose widths differ by at most one.
struct Windows {
  uint32_t count, narrow_width, wide_count;
  // Small multiplications share their launches and inversions by making one that has several
  // outputs. Each output has `output_bases` consecutive bases, and its own buckets in every window.
  uint32_t outputs = 1, output_bases = 0;

  __host__ __device__ uint32_t width(uint32_t w) const { return narrow_width + (w < wide_count); }
  __host__ __device__ uint32_t wide_before(uint32_t w) const {
    return w < wide_count ? w : wide_count;
  }
  __host__ __device__ uint32_t first_bit(uint32_t w) const {
    return w * narrow_width + wide_before(w);
  }
  // An output has a bucket for each digit magnitude from 1 to 2^(width − 1).
  __host__ __device__ uint32_t output_buckets(uint32_t w) const { return 1 << (width(w) - 1); }
  __host__ __device__ uint32_t first_bucket(uint32_t w) const {
    return outputs * (w + wide_before(w)) << (narrow_width - 1);
  }
};

// The digits of `count` windows from `first` on.
// Layout: the terms' scalars lie in planes of `stride` limbs, as recode.cuh writes them. The base
//         of term i is i or listed[i].
struct BatchDigits {
  const uint32_t *planes, *listed;
  size_t stride;
  uint32_t terms;
  Windows windows;
  uint32_t first, count;

  // Windows and buckets count from the batch's first.
  __host__ __device__ uint32_t first_bucket(uint32_t window) const {
    return windows.first_bucket(first + window) - windows.first_bucket(first);
  }
};

// The digits of one window of a batch.
class WindowDigits {
 public:
  CUZK_INLINE WindowDigits(const BatchDigits& batch, uint32_t window)
      : listed_(batch.listed),
        signs_(batch.planes + 7 * batch.stride),
        terms_(batch.terms),
        output_bases_(batch.windows.outputs > 1 ? batch.windows.output_bases : 0) {
    const uint32_t w = batch.first + window, first_bit = batch.windows.first_bit(w);
    const uint32_t width = batch.windows.width(w);
    shift_ = first_bit % 32;
    low_ = batch.planes + first_bit / 32 * batch.stride;
    high_ = shift_ + width > 32 ? low_ + batch.stride : low_;
    buckets_ = batch.windows.output_buckets(w);
    bias_ = w + 1 < batch.windows.count ? buckets_ : 0;
  }

  // Term i's bucket in this window, and its base with its sign. The bucket is kNone for a zero
  // digit and beyond the last term.
  CUZK_INLINE uint2 entry(uint32_t i) const {
    const uint32_t term = min(i, terms_ - 1);
    const int32_t digit =
        (__funnelshift_r(low_[term], high_[term], shift_) & (2 * buckets_ - 1)) - bias_;
    const uint32_t bucket = abs(digit) - 1, base = listed_ == nullptr ? term : listed_[term];
    const uint32_t output = output_bases_ == 0 ? 0 : base / output_bases_;
    return {i < terms_ && bucket < buckets_ ? output * buckets_ + bucket : kNone,
            base | ((signs_[term] ^ digit) & kSignFlag)};
  }

 private:
  const uint32_t *listed_, *signs_, *low_, *high_;
  uint32_t terms_, output_bases_, shift_, buckets_, bias_;
};

}  // namespace cuzk
