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
  // The buckets of one thread of chunk_sums_kernel; a power of two.
  uint32_t chunk;
  // The points that window_sums_kernel writes for each window.
  uint32_t sums_per_window;

  // The point-adding threads that the device runs at once.
  size_t resident;

  MsmShape(const MsmSize& size, size_t point_bytes, size_t resident_threads)
      : windows(cheapest_windows(size.total, size.bucket_bytes / point_bytes)),
        resident(resident_threads) {
    // Small steps fill the device only if their windows go together.
    constexpr size_t kBatchEntries = size_t{1} << 26;
    const size_t most = std::clamp<size_t>(kBatchEntries / size.step, 1, windows.count);
    batch = ceil_div(windows.count, ceil_div(windows.count, most));

    const uint32_t log_chunk = std::max(bit_length(buckets() / resident), 3u) - 1;
    chunk = 1 << log_chunk;
    sums_per_window = windows.width(0) - log_chunk;
  }

  // The entries of one thread of accumulate_kernel: whole waves of threads, with segments long
  // enough that few end inside a bucket.
  uint32_t segment(size_t entries) const {
    const size_t waves = std::clamp<size_t>(entries / (resident * 256), 1, kMostWaves);
    return std::max(ceil_div(entries, resident * waves), kShortestSegment);
  }

  // A bound on the segments of any number of entries up to `entries`.
  size_t most_segments(size_t entries) const {
    return std::min(resident * kMostWaves, ceil_div(entries, kShortestSegment));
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
  static constexpr size_t kMostWaves = 8, kShortestSegment = 8;

  // An entry costs one mixed addition; a bucket, two full ones at a lower rate. Fewer than 12
  // windows would save under 2% and triple the buckets' memory.
  static Windows cheapest_windows(size_t count, size_t most_buckets) {
    const auto cut = [](uint32_t n) { return Windows{n, 255 / n, 255 % n}; };
    const auto buckets = [](Windows w) { return size_t{w.first_bucket(w.count)}; };
    const auto cost = [&](Windows w) { return w.count * count + 4 * buckets(w); };
    Windows best = cut(42);
    for (uint32_t n = 41; n >= 12 && buckets(cut(n)) <= most_buckets; n--) {
      if (cost(cut(n)) < cost(best)) best = cut(n);
    }
    return best;
  }
};

}  // namespace cuzk
