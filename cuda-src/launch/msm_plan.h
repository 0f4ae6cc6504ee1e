// The dimensions of a multi-scalar multiplication, from its size and the device's.
#pragma once

#include <algorithm>

#include "kernels/msm.cuh"
#include "launch/launch.cuh"

namespace cuzk {

struct MsmShape {
  Windows windows;
  // The windows that are sorted and accumulated together.
  uint32_t batch;
  // The entries of one thread of accumulate_kernel.
  uint32_t segment;
  // The buckets of one thread of chunk_sums_kernel; a power of two.
  uint32_t chunk;
  // The points that window_sums_kernel writes for each window.
  uint32_t sums_per_window;

  // `resident` is the number of point-adding threads that the device runs at once.
  MsmShape(size_t count, size_t resident) : windows(cheapest_windows(count)) {
    // Small problems fill the device only if their windows go together.
    constexpr size_t kBatchEntries = size_t{1} << 26;
    const size_t most = std::clamp<size_t>(kBatchEntries / count, 1, windows.count);
    batch = ceil_div(windows.count, ceil_div(windows.count, most));

    // Whole waves of threads, with segments long enough that few end inside a bucket.
    const size_t entries = count * batch;
    const size_t waves = std::clamp<size_t>(entries / (resident * 256), 1, 8);
    segment = std::max<size_t>(ceil_div(entries, resident * waves), 8);

    const uint32_t log_chunk = std::max(bit_length(buckets() / resident), 3u) - 1;
    chunk = 1 << log_chunk;
    sums_per_window = windows.width(0) - log_chunk;
  }

  size_t buckets() const { return windows.first_bucket(windows.count); }

  // The power of two by which the host multiplies a window's k-th sum.
  uint32_t shift(uint32_t window, uint32_t k) const {
    return windows.first_bit(window) + (k == 0 ? 0 : bit_length(chunk) - 1 + k - 1);
  }

  Bias bias() const {
    Bias bias{};
    for (uint32_t w = 1; w < windows.count; w++) {
      const uint32_t bit = windows.first_bit(w) - 1;
      bias.limbs[bit / 32] |= 1u << bit % 32;
    }
    return bias;
  }

 private:
  // An entry costs one mixed addition; a bucket, two full ones at a lower rate. Fewer than 12
  // windows would save under 2% and triple the buckets' memory.
  static Windows cheapest_windows(size_t count) {
    const auto cut = [](uint32_t n) { return Windows{n, 255 / n, 255 % n}; };
    const auto cost = [&](Windows w) {
      return w.count * count + 4 * size_t{w.first_bucket(w.count)};
    };
    Windows best = cut(12);
    for (uint32_t n = 13; n <= 42; n++) {
      if (cost(cut(n)) < cost(best)) best = cut(n);
    }
    return best;
  }
};

}  // namespace cuzk
