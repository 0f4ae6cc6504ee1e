#include <algorithm>

#include "kernels/bit_sum.cuh"
#include "launch/buckets.cuh"
#include "launch/curves.cuh"
#include "launch/sets.cuh"

namespace cuzk {
namespace {

// A multiplication with points over F. It sorts each batch's entries, and hands them to the
// buckets.
template <class F>
class Multiplication {
 public:
  Multiplication(const Stream& stream, const MsmLayout& layout, Region scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(layout, scratch),
        windows_(scratch_.windows()),
        // The part for entries holds keys and values twice over, since a sort needs two buffers.
        entry_capacity_(layout.entries.bytes / (4 * sizeof(uint4)) * 4) {
    uint32_t* words = scratch_.array<uint32_t>(layout.entries, 4 * entry_capacity_);
    entries_[0] = {words, words + entry_capacity_};
    entries_[1] = {words + 2 * entry_capacity_, words + 3 * entry_capacity_};
  }

  void add_windows(Region bases, const WindowBatch& batch, const Accumulation& how) const {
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
    const BucketRange range{windows_.first_bucket(batch.first), digits.first_bucket(batch.count)};
    as<Affine<F>>(bases, batch.is_listed ? 0 : batch.terms);
    if (how.sort_threads == 0 || entries == 0) {
      launch(stream_, {batch.terms, 256, batch.count}, digits_kernel, entries_[0].keys,
             entries_[0].values, digits);
      return sort_and_add(range, entries, bases, how);
    }

    const Entries sorted = entries_[0], spare = entries_[1];
    const uint32_t* bucket_ends =
        sort_by_counting(stream_, digits, sorted.values, reinterpret_cast<uint2*>(spare.keys),
                         how.sort_threads, scratch_.region(layout_.sort));
    const CutEntries cut = begin_cut(entries, sorted, spare, bases, how);
    launch(stream_, {cut.runs.count, kRunsPerBlock}, counted_runs_kernel, cut.addends, cut.run_keys,
           sorted.keys, CountedEntries{sorted.values, bucket_ends, range.count}, cut.runs);
    affine().add(range, cut, as<Affine<F>>(bases), how.has_content);
  }

  void add_patterns(Region bases, const ColumnRange& range, Region ones,
                    const Accumulation& how) const {
    require(layout_.witnesses > 0, "a multiplication of patterns has witnesses");
    const size_t stride = count_of<uint64_t>(ones) / layout_.witnesses;
    require(range.end_word <= stride, "a witness is too short");
    const size_t entries = checked_entries(count_of<Affine<F>>(bases));
    const Columns columns = columns_of(range, entries);
    // Should a base belong to no column, its key must still be that of a bucket.
    clear(stream_, entries_[0].keys, entries);
    launch(stream_, {columns.end - columns.first}, patterns_kernel, entries_[0].keys,
           entries_[0].values, as<uint64_t>(ones), stride, layout_.witnesses, columns);
    sort_and_add({0, windows_.first_bucket(1)}, entries, bases, how);
  }

  void reduce(Region out) const { is_affine() ? affine().reduce(out) : xyzz().reduce(out); }

 private:
  bool is_affine() const { return layout_.run_threads > 0; }
  AffineBuckets<F> affine() const { return {stream_, layout_, scratch_}; }
  XyzzBuckets<F> xyzz() const { return {stream_, layout_, scratch_}; }

  size_t checked_entries(size_t entries) const {
    require(entries <= entry_capacity_ && entries < kSignFlag,
            "a batch outgrows its scratch memory");
    return entries;
  }

  // The entries are in the first buffer.
  void sort_and_add(BucketRange range, size_t entries, Region bases,
                    const Accumulation& how) const {
    if (entries == 0) return;
    const Entries sorted = sort_entries(stream_, entries_[0], entries_[1], entries,
                                        bit_length(range.count), scratch_.region(layout_.sort));
    if (!is_affine()) return xyzz().add(range, sorted, entries, as<Affine<F>>(bases), how);

    const Entries spare = entries_[sorted.keys == entries_[0].keys];
    const CutEntries cut = begin_cut(entries, sorted, spare, bases, how);
    launch(stream_, {cut.runs.count, kRunsPerBlock}, runs_kernel, cut.addends, cut.run_keys,
           sorted.keys, sorted.values, entries, cut.runs, range.count);
    affine().add(range, cut, as<Affine<F>>(bases), how.has_content);
  }

  // The runs take the buffer that the sort no longer needs.
  CutEntries begin_cut(size_t entries, Entries sorted, Entries spare, Region bases,
                       const Accumulation& how) const {
    checked_entries(size_t{how.runs} * how.run_length);
    require(count_of<Affine<F>>(bases) <= kNoBase, "runs take fewer than 2^30 bases");
    return {affine().begin_runs(entries, how), spare.keys, spare.values, sorted.keys};
  }

  const Stream& stream_;
  const MsmLayout& layout_;
  MsmScratch scratch_;
  Windows windows_;
  size_t entry_capacity_;
  Entries entries_[2];
};

template <class Action>
void with_multiplication(const Stream& stream, const MsmLayout& layout, Region scratch,
                         Action action) {
  with_fields(layout.curve, [&](auto coordinate, auto) {
    action(Multiplication<decltype(coordinate)>(stream, layout, scratch));
  });
}

}  // namespace

void add_windows(const Stream& stream, const MsmLayout& layout, Region scratch, Region bases,
                 const WindowBatch& batch, const Accumulation& accumulation) {
  with_multiplication(stream, layout, scratch,
                      [&](const auto& msm) { msm.add_windows(bases, batch, accumulation); });
}

void add_patterns(const Stream& stream, const MsmLayout& layout, Region scratch, Region bases,
                  const ColumnRange& columns, Region ones, const Accumulation& accumulation) {
  with_multiplication(stream, layout, scratch, [&](const auto& msm) {
    msm.add_patterns(bases, columns, ones, accumulation);
  });
}

void reduce_buckets(const Stream& stream, const MsmLayout& layout, Region scratch, Region out) {
  with_multiplication(stream, layout, scratch, [&](const auto& msm) { msm.reduce(out); });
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
