#include <algorithm>

#include "kernels/affine.cuh"
#include "kernels/bit_sum.cuh"
#include "kernels/msm.cuh"
#include "launch/curves.cuh"
#include "launch/msm_scratch.cuh"
#include "launch/sets.cuh"
#include "launch/sort.cuh"

namespace cuzk {
namespace {

// The buckets of a multiplication with points over F. They stay in its scratch memory between
// calls.
template <class F>
class Buckets {
 public:
  Buckets(const Stream& stream, const MsmLayout& layout, Region scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(layout, scratch),
        windows_(scratch_.windows()),
        count_(windows_.first_bucket(windows_.count)),
        buckets_(scratch_.array<Point<F>>(layout.buckets, count_)),
        // The part for entries holds keys and values twice over, since a sort needs two buffers.
        entry_capacity_(layout.entries.bytes / (4 * sizeof(uint4)) * 4) {
    uint32_t* words = scratch_.array<uint32_t>(layout.entries, 4 * entry_capacity_);
    entries_[0] = {words, words + entry_capacity_};
    entries_[1] = {words + 2 * entry_capacity_, words + 3 * entry_capacity_};
  }

  void add_windows(Region bases, const WindowBatch& batch, const Accumulation& accumulation) const {
    require(layout_.witnesses == 0 && batch.first < windows_.count &&
                batch.count <= windows_.count - batch.first && batch.terms <= layout_.step_terms,
            "a batch is not one of its multiplication's");
    const size_t entries = checked_entries(batch.terms * batch.count);
    const BatchDigits digits{
        scratch_.array<uint32_t>(layout_.planes, 8 * layout_.step_terms),
        batch.is_listed ? scratch_.array<uint32_t>(layout_.listed_bases, batch.terms) : nullptr,
        layout_.step_terms,
        static_cast<uint32_t>(batch.terms),
        windows_,
        batch.first,
        batch.count};
    const Target target{buckets_ + windows_.first_bucket(batch.first),
                        digits.first_bucket(batch.count), accumulation.has_content};
    as<Affine<F>>(bases, batch.is_listed ? 0 : batch.terms);
    if (accumulation.sort_threads == 0 || entries == 0) {
      launch(stream_, {batch.terms, 256, batch.count}, digits_kernel, entries_[0].keys,
             entries_[0].values, digits);
      return accumulate(target, entries, bases, accumulation);
    }

    const Entries sorted = entries_[0], spare = entries_[1];
    const uint32_t* bucket_ends =
        sort_by_counting(stream_, digits, sorted.values, reinterpret_cast<uint2*>(spare.keys),
                         accumulation.sort_threads, scratch_.region(layout_.sort));
    const Runs runs = checked_runs(entries, bases, accumulation);
    launch(stream_, {runs.count, kRunsPerBlock}, counted_runs_kernel, spare.keys, spare.values,
           spare.values + runs.count, sorted.keys,
           CountedEntries{sorted.values, bucket_ends, target.count}, runs);
    add_runs(target, runs, sorted.keys, spare, bases, accumulation.segment);
  }

  void add_patterns(Region bases, const ColumnRange& range, Region ones,
                    const Accumulation& accumulation) const {
    require(layout_.witnesses > 0, "a multiplication of patterns has witnesses");
    const size_t stride = count_of<uint64_t>(ones) / layout_.witnesses;
    require(range.end_word <= stride, "a witness is too short");
    const size_t entries = checked_entries(count_of<Affine<F>>(bases));
    const Columns columns = columns_of(range, entries);
    // Should a base belong to no column, its key must still be that of a bucket.
    clear(entries_[0].keys, entries);
    launch(stream_, {columns.end - columns.first}, patterns_kernel, entries_[0].keys,
           entries_[0].values, as<uint64_t>(ones), stride, layout_.witnesses, columns);
    accumulate({buckets_, count_, accumulation.has_content}, entries, bases, accumulation);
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
  // The buckets that some entries go to. Their count is also the key of entries to skip.
  struct Target {
    Point<F>* buckets;
    uint32_t count;
    bool has_content;
  };

  size_t checked_entries(size_t entries) const {
    require(entries <= entry_capacity_ && entries < kSignFlag,
            "a batch outgrows its scratch memory");
    return entries;
  }

  template <class T>
  void clear(T* values, size_t count) const {
    fill(stream_, {reinterpret_cast<size_t>(values), count * sizeof(T)}, 0);
  }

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

  // Sorts the entries in the first buffer, and adds them to their buckets.
  void accumulate(Target target, size_t entries, Region bases, const Accumulation& how) const {
    if (entries == 0) return;
    const Entries sorted = sort_entries(stream_, entries_[0], entries_[1], entries,
                                        bit_length(target.count), scratch_.region(layout_.sort));
    if (how.runs == 0) {
      return add_sorted(target, sorted, entries, as<Affine<F>>(bases), how.segment);
    }

    const Runs runs = checked_runs(entries, bases, how);
    const Entries spare = entries_[sorted.keys == entries_[0].keys];
    launch(stream_, {runs.count, kRunsPerBlock}, runs_kernel, spare.keys, spare.values,
           spare.values + runs.count, sorted.keys, sorted.values, entries, runs, target.count);
    add_runs(target, runs, sorted.keys, spare, bases, how.segment);
  }

  // Checks that the runs cover the entries, and sets their count of live runs to zero.
  Runs checked_runs(size_t entries, Region bases, const Accumulation& how) const {
    const uint32_t threads = layout_.run_threads;
    const size_t padded = checked_entries(size_t{how.runs} * how.run_length);
    require(threads > 0 && threads % 32 == 0 && how.runs % threads == 0 && how.run_length >= 2 &&
                padded >= entries && count_of<Affine<F>>(bases) <= kNoBase,
            "the runs do not cover their entries");
    require(how.run_length <= kLongestRun && kRunsPerBlock % how.run_length == 0,
            "a run has 2, 4, 8, 16 or 32 entries");
    const Runs runs{how.run_length, how.runs, scratch_.array<uint32_t>(layout_.counters, 2) + 1};
    clear(runs.live, 1);
    return runs;
  }

  // The keys of `prepared` are the runs' addends. Its values are the runs' keys, and then their
  // values.
  void add_runs(Target target, Runs runs, const uint32_t* sorted_keys, Entries prepared,
                Region bases, uint32_t segment) const {
    const uint32_t threads = layout_.run_threads;
    Affine<F>* tails = scratch_.array<Affine<F>>(layout_.tails, target.count);
    Affine<F>* run_sums = scratch_.array<Affine<F>>(layout_.run_sums, runs.count);
    clear(tails, target.count);
    launch(stream_,
           {size_t{layout_.run_blocks} * threads, threads, 1, threads / 32 * sizeof(Prefetched<F>)},
           run_sums_kernel<F>,
           RunProblem<F>{runs, prepared.keys, sorted_keys, as<Affine<F>>(bases), run_sums, tails,
                         scratch_.array<F>(layout_.partial_products, runs.count)});
    launch(stream_, {target.count, kPointThreads}, add_tails_kernel<F>, target.buckets, tails,
           target.count);
    add_sorted({target.buckets, target.count, true},
               {prepared.values, prepared.values + runs.count}, runs.count, run_sums, segment);
  }

  void add_sorted(Target target, Entries sorted, size_t entries, const Affine<F>* bases,
                  uint32_t segment) const {
    require(segment > 0 && segment < kSignFlag, "a segment has 1 to 2^31 - 1 entries");
    const size_t segments = ceil_div(entries, segment);
    const Heads<F> heads{scratch_.array<Point<F>>(layout_.head_sums, segments),
                         scratch_.array<uint32_t>(layout_.head_keys, segments), segments};
    const Grid grid{segments, kPointThreads};
    launch(stream_, grid, accumulate_kernel<F>, target.buckets, heads, sorted.keys, sorted.values,
           entries, segment, target.count, bases, target.has_content);
    for (size_t stride = 1; stride < segments; stride *= kMergeRadix) {
      launch(stream_, grid, merge_heads_kernel<F>, target.buckets, heads, stride);
    }
  }

  const Stream& stream_;
  const MsmLayout& layout_;
  MsmScratch scratch_;
  Windows windows_;
  uint32_t count_;
  Point<F>* buckets_;
  size_t entry_capacity_;
  Entries entries_[2];
};

template <class Action>
void with_buckets(const Stream& stream, const MsmLayout& layout, Region scratch, Action action) {
  with_fields(layout.curve, [&](auto coordinate, auto) {
    action(Buckets<decltype(coordinate)>(stream, layout, scratch));
  });
}

}  // namespace

void add_windows(const Stream& stream, const MsmLayout& layout, Region scratch, Region bases,
                 const WindowBatch& batch, const Accumulation& accumulation) {
  with_buckets(stream, layout, scratch,
               [&](const auto& buckets) { buckets.add_windows(bases, batch, accumulation); });
}

void add_patterns(const Stream& stream, const MsmLayout& layout, Region scratch, Region bases,
                  const ColumnRange& columns, Region ones, const Accumulation& accumulation) {
  with_buckets(stream, layout, scratch, [&](const auto& buckets) {
    buckets.add_patterns(bases, columns, ones, accumulation);
  });
}

void reduce_buckets(const Stream& stream, const MsmLayout& layout, Region scratch, Region out) {
  with_buckets(stream, layout, scratch, [&](const auto& buckets) { buckets.reduce(out); });
}

void gather_bases(const Stream& stream, Curve curve, Region out, Region bases,
                  const ColumnRange& range, SetRegions wide) {
  with_key_field(curve, [&](auto coordinate) {
    using Base = Affine<decltype(coordinate)>;
    const Columns columns = columns_of(range, count_of<Base>(bases));
    launch(stream, visiting(columns), gather_kernel, as<uint4>(out),
           std::min<size_t>(count_of<Base>(out), kNone), as<uint4>(bases),
           sizeof(Base) / sizeof(uint4), ranked_set(wide, range.end_word), columns);
  });
}

// There is a block for each point that `block_sums` holds, unless the columns are too few for that.
void bit_sum(const Stream& stream, Curve curve, Region out, Region bases, const ColumnRange& range,
             Region ones, Region block_sums) {
  with_key_field(curve, [&](auto coordinate) {
    using F = decltype(coordinate);
    const Columns columns = columns_of(range, count_of<Affine<F>>(bases));
    Point<F>* sums = as<Point<F>>(block_sums, 1);
    const size_t blocks = std::min(ceil_div(range.end_word - range.first_word, kPointThreads),
                                   count_of<Point<F>>(block_sums));
    launch(stream, {blocks * kPointThreads, kPointThreads}, bit_sum_kernel<F>, sums,
           as<uint64_t>(ones, range.end_word), columns, as<Affine<F>>(bases));
    launch(stream, {kPointThreads, kPointThreads}, total_kernel<F>, as<Jacobian<F>>(out, 1), sums,
           blocks);
  });
}

}  // namespace cuzk
