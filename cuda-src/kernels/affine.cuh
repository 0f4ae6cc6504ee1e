// The first stage of filling buckets: sums of short runs of sorted entries, in affine coordinates.
//
// An affine addition takes 3 products and a division. A thread works on many runs in turn, and
// shares one inversion among them by Montgomery's trick, for 3 more products each. That is 6 where
// accumulate_kernel takes 10, at the price of keeping the sums in memory.
#pragma once

#include <type_traits>

#include "arith/curve.cuh"
#include "arith/shared_factor.cuh"
#include "kernels/runs.cuh"

namespace cuzk {

// The most threads of run_sums_kernel's one block on a multiprocessor.
template <class F>
constexpr uint32_t kRunThreads = kPointBlocks<F> * kPointThreads;

// Layout: element `index` of an array in which each 32 elements are interleaved, 16 bytes at a
//         time, so that a warp's accesses are contiguous.
template <class T>
struct Interleaved {
  static constexpr uint32_t kVectors = sizeof(T) / sizeof(uint4);
  struct Vectors {
    uint4 at[kVectors];
  };
  uint4* first;

  CUZK_INLINE Interleaved(T* array, uint32_t index)
      : first(reinterpret_cast<uint4*>(array + index / 32 * 32) + index % 32) {}

  CUZK_INLINE T get() const {
    Vectors vectors;
#pragma unroll
    for (uint32_t i = 0; i < kVectors; i++) vectors.at[i] = first[32 * i];
    return same_bytes<T>(vectors);
  }

  CUZK_INLINE void set(const T& value) const {
    const auto vectors = same_bytes<Vectors>(value);
#pragma unroll
    for (uint32_t i = 0; i < kVectors; i++) first[32 * i] = vectors.at[i];
  }

  CUZK_INLINE void set_async(Interleaved from) const {
#pragma unroll
    for (uint32_t i = 0; i < kVectors; i++) copy_async(first + 32 * i, from.first + 32 * i);
  }
};

// What a warp needs next, on its way from global memory while the warp computes.
template <class F>
struct Prefetched {
  Affine<F> bases[32], sums[32];
  F next_xs[32], partial_products[32];
  // The following run's addend, this run's next one, and this addend's key.
  uint32_t following[32], next[32], keys[32];

