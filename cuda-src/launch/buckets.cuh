// The two forms of a multiplication's buckets. They stay in its scratch memory between calls.
#pragma once

#include <algorithm>

#include "kernels/msm.cuh"
#include "kernels/pairs.cuh"
#include "kernels/run_sums.cuh"
#include "launch/msm_scratch.cuh"
#include "launch/sort.cuh"

namespace cuzk {

// The buckets that some entries go to. Their count is also the key of entries to skip.
struct BucketRange {
  uint32_t first, count;
};

// Buckets in XYZZ coordinates, for multiplications that are too small to share inversions.
template <class F>
class XyzzBuckets {
 public:
  XyzzBuckets(const Stream& stream, const MsmLayout& layout, const MsmScratch& scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(scratch),
        windows_(scratch.windows()),
        count_(windows_.first_bucket(windows_.count)),
        buckets_(scratch.array<Point<F>>(layout.buckets, count_)) {}

  void add(BucketRange range, Entries sorted, size_t entries, const Affine<F>* bases,
           const Accumulation& how) const {
    require(how.segment > 0 && how.segment < kSignFlag, "a segment has 1 to 2^31 - 1 entries");
    const size_t segments = ceil_div(entries, how.segment);
    const Heads<F> heads{scratch_.array<Point<F>>(layout_.head_sums, segments),
                         scratch_.array<uint32_t>(layout_.head_keys, segments), segments};
    const Grid grid{segments, kPointThreads};
    Point<F>* buckets = buckets_ + range.first;
    launch(stream_, grid, accumulate_kernel<F>, buckets, heads, sorted.keys, sorted.values, entries,
           how.segment, range.count, bases, how.has_content);
    for (size_t stride = 1; stride < segments; stride *= kMergeRadix) {
      launch(stream_, grid, merge_heads_kernel<F>, buckets, heads, stride);
    }
  }

  void reduce(Region out) const {
    if (layout_.witnesses > 0)
      return sum_windows(out, {buckets_, nullptr, windows_, 1}, layout_.witnesses);
    const uint32_t log_strip = layout_.log_strip;
    require(log_strip < windows_.narrow_width, "a strip of buckets lies in one window");
    const size_t strips = count_ >> log_strip;
    Point<F>* plain = scratch_.array<Point<F>>(layout_.strip_sums, 2 * strips);
    launch(stream_, {strips, kPointThreads}, strip_sums_kernel<F>, plain, plain + strips, buckets_,
           strips, 1u << log_strip);
    sum_windows(out, {plain, plain + strips, windows_, 1u << log_strip},
                windows_.width(0) - 1 - log_strip);
  }

 private:
  // The widest window has 2^bits strips.
  void sum_windows(Region out, Strips<F> strips, uint32_t bits) const {
    for (uint32_t step = 0; step < bits; step++) {
      const size_t half = size_t{1} << (bits - 1 - step);
      launch(stream_, {(step + 2) * half, kPointThreads, windows_.count}, halve_sums_kernel<F>,
             strips, half);
    }
    const uint32_t sums = bits + (strips.weighted != nullptr);
    launch(stream_, {sums * windows_.count, sums}, window_sums_kernel<F>,
           as<Jacobian<F>>(out, sums * windows_.count), strips);
  }

  const Stream& stream_;
  const MsmLayout& layout_;
  const MsmScratch& scratch_;
  Windows windows_;
  uint32_t count_;
  Point<F>* buckets_;
};

// Sorted entries that a kernel of runs.cuh has cut into runs.
struct CutEntries {
  Runs runs;
  uint32_t *addends, *run_keys;
  const uint32_t* keys;
};

// Buckets in affine coordinates. Every addition to them and among them shares an inversion.
template <class F>
class AffineBuckets {
  // The planner counts on these sizes. In G2, a numerator keeps a norm too.
  static_assert(sizeof(Numerator<F>) == sizeof(F) + (F::kDegree == 2 ? sizeof(F) / 2 : 0));
  static_assert(sizeof(Prefetched<F>) / 32 == sizeof(Numerator<F>) +
                                                  kPrefetchedCoordinates * sizeof(F) +
                                                  kPrefetchedIndices * sizeof(uint32_t));

