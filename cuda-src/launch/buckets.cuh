// The two forms of a multiplication's buckets. They stay in its scratch memory between calls.
#pragma once

#include <algorithm>

#include "kernels/msm.cuh"
#include "kernels/pairs.cuh"
#include "kernels/run_sums.cuh"
#include "launch/msm_scratch.cuh"
#include "launch/sort.cuh"

namespace cuzk {

template <class Sum, class Term>
void write_window_sums(const Stream& stream, Region out, Term* plain, Term* weighted,
                       Windows windows, uint32_t log_strip) {
  const uint32_t sums = windows.width(0) - log_strip - (weighted == nullptr);
  const uint32_t all_sums = sums * windows.count * windows.outputs;
  launch(stream, {all_sums, sums}, window_sums_kernel<Sum, Term>, as<ResultOf<Sum>>(out, all_sums),
         plain, weighted, windows, log_strip);
}

// Buckets in XYZZ or Hessian coordinates. Their sums stay in registers, which takes the least
// traffic.
template <class Sum>
class ProjectiveBuckets {
  using F = typename Sum::Coordinate;

 public:
  ProjectiveBuckets(const Stream& stream, const MsmLayout& layout, const MsmScratch& scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(scratch),
        windows_(scratch.windows()),
        count_(windows_.first_bucket(windows_.count)),
        buckets_(scratch.array<Sum>(layout.buckets, count_)) {}

  void add(uint32_t first_bucket, SortedEntries sorted, const BaseOf<Sum>* bases,
           const Accumulation& how) const {
    const size_t segments = how.segments;
    require(segments > 0 && layout_.multiprocessors > 0, "entries take a segment");
    const Heads<Sum> heads{scratch_.array<Sum>(layout_.head_sums, segments),
                           scratch_.array<uint32_t>(layout_.head_keys, segments), segments};
    const unsigned warps =
        std::min<size_t>(ceil_div(segments, 32 * layout_.multiprocessors), kFullBlock<F> / 32);
    Sum* buckets = buckets_ + first_bucket;
    launch(stream_, {segments, 32 * warps, 1, warps * sizeof(Staged<BaseOf<Sum>>)},
           accumulate_kernel<Sum>, buckets, heads, sorted, bases, how.has_content);
    for (size_t stride = 1; stride < segments; stride *= kMergeRadix) {
      launch(stream_, {segments, kPointThreads}, merge_heads_kernel<Sum>, buckets, heads, stride);
    }
  }

  void reduce(Region out) const {
    const uint32_t log_strip = layout_.witnesses > 0 ? 0 : layout_.log_strip;
    require(log_strip < windows_.narrow_width, "a strip of buckets lies in one window");
    const uint32_t strips = count_ >> log_strip, log_block = windows_.narrow_width - 1 - log_strip;
    Sum *plain = buckets_, *weighted = nullptr;
    if (layout_.witnesses == 0) {
      plain = scratch_.array<Sum>(layout_.strip_sums, 2 * size_t{strips});
      weighted = plain + strips;
      launch(stream_, {strips, kPointThreads}, strip_sums_kernel<Sum>, plain, weighted, buckets_,
             strips, 1u << log_strip);
    }
    for (uint32_t log_half = log_block; log_half-- > 0;) {
      const Halving halving = Halving::of_all_sums(strips, log_block, log_half);
      launch(stream_, {halving.pairs(), kPointThreads, weighted == nullptr ? 1u : 2u},
             halve_sums_kernel<Sum>, plain, weighted, halving);
    }
    write_window_sums<Sum>(stream_, out, plain, weighted, windows_, log_strip);
  }

 private:
  const Stream& stream_;
  const MsmLayout& layout_;
  const MsmScratch& scratch_;
  Windows windows_;
  uint32_t count_;
  Sum* buckets_;
};

// The memory that runs take, of which the sort has no further need.
struct RunMemory {
  uint32_t *addends, *run_keys, *keys;
};

// Buckets in affine coordinates. Every addition to them and among them shares an inversion.
template <class F>
class AffineBuckets {
  // The planner counts on these sizes. In G2, a numerator keeps a norm too.
  static_assert(sizeof(Numerator<F>) == sizeof(F) + (F::kDegree == 2 ? sizeof(F) / 2 : 0));
  static_assert(sizeof(Prefetched<F>) / 32 ==
                kPrefetchedCoordinates * sizeof(F) + kPrefetchedIndices * sizeof(uint32_t));

