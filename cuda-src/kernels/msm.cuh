// Multi-scalar multiplication by Pippenger's buckets, with signed digits.
//
// Each digit of each scalar is an entry (bucket, base). Once the entries are sorted by bucket,
// every thread takes an equal segment of them, so the work is even whatever the scalars are.
#pragma once

#include "arith/curve.cuh"
#include "kernels/common.cuh"
#include "kernels/windows.cuh"

namespace cuzk {

// Maths:  the entries of window `first` + blockIdx.y: a bucket, counted from the batch's first, and
//         a base with its sign. The base of scalar i is i or listed[i]. A zero digit gets the key
//         `skip`, which sorts last.
// Layout: the n scalars lie in planes of `stride` limbs, as recode.cuh writes them.
// Bound:  memory, at 20 bytes per entry.
static __global__ void digits_kernel(uint32_t* keys, uint32_t* values, const uint32_t* planes,
                                     size_t stride, size_t n, const uint32_t* listed,
                                     Windows windows, uint32_t first, uint32_t skip) {
  const size_t i = thread_index();
  if (i >= n) return;
  const uint32_t w = first + blockIdx.y, width = windows.width(w);
  const uint32_t limb = windows.first_bit(w) / 32, shift = windows.first_bit(w) % 32;
  const uint32_t above = shift + width > 32 ? planes[(limb + 1) * stride + i] : 0;
  int32_t digit = __funnelshift_r(planes[limb * stride + i], above, shift) % (1u << width);
  if (w + 1 < windows.count) digit -= 1 << (width - 1);

  const uint32_t base = listed == nullptr ? i : listed[i];
  const uint32_t bucket = windows.first_bucket(w) - windows.first_bucket(first) + abs(digit) - 1;
  keys[blockIdx.y * n + i] = digit == 0 ? skip : min(bucket, skip);
  values[blockIdx.y * n + i] = base | ((planes[7 * stride + i] ^ digit) & kSignFlag);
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
// Layout: a thread per column. A base takes `vectors` times 16 bytes, and `out` has room for
// `count`.
static __global__ void gather_kernel(uint4* out, uint32_t count, const uint4* bases,
                                     uint32_t vectors, RankedSet wide, Columns columns) {
  const size_t column = columns.first + thread_index();
  const size_t rank = column < columns.end ? wide.rank(column) : kNone;
  const size_t base = rank < count ? columns.base(column) : kNone;
  if (base == kNone) return;
  for (uint32_t i = 0; i < vectors; i++) out[rank * vectors + i] = bases[base * vectors + i];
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
    Affine<F> base = bases[value & ~kSignFlag];
    base.y = base.y.negated(value & kSignFlag);
    sum.add(base);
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
__global__ void __launch_bounds__(kPointThreads)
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

// Maths:  a window's sum is Σ weighted[i] + length·Σ i·plain[i]. Sum 0 is the first term; sum k + 1
//         is that of the plain[i] whose i has bit k. The host does the doublings.
// Layout: block (x, w) writes sum `first_sum` + x of window w.
template <class F>
__global__ void __launch_bounds__(kPointThreads)
    window_sums_kernel(Jacobian<F>* out, const Point<F>* plain, const Point<F>* weighted,
                       Windows windows, uint32_t length, uint32_t first_sum) {
  const uint32_t first = windows.first_bucket(blockIdx.y) / length;
  const uint32_t strips = windows.first_bucket(blockIdx.y + 1) / length - first;
  const uint32_t bit = (1u << (first_sum + blockIdx.x)) / 2;
  const uint32_t terms = bit == 0 ? strips : (bit < strips ? strips / 2 : 0);
  Point<F> sum{};
  for (uint32_t j = threadIdx.x; j < terms; j += kPointThreads) {
    sum.add(bit == 0 ? weighted[first + j] : plain[first + (j / bit * 2 + 1) * bit + j % bit]);
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) out[blockIdx.y * gridDim.x + blockIdx.x] = sum.jacobian();
}

}  // namespace cuzk