 public:
  AffineBuckets(const Stream& stream, const MsmLayout& layout, const MsmScratch& scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(scratch),
        windows_(scratch.windows()),
        count_(windows_.first_bucket(windows_.count)),
        buckets_(scratch.array<Affine<F>>(layout.buckets, count_)),
        run_grid_{size_t{layout.affine_blocks} * layout.run_threads, layout.run_threads} {
    require(run_grid_.threads > 0 && run_grid_.block % 32 == 0, "runs take whole warps");
  }

  // Checks that the runs cover the entries, and sets their counters to zero.
  Runs begin_runs(size_t entries, const Accumulation& how) const {
    require(how.runs % run_grid_.block == 0 && size_t{how.runs} * how.run_length >= entries,
            "the runs do not cover their entries");
    require(how.run_length >= kShortestRun && how.run_length <= kLongestRun &&
                kRunsPerBlock % how.run_length == 0,
            "a run has 4, 8, 16 or 32 entries");
    clear(stream_, counters(), kCounters);
    return {how.run_length, how.runs, counters()};
  }

  void add(BucketRange range, CutEntries cut, const Affine<F>* bases, bool has_content) const {
    Affine<F>* buckets = buckets_ + range.first;
    Affine<F>* run_sums = scratch_.array<Affine<F>>(layout_.run_sums, cut.runs.count);
    // Buckets that are still empty need no addition, so the tails are written straight into them.
    Affine<F>* tails = buckets;
    if (has_content) {
      tails = scratch_.array<Affine<F>>(layout_.tails, range.count);
      clear(stream_, tails, range.count);
    }
    launch(stream_,
           {run_grid_.threads, run_grid_.block, 1, run_grid_.block / 32 * sizeof(Prefetched<F>)},
           run_sums_kernel<F>,
           RunProblem<F>{cut.runs, cut.addends, cut.keys, bases, run_sums, tails,
                         scratch_.array<Numerator<F>>(layout_.numerators, cut.runs.count)});
    if (has_content) add_pairs(Pairs<F>::in_order(buckets, tails, range.count));

    // The lists take four words a run, in place of the addends.
    const MergeLists lists{reinterpret_cast<uint2*>(cut.addends), counters() + 1, cut.runs.count};
    launch(stream_, {lists.runs, MergeLists::kThreads}, list_merges_kernel, lists, cut.run_keys,
           range.count);
    for (uint32_t level = 0; level < bit_length(lists.runs); level++) {
      add_pairs(Pairs<F>::of_list(buckets, run_sums, lists.level(level), lists.counts + level));
    }
  }

  void reduce(Region out) const {
    const uint32_t log_block = windows_.narrow_width - 1;
    for (uint32_t log_half = log_block; log_half-- > 0;) {
      add_pairs(Pairs<F>::halving(buckets_, count_ >> log_block, log_block, log_half));
    }
    const bool has_patterns = layout_.witnesses > 0;
    const uint32_t sums = windows_.width(0) - has_patterns;
    launch(stream_, {sums * windows_.count, sums}, halved_window_sums_kernel<F>,
           as<Jacobian<F>>(out, sums * windows_.count), buckets_, windows_, has_patterns);
  }

 private:
  // They count the live runs and each level's merges, and follow the count of listed terms.
  static constexpr size_t kCounters = 1 + kMostMergeLevels;
  uint32_t* counters() const {
    return scratch_.array<uint32_t>(layout_.counters, 1 + kCounters) + 1;
  }

  // Pairs need no shared memory, so every device gives them whole blocks.
  void add_pairs(const Pairs<F>& pairs) const {
    const Grid grid{size_t{layout_.affine_blocks} * kAffineThreads<F>, kAffineThreads<F>};
    const Region numerators = scratch_.region(layout_.numerators);
    launch(stream_, grid, pair_sums_kernel<F>, pairs, as<Numerator<F>>(numerators, grid.threads),
           std::min<size_t>(count_of<Numerator<F>>(numerators), kSourceFlag));
  }

  const Stream& stream_;
  const MsmLayout& layout_;
  const MsmScratch& scratch_;
  Windows windows_;
  uint32_t count_;
  Affine<F>* buckets_;
  Grid run_grid_;
};

}  // namespace cuzk
