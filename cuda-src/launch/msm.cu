#include <algorithm>
#include <type_traits>

#include "kernels/bit_sum.cuh"
#include "launch/buckets.cuh"
#include "launch/curves.cuh"
#include "launch/sets.cuh"

namespace cuzk {
namespace {

// The buckets that some entries go to. Their count is also the key of entries to skip.
struct BucketRange {
  uint32_t first, count;
};

// A multiplication of the bases that a Sum adds. It sorts each batch's entries, and hands them to
// the buckets.
template <class Sum>
class Multiplication {
  using F = typename Sum::Coordinate;
  using Base = BaseOf<Sum>;
  static constexpr bool kMayBeAffine = std::is_same_v<Base, Affine<F>>;

 public:
  Multiplication(const Stream& stream, const MsmLayout& layout, Region scratch)
      : stream_(stream),
        layout_(layout),
        scratch_(layout, scratch),
        windows_(scratch_.windows()),
        // The part for entries holds keys and values twice over, since a sort needs two buffers.
        entry_capacity_(layout.entries.bytes / (4 * sizeof(uint4)) * 4) {
    require(kMayBeAffine || !is_affine(), "Hessian bases have no affine buckets");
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
    require(batch.is_listed || windows_.outputs == 1, "several outputs have listed terms");
    as<Base>(bases, batch.is_listed ? 0 : batch.terms);
    if (how.sort_tile == 0 || entries == 0) {
      launch(stream_, {batch.terms, 256, batch.count}, digits_kernel, entries_[0].keys,
             entries_[0].values, digits);
      return sort_and_add(range, entries, bases, how);
    }

    sort_by_counting(stream_, digits, entries_[0].values, bucket_ends(range),
                     reinterpret_cast<uint2*>(entries_[1].keys), how.sort_tile,
                     scratch_.region(layout_.sort));
    add_sorted(range, entries_[0], entries, bases, how);
  }

  void add_patterns(Region bases, const ColumnRange& range, Region ones,
                    const Accumulation& how) const {
    require(layout_.witnesses > 0, "a multiplication of patterns has witnesses");
    const size_t stride = count_of<uint64_t>(ones) / layout_.witnesses;
    require(range.end_word <= stride, "a witness is too short");
    const size_t entries = checked_entries(count_of<Base>(bases));
    const Columns columns = columns_of(range, entries);
    // Should a base belong to no column, its key must still be that of a bucket.
    clear(stream_, entries_[0].keys, entries);
    launch(stream_, {columns.end - columns.first}, patterns_kernel, entries_[0].keys,
           entries_[0].values, as<uint64_t>(ones), stride, layout_.witnesses, columns);
    sort_and_add({0, windows_.first_bucket(1)}, entries, bases, how);
  }

  void reduce(Region out) const { is_affine() ? affine().reduce(out) : projective().reduce(out); }

 private:
  bool is_affine() const { return layout_.run_threads > 0; }
  AffineBuckets<F> affine() const { return {stream_, layout_, scratch_}; }
  ProjectiveBuckets<Sum> projective() const { return {stream_, layout_, scratch_}; }

  uint32_t* bucket_ends(BucketRange range) const {
    return scratch_.array<uint32_t>(layout_.bucket_ends, range.count);
  }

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
    launch(stream_, {range.count}, bucket_ends_kernel, bucket_ends(range), range.count, sorted.keys,
           entries);
    add_sorted(range, sorted, entries, bases, how);
  }

  // The values in `buffer` are in order, and the buckets' ends are known.
  void add_sorted(BucketRange range, Entries buffer, size_t entries, Region bases,
                  const Accumulation& how) const {
    require(count_of<Base>(bases) <= kNoBase, "a step has fewer than 2^30 bases");
    const SortedEntries sorted{buffer.values, bucket_ends(range), range.count};
    if (!is_affine()) return projective().add(range.first, sorted, as<Base>(bases), how);

    require(checked_entries(size_t{how.runs} * how.run_length) >= entries,
            "the runs do not cover their entries");
    const Entries spare = entries_[buffer.keys == entries_[0].keys];
    affine().add(range.first, sorted, {spare.keys, spare.values, buffer.keys}, as<Affine<F>>(bases),
                 how);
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
  with_sum(layout.curve,
           [&](auto sum) { action(Multiplication<decltype(sum)>(stream, layout, scratch)); });
}

// There is a block for each point that `block_sums` holds, unless the columns are too few for that.
template <class Sum>
void sum_bits(const Stream& stream, Region out, Region bases, const ColumnRange& range, Region ones,
              Region block_sums) {
  const Columns columns = columns_of(range, count_of<BaseOf<Sum>>(bases));
  Sum* sums = as<Sum>(block_sums, 1);
  const size_t blocks = std::min(ceil_div(range.end_word - range.first_word, kPointThreads),
                                 count_of<Sum>(block_sums));
  launch(stream, {blocks * kPointThreads, kPointThreads}, bit_sum_kernel<Sum>, sums,
         as<uint64_t>(ones, range.end_word), columns, as<BaseOf<Sum>>(bases));
  launch(stream, {kPointThreads, kPointThreads}, total_kernel<Sum>, as<ResultOf<Sum>>(out, 1), sums,
         blocks);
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

void bit_sum(const Stream& stream, Curve curve, Region out, Region bases, const ColumnRange& range,
             Region ones, Region block_sums) {
  with_key_field(curve, [&](auto coordinate) {
    const auto sum =
        curve == Curve::HessianG1 ? sum_bits<HessianPoint> : sum_bits<Point<decltype(coordinate)>>;
    sum(stream, out, bases, range, ones, block_sums);
  });
}

}  // namespace cuzk
