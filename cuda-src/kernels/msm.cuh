// Multi-scalar multiplication by Pippenger's buckets, with signed digits.
//
// Each digit of each scalar is an entry (bucket, base). Once the entries are sorted by bucket,
// every thread takes an equal segment of them, so the work is even whatever the scalars are.
#pragma once

#include "arith/curve.cuh"
#include "kernels/common.cuh"
#include "kernels/windows.cuh"

namespace cuzk {

// Maths:  the entries of window blockIdx.y of a batch: a bucket, and a base with its sign. A zero
//         digit gets the key that follows the last bucket.
// Bound:  memory, at 20 bytes per entry.
static __global__ void digits_kernel(uint32_t* keys, uint32_t* values, BatchDigits digits) {
  const size_t i = thread_index(), place = size_t{blockIdx.y} * digits.terms + i;
  if (i >= digits.terms) return;
  const uint2 entry = WindowDigits(digits, blockIdx.y).entry(i);
  keys[place] = entry.x == kNone ? digits.first_bucket(digits.count)
                                 : digits.first_bucket(blockIdx.y) + entry.x;
  values[place] = entry.y;
}

// Maths:  an entry for each column that has a base. Bit k of its key is the column's bit in witness
//         k, so a base is added once for all witnesses.
// Layout: each witness's bits take `stride` words.
static __global__ void patterns_kernel(uint32_t* keys, uint32_t* values, const uint64_t* ones,
                                       size_t stride, uint32_t witnesses, Columns columns) {
  const size_t column = columns.first + thread_index();
  const uint32_t base = columns.base(column);
  if (base == kNone) return;
  uint32_t pattern = 0;
  for (uint32_t k = 0; k < witnesses; k++) {
    pattern |= (ones[k * stride + column / 64] >> column % 64 & 1) << k;
  }
  keys[base] = pattern == 0 ? 1 << witnesses : pattern;
  values[base] = base;
}

// Maths:  out[j] = the base of the j-th wide value, if it has one among these columns.
// Layout: a base takes `vectors` times 16 bytes, and `out` has room for `count`.
static __global__ void gather_kernel(uint4* out, uint32_t count, const uint4* bases,
                                     uint32_t vectors, RankedSet wide, Columns columns) {
  visit_members(wide, columns, [&](size_t column, size_t rank) {
    const size_t base = rank < count ? columns.base(column) : kNone;
    if (base == kNone) return;
    for (uint32_t i = 0; i < vectors; i++) out[rank * vectors + i] = bases[base * vectors + i];
  });
}

// The sum with which a segment continues its predecessor's last bucket, if it does.
template <class F>
struct Heads {
  Point<F>* sums;
  uint32_t* keys;
  size_t count;
};

// Maths:  sums each run of equal keys into its bucket, or into the segment's head.
// Layout: thread t takes entries [t·length, (t + 1)·length). Buckets start as zeros, and
//         are read only if an earlier step has added to them.
// Bound:  arithmetic, at one mixed addition per entry.
template <class F>
__global__ void __launch_bounds__(kPointThreads, kPointBlocks<F>)
    accumulate_kernel(Point<F>* buckets, Heads<F> heads, const uint32_t* __restrict__ keys,
                      const uint32_t* __restrict__ values, uint32_t entries, uint32_t length,
                      uint32_t skip, const Affine<F>* __restrict__ bases, bool resume) {
  const size_t t = thread_index();
  if (t >= heads.count) return;
  uint32_t i = t * length, key = keys[i];
  const uint32_t end = min(i + length, entries);
  const bool continues = key != skip && i > 0 && keys[i - 1] == key;
  heads.keys[t] = continues ? key : kNone;
  Point<F>* target = continues ? heads.sums + t : buckets + key;

  Point<F> sum{};
  if (resume && !continues && key != skip) sum = *target;
  while (key != skip) {
    const uint32_t value = values[i];
    const uint32_t next = ++i < end ? keys[i] : skip;
    sum.add(bases[value & ~kSignFlag].negated(value & kSignFlag));
    if (next != key) {
      *target = sum;
      sum.zz = F{};
      key = next;
      target = buckets + key;
      if (resume && key != skip) sum = *target;
    }
  }
}

constexpr uint32_t kMergeRadix = 16;

// Maths:  one level of a tree over the heads of each bucket. Before it, partial sums sit at a run's
//         first head and at multiples of `stride`; after it, at multiples of stride·kMergeRadix.
//         The last level adds each run's total to its bucket.
template <class F>
__global__ void __launch_bounds__(kPointThreads)
    merge_heads_kernel(Point<F>* buckets, Heads<F> heads, size_t stride) {
  const size_t t = thread_index(), span = stride * kMergeRadix;
  if (t >= heads.count) return;
  const uint32_t key = heads.keys[t];
  if (key == kNone || (t % span != 0 && heads.keys[t - 1] == key)) return;
  for (size_t other = (t / stride + 1) * stride;
       other % span != 0 && other < heads.count && heads.keys[other] == key; other += stride) {
    heads.sums[t].add(heads.sums[other]);
  }
  if (span >= heads.count) buckets[key].add(heads.sums[t]);
}

// Maths:  for strip i of `length` buckets B_j: plain[i] = Σ B_j, weighted[i] = Σ (j + 1)·B_j.
// Bound:  arithmetic, at two full additions per bucket.
template <class F>
__global__ void __launch_bounds__(kPointThreads, kPointBlocks<F>)
    strip_sums_kernel(Point<F>* plain, Point<F>* weighted, const Point<F>* buckets, size_t strips,
                      uint32_t length) {
  const size_t i = thread_index();
  if (i >= strips) return;
  Point<F> running{}, total{};
  for (uint32_t j = length; j-- > 0;) {
    running.add(buckets[i * length + j]);
    total.add(running);
  }
  plain[i] = running;
  weighted[i] = total;
}

// The sums of the strips of all windows. The buckets of bit patterns have no weighted sums.
template <class F>
struct Strips {
  Point<F>*plain, *weighted;
  Windows windows;
  // The buckets in a strip.
  uint32_t length;

