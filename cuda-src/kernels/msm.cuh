// Multi-scalar multiplication by Pippenger's buckets, with signed digits.
//
// Each digit of each scalar is an entry (bucket, base). Once the entries are sorted by bucket,
// every thread takes an equal segment of them, so the work is even whatever the scalars are.
// weighting.cuh then turns the buckets into the result.
#pragma once

#include "arith/curve.cuh"
#include "kernels/gather.cuh"
#include "kernels/sorted_entries.cuh"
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
template <class Sum>
struct Heads {
  Sum* sums;
  uint32_t* keys;
  size_t count;
};

// What a warp adds next, on its way from global memory while the warp computes.
template <class Base>
struct Staged {
  Base bases[32];
  uint32_t values[kStagedEntries][32];
};

// Maths:  sums the entries of each bucket into it, or into the segment's head.
// Layout: a thread for each segment, and a block on each multiprocessor. Buckets start as zeros,
// and
//         are read only if an earlier step has added to them. Shared memory holds a Staged for each
//         warp.
// Bound:  arithmetic, at one mixed addition per entry; it moves that entry's base.
template <class Sum>
__global__ void __launch_bounds__(kFullBlock<typename Sum::Coordinate>, 1)
    accumulate_kernel(Sum* buckets, Heads<Sum> heads, SortedEntries sorted,
                      const BaseOf<Sum>* __restrict__ bases, bool resume) {
  extern __shared__ uint4 all_staged[];
  auto& staged = reinterpret_cast<Staged<BaseOf<Sum>>*>(all_staged)[threadIdx.x / 32];
  const uint32_t lane = threadIdx.x % 32;
  const size_t t = thread_index();
  const uint32_t length = (sorted.count() + heads.count - 1) / heads.count;
  const uint32_t first = min(t * length, size_t{sorted.count()});
  const uint32_t end = min(first + length, sorted.count());
  uint32_t bucket = sorted.bucket_of(first);
  const bool continues = first < end && first > (bucket > 0 ? sorted.bucket_ends[bucket - 1] : 0);
  if (t < heads.count) heads.keys[t] = continues ? bucket : kNone;
  Sum* target = continues ? heads.sums + t : buckets + bucket;
  uint32_t bucket_end = first < end ? sorted.bucket_ends[bucket] : 0;

  // Starts copying the base of the segment's entry n, and returns that entry.
  const auto fetch = [&](uint32_t n) {
    if (n % kStagedEntries == 0) {
#pragma unroll
      for (uint32_t k = 0; k < kStagedEntries; k++) {
        staged.values[k][lane] = first + n + k < end ? sorted.values[first + n + k] : kNoBase;
      }
    }
    const uint32_t value = staged.values[n % kStagedEntries][lane];
    __syncwarp();
    gather_async(staged.bases, bases, value);
    return value;
  };
  Sum sum{};
  if (resume && !continues && first < end) sum = *target;
  uint32_t value = fetch(0);
#pragma unroll 1
  for (uint32_t n = 0; n < length; n++) {
    // The scheduler favours some warps, and the rest alone would not keep the multiplier busy.
    if (n % 8 == 0 && !__syncthreads_or(first + n < end)) break;
    await_copies();
    __syncwarp();
    const auto base = staged.bases[lane].negated(value & kSignFlag);
    value = fetch(n + 1);
    const uint32_t next = first + n + 1;
    const bool changes_bucket = next == bucket_end && next < end;
    if (changes_bucket) prefetch(sorted.bucket_ends + bucket + 1);
    if (changes_bucket && resume) prefetch(buckets + bucket + 1);
    sum.add(base);
    if (changes_bucket || next == end) *target = sum;
    if (changes_bucket) {
      bucket = sorted.bucket_after(bucket, next);
      bucket_end = sorted.bucket_ends[bucket];
      target = buckets + bucket;
      sum = {};
      if (resume) sum = *target;
    }
  }
  await_copies();
}

constexpr uint32_t kMergeRadix = 16;

// Maths:  one level of a tree over the heads of each bucket. Before it, partial sums sit at a run's
//         first head and at multiples of `stride`; after it, at multiples of stride·kMergeRadix.
//         The last level adds each run's total to its bucket.
template <class Sum>
__global__ void __launch_bounds__(kPointThreads)
    merge_heads_kernel(Sum* buckets, Heads<Sum> heads, size_t stride) {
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

}  // namespace cuzk
