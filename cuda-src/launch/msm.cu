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
      : stream_(stream),
        witnesses_(size.witnesses),
        shape_(checked(size), sizeof(Point<F>), resident_threads<F>(stream)),
        run_shape_(stream) {
    Arena arena(scratch.address);
    const size_t entries = size.step * shape_.batch, segments = shape_.most_segments(entries);
    planes_ = arena.take<uint32_t>(witnesses_ > 0 ? 0 : 8 * size.step);
    for (Entries& buffer : entries_) {
      const size_t room = entries + RunShape<F>::kPadding;
      buffer = {arena.take<uint32_t>(room), arena.take<uint32_t>(room)};
    }
    sort_bytes_ = sort_scratch_bytes(stream, entries);
    sort_scratch_ = arena.take<uint8_t>(sort_bytes_);
    heads_ = {arena.take<Point<F>>(segments), arena.take<uint32_t>(segments), segments};
    buckets_ = arena.take<Point<F>>(shape_.buckets());
    plain_ = arena.take<Point<F>>(chunks());
    weighted_ = arena.take<Point<F>>(chunks());

    // The first batch has the widest windows. The last term is for the alignment of four parts.
    const size_t tails = shape_.windows.first_bucket(shape_.batch);
    const size_t fixed = tails * sizeof(Affine<F>) + 4 * 256;
    const size_t room = (size.run_bytes - std::min(size.run_bytes, fixed)) / (3 * sizeof(F));
    most_runs_ = run_shape_.choose(entries, tail_cost(tails, size.total > size.step), room).count;
    if (most_runs_ > 0) {
      live_runs_ = arena.take<uint32_t>(1);
      tails_ = arena.take<Affine<F>>(tails);
      run_sums_ = arena.take<Affine<F>>(most_runs_);
      partial_products_ = arena.take<F>(most_runs_);
    }
    scratch_bytes_ = arena.used();
    if (scratch.address != 0) as<uint4>(scratch, scratch_bytes_ / sizeof(uint4));
  }

  static size_t points_in(Bases bases) { return count_of<Affine<F>>(bases.points); }

  MsmPlan plan() const {
    MsmPlan plan{scratch_bytes_, shape_.batches(), {}};
    for (uint32_t w = 0; witnesses_ == 0 && w < shape_.windows.count; w++) {
      for (uint32_t k = 0; k < shape_.sums_per_window; k++) {
        plan.shifts.push_back(shape_.shift(w, k));
      }
    }
    return plan;
  }

  void add(const MsmStep& step) const {
    require(witnesses_ == 0 && step.batch < shape_.batches(), "a step is not one of its plan's");
    const bool listed = step.listed.bytes > 0;
    const size_t end = step.first + step.count;
    const size_t held = step.reversed_bits == 0 ? end : size_t{1} << step.reversed_bits;
    const Scalars<S> scalars{as<S>(step.scalars, held), static_cast<uint32_t>(step.first),
                             step.reversed_bits};
    const uint32_t* list = listed ? as<uint32_t>(step.listed, end) + step.first : nullptr;
    if (step.batch == 0) {
      if (!step.resume) clear(buckets_, shape_.buckets());
      launch(stream_, {step.count}, recode_kernel<S>, planes_, scalars, step.count, shape_.bias());
    }

    const Windows windows = shape_.windows;
    const uint32_t first = step.batch * shape_.batch;
    const uint32_t batch = std::min(shape_.batch, windows.count - first);
    const uint32_t skip = windows.first_bucket(first + batch) - windows.first_bucket(first);
    launch(stream_, {step.count, 256, batch}, digits_kernel, entries_[0].keys, entries_[0].values,
           planes_, step.count, list, windows, first, skip);
    as<Affine<F>>(step.bases.points, listed ? 0 : step.count);
    accumulate({buckets_ + windows.first_bucket(first), skip, step.resume}, step.count * batch,
               {step.bases.points, listed ? step.bases.first : 0});
  }

  void add(const PatternStep& step) const {
    require(witnesses_ > 0, "a step is not one of its plan's");
    const size_t stride = count_of<uint64_t>(step.ones) / witnesses_;
    require(step.first_word <= step.end_word && step.end_word <= stride, "a witness is too short");
    if (!step.resume) clear(buckets_, shape_.buckets());
    launch(stream_, {64 * (step.end_word - step.first_word)}, patterns_kernel, entries_[0].keys,
           entries_[0].values, as<uint64_t>(step.ones), stride, witnesses_,
           ranked_set(step.density, step.end_word), step.first_word, step.end_word,
           step.bases.first);
    accumulate({buckets_, 1u << witnesses_, step.resume}, points_in(step.bases),
               {step.bases.points, 0});
  }

  void finish(Region out) const {
    const Windows windows = shape_.windows;
    if (witnesses_ > 0) {
      launch(stream_, {witnesses_ * kPointThreads, kPointThreads}, window_sums_kernel<F>,
             as<Jacobian<F>>(out, witnesses_), buckets_, nullptr, windows, 1, 1);
      return;
    }
    launch(stream_, {chunks(), kPointThreads}, chunk_sums_kernel<F>, plain_, weighted_, buckets_,
           chunks(), shape_.chunk);
    launch(stream_, {shape_.sums_per_window * kPointThreads, kPointThreads, windows.count},
           window_sums_kernel<F>, as<Jacobian<F>>(out, shape_.sums_per_window * windows.count),
           plain_, weighted_, windows, shape_.chunk, 0);
  }

 private:
  // The buckets that some entries go to. Their count is also the key of entries to skip.
  struct Target {
    Point<F>* buckets;
    uint32_t count;
    bool has_content;
  };

  static const MsmSize& checked(const MsmSize& size) {
    require(size.step > 0 && size.step < kSignFlag, "a step has room for 1 to 2^31 - 1 terms");
    require(size.witnesses <= 16, "a pattern has up to 16 bits");
    return size;
  }

  // A tail is only copied to an empty bucket.
  static size_t tail_cost(size_t tails, bool has_content) {
    return has_content ? tails : tails / 4;
  }

  size_t chunks() const { return shape_.buckets() / shape_.chunk; }

  template <class T>
  void clear(T* values, size_t count) const {
    fill(stream_, {reinterpret_cast<size_t>(values), count * sizeof(T)}, 0);
  }

  // Adds the entries in the first buffer to their buckets.
  void accumulate(Target target, size_t entries, Bases bases) const {
    if (entries == 0) return;
    const Entries sorted = sort_entries(stream_, entries_[0], entries_[1], entries,
                                        bit_length(target.count), sort_scratch_, sort_bytes_);
    Runs runs = run_shape_.choose(entries, tail_cost(target.count, target.has_content), most_runs_);
    if (runs.count == 0 || bases.first + points_in(bases) > kNoBase) {
      return add_sorted(target, sorted, entries, base_zero<F>(bases));
    }

    const Entries spare = entries_[sorted.keys == entries_[0].keys];
    const Entries sums{spare.values, spare.values + runs.count};
    runs.live = live_runs_;
    clear(live_runs_, 1);
    clear(tails_, target.count);
    launch(stream_, {runs.count}, runs_kernel, spare.keys, sums.keys, sums.values, sorted.keys,
           sorted.values, entries, runs, target.count);
    launch(stream_, run_shape_.grid(), run_sums_kernel<F>,
           RunProblem<F>{runs, spare.keys, sorted.keys, base_zero<F>(bases), run_sums_, tails_,
                         partial_products_});
    launch(stream_, {target.count, kPointThreads}, add_tails_kernel<F>, target.buckets, tails_,
           target.count);
    add_sorted({target.buckets, target.count, true}, sums, runs.count, run_sums_);
  }

  void add_sorted(Target target, Entries sorted, size_t entries, const Affine<F>* bases) const {
    const uint32_t segment = shape_.segment(entries);
    const Heads<F> heads{heads_.sums, heads_.keys, ceil_div(entries, segment)};
    const Grid grid{heads.count, kPointThreads};
    launch(stream_, grid, accumulate_kernel<F>, target.buckets, heads, sorted.keys, sorted.values,
           entries, segment, target.count, bases, target.has_content);
    for (size_t stride = 1; stride < heads.count; stride *= kMergeRadix) {
      launch(stream_, grid, merge_heads_kernel<F>, target.buckets, heads, stride);
    }
  }

  const Stream& stream_;
  uint32_t witnesses_;
  MsmShape shape_;
  RunShape<F> run_shape_;
  uint32_t *planes_, *live_runs_ = nullptr;
  Entries entries_[2];
  size_t sort_bytes_, most_runs_, scratch_bytes_;
  uint8_t* sort_scratch_;
  Heads<F> heads_;
  Point<F>*buckets_, *plain_, *weighted_;
  Affine<F>*tails_ = nullptr, *run_sums_ = nullptr;
  F* partial_products_ = nullptr;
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

void pattern_step(const Stream& stream, const MsmSize& size, const PatternStep& step,
                  Region scratch) {
  with_msm(stream, size, scratch, [&](const auto& msm) {
    require(scratch.address != 0 && msm.points_in(step.bases) <= size.step,
            "a step outgrows its scratch memory");
    msm.add(step);
  });
}

void msm_finish(const Stream& stream, const MsmSize& size, Region out, Region scratch) {
  require(scratch.address != 0, "a multiplication needs scratch memory");
  with_msm(stream, size, scratch, [&](const auto& msm) { msm.finish(out); });
}

void gather_bases(const Stream& stream, Curve curve, Region out, Bases bases, Region listed) {
  with_key_field(curve, [&](auto coordinate) {
    using F = decltype(coordinate);
    constexpr size_t kVectors = sizeof(Affine<F>) / sizeof(uint4);
    const size_t count = count_of<uint32_t>(listed);
    launch(stream, {count * kVectors}, gather_kernel, as<uint4>(out, count * kVectors),
           reinterpret_cast<const uint4*>(base_zero<F>(bases)), kVectors, as<uint32_t>(listed),
           count);
  });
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
