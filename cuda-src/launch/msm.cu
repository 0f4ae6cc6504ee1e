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

// The address at which base 0 would lie, so that kernels can use the bases' own indices.
template <class F>
const Affine<F>* base_zero(Bases bases) {
  const auto held = reinterpret_cast<size_t>(as<Affine<F>>(bases.points));
  return reinterpret_cast<const Affine<F>*>(held - bases.first * sizeof(Affine<F>));
}

// A multiplication of scalars S with points over F, laid out in scratch memory. The layout follows
// from the size alone, so the buckets carry over from one step's instance to the next.
template <class F, class S>
class Msm {
 public:
  Msm(const Stream& stream, const MsmSize& size, Region scratch)
      : stream_(stream), shape_(checked(size), sizeof(Point<F>), resident_threads<F>(stream)) {
    Arena arena(scratch.address);
    const size_t entries = size.step * shape_.batch, segments = shape_.most_segments(entries);
    planes_ = arena.take<uint32_t>(8 * size.step);
    for (Entries& buffer : entries_) {
      buffer = {arena.take<uint32_t>(entries), arena.take<uint32_t>(entries)};
    }
    sort_bytes_ = sort_scratch_bytes(stream, entries);
    sort_scratch_ = arena.take<uint8_t>(sort_bytes_);
    heads_ = {arena.take<Point<F>>(segments), arena.take<uint32_t>(segments), segments};
    buckets_ = arena.take<Point<F>>(shape_.buckets());
    plain_ = arena.take<Point<F>>(chunks());
    weighted_ = arena.take<Point<F>>(chunks());
    scratch_bytes_ = arena.used();
    if (scratch.address != 0) as<uint4>(scratch, scratch_bytes_ / sizeof(uint4));
  }

  MsmPlan plan() const {
    MsmPlan plan{scratch_bytes_, {}};
    for (uint32_t w = 0; w < shape_.windows.count; w++) {
      for (uint32_t k = 0; k < shape_.sums_per_window; k++) {
        plan.shifts.push_back(shape_.shift(w, k));
      }
    }
    return plan;
  }

  void add(const MsmStep& step) const {
    const bool listed = step.listed.bytes > 0;
    const size_t end = step.first + step.count;
    const size_t held = step.reversed_bits == 0 ? end : size_t{1} << step.reversed_bits;
    const Scalars<S> scalars{as<S>(step.scalars, held), static_cast<uint32_t>(step.first),
                             step.reversed_bits};
    const uint32_t* list = listed ? as<uint32_t>(step.listed, end) + step.first : nullptr;
    const Affine<F>* bases =
        listed ? base_zero<F>(step.bases) : as<Affine<F>>(step.bases.points, step.count);
    if (!step.resume) {
      fill(stream_, {reinterpret_cast<size_t>(buckets_), shape_.buckets() * sizeof(Point<F>)}, 0);
    }
    if (step.count == 0) return;
    launch(stream_, {step.count}, recode_kernel<S>, planes_, scalars, step.count, shape_.bias());
    for (uint32_t first = 0; first < shape_.windows.count; first += shape_.batch) {
      accumulate(step, first, bases, list);
    }
  }

  void finish(Region out) const {
    const Windows windows = shape_.windows;
    launch(stream_, {chunks(), kPointThreads}, chunk_sums_kernel<F>, plain_, weighted_, buckets_,
           chunks(), shape_.chunk);
    launch(stream_, {shape_.sums_per_window * kPointThreads, kPointThreads, windows.count},
           window_sums_kernel<F>, as<Jacobian<F>>(out, shape_.sums_per_window * windows.count),
           plain_, weighted_, windows, shape_.chunk);
  }

 private:
  static const MsmSize& checked(const MsmSize& size) {
    require(size.step > 0 && size.step < kSignFlag, "a step has room for 1 to 2^31 - 1 terms");
    return size;
  }

  size_t chunks() const { return shape_.buckets() / shape_.chunk; }

  // Adds to the buckets of a batch of windows from `first`.
  void accumulate(const MsmStep& step, uint32_t first, const Affine<F>* bases,
                  const uint32_t* listed) const {
    const Windows windows = shape_.windows;
    const uint32_t batch = std::min(shape_.batch, windows.count - first);
    const uint32_t skip = windows.first_bucket(first + batch) - windows.first_bucket(first);
    const size_t entries = step.count * batch;
    launch(stream_, {step.count, 256, batch}, digits_kernel, entries_[0].keys, entries_[0].values,
           planes_, step.count, listed, windows, first, skip);
    const Entries sorted = sort_entries(stream_, entries_[0], entries_[1], entries,
                                        bit_length(skip), sort_scratch_, sort_bytes_);

    Point<F>* buckets = buckets_ + windows.first_bucket(first);
    const uint32_t segment = shape_.segment(entries);
    const Heads<F> heads{heads_.sums, heads_.keys, ceil_div(entries, segment)};
    const Grid grid{heads.count, kPointThreads};
    launch(stream_, grid, accumulate_kernel<F>, buckets, heads, sorted.keys, sorted.values, entries,
           segment, skip, bases, step.resume);
    for (size_t stride = 1; stride < heads.count; stride *= kMergeRadix) {
      launch(stream_, grid, merge_heads_kernel<F>, buckets, heads, stride);
    }
  }

  const Stream& stream_;
  MsmShape shape_;
  uint32_t* planes_;
  Entries entries_[2];
  size_t sort_bytes_, scratch_bytes_;
  uint8_t* sort_scratch_;
  Heads<F> heads_;
  Point<F>*buckets_, *plain_, *weighted_;
};

template <class Action>
auto with_msm(const Stream& stream, const MsmSize& size, Region scratch, Action action) {
  return with_fields(size.curve, [&](auto coordinate, auto scalar) {
    return action(Msm<decltype(coordinate), decltype(scalar)>(stream, size, scratch));
  });
}

}  // namespace

MsmPlan plan_msm(const Stream& stream, const MsmSize& size) {
  return with_msm(stream, size, {}, [](const auto& msm) { return msm.plan(); });
}

void msm_step(const Stream& stream, const MsmSize& size, const MsmStep& step, Region scratch) {
  require(scratch.address != 0 && step.count <= size.step, "a step outgrows its scratch memory");
  with_msm(stream, size, scratch, [&](const auto& msm) { msm.add(step); });
}

void msm_finish(const Stream& stream, const MsmSize& size, Region out, Region scratch) {
  require(scratch.address != 0, "a multiplication needs scratch memory");
  with_msm(stream, size, scratch, [&](const auto& msm) { msm.finish(out); });
}

void bit_sum(const Stream& stream, Curve curve, Region out, Bases bases, Region ones,
             SetSpans density, Region scratch) {
  with_key_field(curve, [&](auto coordinate) {
    using F = decltype(coordinate);
    const size_t words = count_of<uint64_t>(ones);
    const size_t blocks = ceil_div(std::min(words, resident_threads<F>(stream)), kPointThreads);
    Point<F>* shares = as<Point<F>>(scratch, blocks);
    launch(stream, {blocks * kPointThreads, kPointThreads}, bit_sum_kernel<F>, shares,
           as<uint64_t>(ones), ranked_set(density, words), words, base_zero<F>(bases));
    launch(stream, {kPointThreads, kPointThreads}, total_kernel<F>, as<Jacobian<F>>(out, 1), shares,
           blocks);
  });
}

}  // namespace cuzk
