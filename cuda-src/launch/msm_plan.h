// The dimensions of a multi-scalar multiplication, from its size and the device's.
#pragma once

#include <algorithm>

#include "kernels/affine.cuh"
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
      : windows(size.witnesses > 0 ? Windows{1, size.witnesses + 1, 0}
                                   : cheapest_windows(size.total, size.bucket_bytes / point_bytes)),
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

  uint32_t batches() const { return ceil_div(windows.count, batch); }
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

  // An entry costs at most one mixed addition; a bucket, two full ones at a lower rate. Fewer than
  // 12 windows would save nothing and triple the buckets' memory.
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

// How entries are cut into runs for run_sums_kernel.
template <class F>
struct RunShape {
  static constexpr uint32_t kLongest = 32;
  // The entries by which the last runs may reach beyond the real ones.
  static constexpr size_t kPadding = kLongest * kRunThreads<F>;

  uint32_t blocks, threads;

  explicit RunShape(const Stream& stream)
      : blocks(stream.multiprocessors()),
        threads(std::min<size_t>(kRunThreads<F>, stream.shared_bytes() / sizeof(Inbox<F>) * 32)) {}

  Grid grid() const { return {blocks * threads, threads, 1, threads / 32 * sizeof(Inbox<F>)}; }

  // The cheapest runs, no more than `most` of them; none if they would save too little. Costs are
  // in mixed additions: an affine one is two thirds, an inversion three, a tail one.
  Runs choose(size_t entries, size_t tails, size_t most) const {
    Runs best{};
    double lowest = 0.92;
    for (uint32_t length = 4; length <= kLongest; length *= 2) {
      const size_t count = ceil_div(entries, length * threads) * threads;
      const double rounds = ceil_div(count, blocks * threads);
      const double affine = (length - 1) * (rounds * 2 / 3 + 3) * blocks * threads;
      const double cost = (affine + count + tails) / entries;
      if (count > most || cost >= lowest) continue;
      best = {length, static_cast<uint32_t>(count), nullptr};
      lowest = cost;
    }
    return best;
  }
};

}  // namespace cuzk