  CUZK_INLINE uint32_t first(uint32_t w) const { return windows.first_bucket(w) / length; }
  CUZK_INLINE uint32_t count(uint32_t w) const { return first(w + 1) - first(w); }
};

// Maths:  one step towards a window's Σ weighted[i], and for each bit the sum of the plain[i] whose
//         i has it. Each sum so far has 2·half terms left, and adds their upper half to the lower.
//         The terms of bit k start at plain[2^k]: they are the upper half that the sum of all
//         plain[i] leaves behind. So all sums together take 3 additions a strip.
// Layout: blockIdx.y is the window. It has `half` threads for weighted[0], for plain[0], and for
//         each plain[2^k] with 2^k > half.
// Bound:  latency, at one addition a step.
template <class F>
__global__ void __launch_bounds__(kPointThreads)
    halve_sums_kernel(Strips<F> strips, uint32_t half) {
  const uint32_t sum = thread_index() / half, i = strips.first(blockIdx.y) + thread_index() % half;
  if (sum >= 32 || (sum == 0 && strips.weighted == nullptr)) return;
  const size_t start = sum < 2 ? 0 : size_t{half} << (sum - 1);
  if (start + half >= strips.count(blockIdx.y)) return;
  Point<F>* terms = (sum == 0 ? strips.weighted : strips.plain) + start;
  Point<F> total = terms[i];
  total.add(terms[i + half]);
  terms[i] = total;
}

// Maths:  a window's sum is Σ weighted[i] + length·Σ i·plain[i]. Once those are halved to the end,
//         this writes the first term, if there is one, and then the sum for each bit of i. The host
//         does the doublings.
// Layout: a block for each window, and a thread for each of its sums.
template <class F>
__global__ void window_sums_kernel(Jacobian<F>* out, Strips<F> strips) {
  const uint32_t first = strips.first(blockIdx.x);
  const uint32_t bit = (1u << (threadIdx.x + (strips.weighted == nullptr))) / 2;
  Point<F> sum{};
  if (bit < strips.count(blockIdx.x)) {
    sum = bit == 0 ? strips.weighted[first] : strips.plain[first + bit];
  }
  out[thread_index()] = sum.jacobian();
}

}  // namespace cuzk