 public:
  AffineBuckets(const Stream& stream, const MsmLayout& layout, const MsmScratch& scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(scratch),
        windows_(scratch.windows()),
        count_(windows_.first_bucket(windows_.count)),
        buckets_(scratch.array<Affine<F>>(layout.buckets, count_)),
        run_grid_{size_t{layout.multiprocessors} * layout.run_threads, layout.run_threads} {
    require(run_grid_.threads > 0 && run_grid_.block % 32 == 0, "runs take whole warps");
  }

  // The runs must cover the entries.
  void add(uint32_t first_bucket, SortedEntries sorted, RunMemory cut, const Affine<F>* bases,
           const Accumulation& how) const {
    require(how.runs % run_grid_.block == 0, "runs come in whole blocks");
    require(how.run_length >= kShortestRun && how.run_length <= kLongestRun &&
                kRunsPerBlock % how.run_length == 0,
            "a run has 4, 8, 16 or 32 entries");
    clear(stream_, counters(), kCounters);
    const Runs runs{how.run_length, how.runs, counters()};
    launch(stream_, {runs.count, kRunsPerBlock}, runs_kernel, cut.addends, cut.run_keys, cut.keys,
           sorted, runs);

    Affine<F>* buckets = buckets_ + first_bucket;
    Affine<F>* run_sums = scratch_.array<Affine<F>>(layout_.run_sums, runs.count);
    // Buckets that are still empty need no addition, so the tails are written straight into them.
    Affine<F>* tails = buckets;
    if (how.has_content) {
      tails = scratch_.array<Affine<F>>(layout_.tails, sorted.buckets);
      clear(stream_, tails, sorted.buckets);
    }
    launch(stream_,
           {run_grid_.threads, run_grid_.block, 1, run_grid_.block / 32 * sizeof(Prefetched<F>)},
           run_sums_kernel<F>,
           RunProblem<F>{runs, cut.addends, cut.keys, bases, run_sums, tails,
                         scratch_.array<Numerator<F>>(layout_.numerators, runs.count)});
    if (how.has_content) add_pairs(Pairs<F>::in_order(buckets, tails, sorted.buckets));

    // The lists take four words a run, in place of the addends.
    const MergeLists lists{reinterpret_cast<uint2*>(cut.addends), counters() + 1, runs.count};
    launch(stream_, {lists.runs, MergeLists::kThreads}, list_merges_kernel, lists, cut.run_keys,
           sorted.buckets);
    for (uint32_t level = 0; level < bit_length(lists.runs); level++) {
      add_pairs(Pairs<F>::of_list(buckets, run_sums, lists.level(level), lists.counts + level));
    }
  }

  void reduce(Region out) const {
    const uint32_t log_block = windows_.narrow_width - 1;
    for (uint32_t log_half = log_block; log_half-- > 0;) {
      add_pairs(Pairs<F>::of_halves(buckets_, Halving::of_all_sums(count_, log_block, log_half)));
    }
    write_window_sums<Point<F>>(stream_, out, buckets_, layout_.witnesses > 0 ? nullptr : buckets_,
                                windows_, 0);
  }

 private:
  // They count the live runs and each level's merges, and follow the count of listed terms.
  static constexpr size_t kCounters = 1 + kMostMergeLevels;
  uint32_t* counters() const {
    return scratch_.array<uint32_t>(layout_.counters, 1 + kCounters) + 1;
  }

  // Pairs need no shared memory, so every device gives them whole blocks.
  void add_pairs(const Pairs<F>& pairs) const {
    const Grid grid{size_t{layout_.multiprocessors} * kFullBlock<F>, kFullBlock<F>};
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
