#include "kernels/bit_sum.cuh"
#include "launch/curves.cuh"
#include "launch/msm_plan.h"
#include "launch/sets.cuh"
#include "launch/sort.cuh"

namespace cuzk {
namespace {

template <class F>
size_t resident_threads(const Stream& stream) {
  return size_t{stream.multiprocessors()} * kPointBlocks<F> * kPointThreads;
}

// One multiplication of `count` scalars S with points over F, laid out in scratch memory.
template <class F, class S>
class Msm {
 public:
  Msm(const Stream& stream, size_t count, Arena& arena)
      : stream_(stream), count_(checked(count)), shape_(count, resident_threads<F>(stream)) {
    const size_t entries = count * shape_.batch, segments = ceil_div(entries, shape_.segment);
    planes_ = arena.take<uint32_t>(8 * count);
    for (Entries& buffer : entries_) {
      buffer = {arena.take<uint32_t>(entries), arena.take<uint32_t>(entries)};
    }
    sort_bytes_ = sort_scratch_bytes(stream, entries);
    sort_scratch_ = arena.take<uint8_t>(sort_bytes_);
    heads_ = {arena.take<Point<F>>(segments), arena.take<uint32_t>(segments), segments};
    buckets_ = arena.take<Point<F>>(shape_.buckets());
    plain_ = arena.take<Point<F>>(chunks());
    weighted_ = arena.take<Point<F>>(chunks());
  }

  const MsmShape& shape() const { return shape_; }

  void run(Region out, const S* scalars, const Affine<F>* bases, BaseOrder order) const {
    const Windows windows = shape_.windows;
    launch(stream_, {count_}, recode_kernel<S>, planes_, scalars, count_, shape_.bias());
    fill(stream_, {reinterpret_cast<size_t>(buckets_), shape_.buckets() * sizeof(Point<F>)}, 0);
    for (uint32_t first = 0; first < windows.count; first += shape_.batch) {
      accumulate(first, std::min(shape_.batch, windows.count - first), bases, order);
    }
    launch(stream_, {chunks(), kPointThreads}, chunk_sums_kernel<F>, plain_, weighted_, buckets_,
           chunks(), shape_.chunk);
    launch(stream_, {shape_.sums_per_window * kPointThreads, kPointThreads, windows.count},
           window_sums_kernel<F>, as<Jacobian<F>>(out, shape_.sums_per_window * windows.count),
           plain_, weighted_, windows, shape_.chunk);
  }

 private:
  static size_t checked(size_t count) {
    require(count > 0 && count < kSignFlag, "a multiplication has 1 to 2^31 - 1 terms");
    return count;
  }

  size_t chunks() const { return shape_.buckets() / shape_.chunk; }

  // Fills the buckets of `batch` windows from `first`.
  void accumulate(uint32_t first, uint32_t batch, const Affine<F>* bases, BaseOrder order) const {
    const Windows windows = shape_.windows;
    const uint32_t skip = windows.first_bucket(first + batch) - windows.first_bucket(first);
    const size_t entries = count_ * batch;
    launch(stream_, {count_, 256, batch}, digits_kernel, entries_[0].keys, entries_[0].values,
           planes_, count_, order, windows, first, skip);
    const Entries sorted = sort_entries(stream_, entries_[0], entries_[1], entries,
                                        bit_length(skip), sort_scratch_, sort_bytes_);

    Point<F>* buckets = buckets_ + windows.first_bucket(first);
    const Heads<F> heads{heads_.sums, heads_.keys, ceil_div(entries, shape_.segment)};
    const Grid grid{heads.count, kPointThreads};
    launch(stream_, grid, accumulate_kernel<F>, buckets, heads, sorted.keys, sorted.values, entries,
           shape_.segment, skip, bases);
    for (size_t stride = 1; stride < heads.count; stride *= kMergeRadix) {
      launch(stream_, grid, merge_heads_kernel<F>, buckets, heads, stride);
    }
  }

  const Stream& stream_;
  size_t count_;
  MsmShape shape_;
  uint32_t* planes_;
  Entries entries_[2];
  size_t sort_bytes_;
  uint8_t* sort_scratch_;
  Heads<F> heads_;
  Point<F>*buckets_, *plain_, *weighted_;
};

}  // namespace

MsmPlan plan_msm(const Stream& stream, Curve curve, size_t count) {
  return with_fields(curve, [&](auto coordinate, auto scalar) {
    Arena arena;
    const auto shape = Msm<decltype(coordinate), decltype(scalar)>(stream, count, arena).shape();
    MsmPlan plan{arena.used(), {}};
    for (uint32_t w = 0; w < shape.windows.count; w++) {
      for (uint32_t k = 0; k < shape.sums_per_window; k++) plan.shifts.push_back(shape.shift(w, k));
    }
    return plan;
  });
}

void msm(const Stream& stream, Curve curve, Region out, const MsmInput& input, Region scratch) {
  with_fields(curve, [&](auto coordinate, auto scalar) {
    using F = decltype(coordinate);
    using S = decltype(scalar);
    const size_t count = count_of<S>(input.scalars);
    const bool listed = input.listed.bytes > 0;
    Arena arena(scratch.address);
    const Msm<F, S> problem(stream, count, arena);
    as<uint4>(scratch, arena.used() / sizeof(uint4));
    problem.run(out, as<S>(input.scalars), as<Affine<F>>(input.bases, listed ? 0 : count),
                {listed ? as<uint32_t>(input.listed, count) : nullptr, input.reversed_bits});
  });
}

void bit_sum(const Stream& stream, Curve curve, Region out, Region bases, Region ones,
             SetSpans density, Region scratch) {
  with_key_field(curve, [&](auto coordinate) {
    using F = decltype(coordinate);
    const size_t words = count_of<uint64_t>(ones);
    const size_t blocks = ceil_div(std::min(words, resident_threads<F>(stream)), kPointThreads);
    Point<F>* shares = as<Point<F>>(scratch, blocks);
    launch(stream, {blocks * kPointThreads, kPointThreads}, bit_sum_kernel<F>, shares,
           as<uint64_t>(ones), ranked_set(density, words), words, as<Affine<F>>(bases));
    launch(stream, {kPointThreads, kPointThreads}, total_kernel<F>, as<Jacobian<F>>(out, 1), shares,
           blocks);
  });
}

}  // namespace cuzk