  static CUZK_INLINE void await() {
    await_copies();
    __syncwarp();
  }
};

// Starts copying the front of each lane's base to to[lane], or zeros for kNoBase. Neighbouring
// lanes copy parts of one base, which makes one request of them.
template <class T, class F>
CUZK_INLINE void gather_async(T* to, const Affine<F>* bases, uint32_t addend) {
  constexpr uint32_t kVectors = sizeof(T) / sizeof(uint4);
#pragma unroll
  for (uint32_t i = 0; i < kVectors; i++) {
    const uint32_t vector = 32 * i + threadIdx.x % 32;
    const uint32_t base = __shfl_sync(0xffffffff, addend % kBreakFlag, vector / kVectors);
    copy_async(reinterpret_cast<uint4*>(to) + vector,
               reinterpret_cast<const uint4*>(bases + base) + vector % kVectors, base != kNoBase);
  }
}

// The six products of an affine addition fit the instruction cache in a prime field, where they are
// 5% faster inlined than called.
template <class F>
CUZK_INLINE F loop_product(const F& a, const F& b) {
  if constexpr (F::kDegree == 1) {
    return F::inlined_product(a, b);
  } else {
    return a * b;
  }
}

template <class F>
CUZK_INLINE F loop_square(const F& a) {
  if constexpr (F::kDegree == 1) {
    return F::inlined_square(a);
  } else {
    return a.square();
  }
}

// The products that only other products read need not be reduced. In Fp, the product of the
// divisors then stays below 1.2p, the inverses below 3.4p and a slope below 1.4p.
template <class F>
CUZK_INLINE F unreduced_product(const F& a, const F& b) {
  if constexpr (std::is_same_v<F, Fp>) {
    return SharedFactor<1>(a).times(b);
  } else {
    return loop_product(a, b);
  }
}

// Takes a divisor off the inverse of a product, and returns the inverse of that divisor.
// `others` holds the product of the other divisors.
template <class F>
CUZK_INLINE F peel_inverse(F& inverse, const F& divisor, Interleaved<F> others) {
  if constexpr (std::is_same_v<F, Fp>) {
    const SharedFactor<3> whole(inverse);
    inverse = whole.times(divisor);
    return whole.times(others.get());
  } else {
    const F own = loop_product(inverse, others.get());
    inverse = loop_product(inverse, divisor);
    return own;
  }
}

// What the slope from a to a point at x is divided by. It is never zero, even where no slope
// exists.
template <class F>
CUZK_INLINE F slope_divisor(const Affine<F>& a, const F& x) {
  const F divisor = x - a.x;
  if (__builtin_expect(divisor.is_zero(), 0)) return a.y.is_zero() ? F::one() : a.y + a.y;
  return divisor;
}

template <class F>
__device__ __noinline__ F three_squares(F x) {
  const F square = loop_square(x);
  return square + square + square;
}

// a + b, given the inverse of their slope_divisor.
template <class F>
CUZK_INLINE Affine<F> affine_sum(const Affine<F>& a, const Affine<F>& b, const F& inverse) {
  if (a.y.is_zero()) return b;
  if (b.y.is_zero()) return a;
  F rise = b.y - a.y;
  if (a.x == b.x) {
    if (!rise.is_zero()) return {};
    rise = three_squares(a.x);
  }
  const F slope = unreduced_product(rise, inverse);
  const F x = loop_square(slope) - a.x - b.x;
  return {x, loop_product(slope, a.x - x) - a.y};
}

template <class F>
struct RunProblem {
  Runs runs;
  const uint32_t *addends, *keys;
  const Affine<F>* bases;
  // What each run ends with; and for each bucket that ends inside a run, its part of that run.
  Affine<F>*sums, *tails;
  F* partial_products;
};

// Maths:  sums each run. Pass s adds entry s to each of a thread's runs, peeling their divisors off
//         the inverse of their product, and builds the product for pass s + 1 in the other
//         direction.
// Layout: the blocks share the live runs equally. Tails start as zeros. Sums are interleaved until
//         the last pass. Shared memory holds a Prefetched for each warp.
// Bound:  arithmetic, at 5 products and a square an entry; it moves about 5 points' worth of
//         memory.
template <class F>
__global__ void __launch_bounds__(kRunThreads<F>, 1) run_sums_kernel(RunProblem<F> problem) {
  extern __shared__ uint4 all_prefetched[];
  Prefetched<F>& prefetched = reinterpret_cast<Prefetched<F>*>(all_prefetched)[threadIdx.x / 32];
  const uint32_t lane = threadIdx.x % 32;
  const Interleaved<Affine<F>> sum_in(prefetched.sums, lane);
  const Interleaved<F> product_in(prefetched.partial_products, lane);

  const Runs runs = problem.runs;
  const uint32_t tiles = (*runs.live + blockDim.x - 1) / blockDim.x;
  const uint32_t first = uint64_t{tiles} * blockIdx.x / gridDim.x;
  const uint32_t rounds = uint64_t{tiles} * (blockIdx.x + 1) / gridDim.x - first;
  if (rounds == 0) return;
  uint32_t r = first * blockDim.x + threadIdx.x;
  F product = F::one();
#pragma unroll 1
  for (uint32_t s = 0; s < runs.length; s++) {
    const bool is_last = s + 1 == runs.length;
    const uint32_t stride = s % 2 == 0 ? blockDim.x : 0 - blockDim.x;
    const uint32_t* addends = problem.addends + s * runs.count;
    const auto fetch = [&](uint32_t run, uint32_t addend, bool has_following) {
      gather_async(prefetched.bases, problem.bases, addend);
      copy_async(prefetched.following + lane, addends + (run + stride), has_following);
      copy_async(prefetched.next + lane, addends + runs.count + run, !is_last);
      if (s == 0) return;
      sum_in.set_async({problem.sums, run});
      product_in.set_async({problem.partial_products, run});
    };
    uint32_t addend = addends[r];
    __syncwarp();
    fetch(r, addend, rounds > 1);
    // Adding zero reduces the product.
    F inverse = s > 0 ? (product + F{}).inverse() : product;
    product = F::one();
#pragma unroll 1
    for (uint32_t left = rounds; left-- > 0;) {
      // The scheduler favours some warps, and the rest alone would not keep the multiplier busy.
      if (left % 8 == 0) __syncthreads();
      prefetched.await();
      const bool is_negative = addend & kSignFlag;
      const uint32_t next = prefetched.next[lane];
      addend = prefetched.following[lane];
      __syncwarp();
      gather_async(prefetched.next_xs, problem.bases, is_last ? kNoBase : next);
      copy_async(prefetched.keys + lane, problem.keys + r * runs.length + s, next & kBreakFlag);
      F own_inverse;
      if (s > 0) {
        const F divisor = slope_divisor(sum_in.get(), prefetched.bases[lane].x);
        own_inverse = peel_inverse(inverse, divisor, product_in);
      }

      // The points are read only now, since those products have no registers to spare for them.
      asm volatile("" ::: "memory");
      Affine<F> sum = prefetched.bases[lane];
      sum.y = sum.y.negated(is_negative);
      const Affine<F> before = sum_in.get();
      __syncwarp();
      if (left > 0) fetch(r + stride, addend, left > 1);
      if (s > 0) sum = affine_sum(before, sum, own_inverse);
      prefetched.await();
      if (is_last) {
        problem.sums[r] = sum;
      } else {
        if (next & kBreakFlag) {
          problem.tails[prefetched.keys[lane]] = sum;
          sum = {};
        }
        Interleaved<Affine<F>>(problem.sums, r).set(sum);
        Interleaved<F>(problem.partial_products, r).set(product);
        product = unreduced_product(product, slope_divisor(sum, prefetched.next_xs[lane]));
      }
      if (left > 0) r += stride;
    }
  }
}

// Maths:  buckets[i] += tails[i].
template <class F>
__global__ void __launch_bounds__(kPointThreads, kPointBlocks<F>)
    add_tails_kernel(Point<F>* buckets, const Affine<F>* tails, size_t count) {
  const size_t i = thread_index();
  if (i >= count) return;
  const Affine<F> tail = tails[i];
  if (tail.y.is_zero()) return;
  Point<F> bucket = buckets[i];
  bucket.add(tail);
  buckets[i] = bucket;
}

}  // namespace cuzk
