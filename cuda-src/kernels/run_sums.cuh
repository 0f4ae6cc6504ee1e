// The first stage of filling affine buckets: sums of short runs of sorted entries.
//
// A thread works on many runs in turn, and shares one inversion among them. That saves two fifths
// of accumulate_kernel's products, at the price of keeping the sums in memory.
#pragma once

#include "arith/slopes.cuh"
#include "kernels/gather.cuh"
#include "kernels/interleaved.cuh"
#include "kernels/runs.cuh"

namespace cuzk {

// What a warp needs next, on its way from global memory while the warp computes.
template <class F>
struct Prefetched {
  Affine<F> sums[32];
  F xs[32];
  // These take turns, which lets 99 KiB hold three warps for each scheduler in G1, and 64 KiB two.
  union {
    Numerator<F> numerators[32];
    Affine<F> next_bases[32];
  };
  // The following run's addend, this run's next one, and this addend's key.
  uint32_t following[32], next[32], keys[32];

  static CUZK_INLINE void await() {
    await_copies();
    __syncwarp();
  }
};

template <class F>
struct RunProblem {
  Runs runs;
  const uint32_t *addends, *keys;
  const Affine<F>* bases;
  // What each run ends with; and for each bucket that ends inside a run, its part of that run.
  Affine<F>*sums, *tails;
  Numerator<F>* numerators;
};

// Maths:  sums each run. Pass s adds entry s to each of a thread's runs, and prepares the slopes of
//         pass s + 1, which goes in the other direction.
// Layout: the blocks share the live runs equally. Tails start as zeros. Sums are interleaved until
//         the last pass. Shared memory holds a Prefetched for each warp.
// Bound:  arithmetic, at 5 products and a square an entry; it moves about 5 points' worth of
//         memory.
template <class F>
__global__ void __launch_bounds__(kFullBlock<F>, 1) run_sums_kernel(RunProblem<F> problem) {
  extern __shared__ uint4 all_prefetched[];
  Prefetched<F>& prefetched = reinterpret_cast<Prefetched<F>*>(all_prefetched)[threadIdx.x / 32];
  const uint32_t lane = threadIdx.x % 32;
  const Interleaved sum_in(prefetched.sums, lane);
  const Interleaved numerator_in(prefetched.numerators, lane);

  const Runs runs = problem.runs;
  const uint32_t tiles = (*runs.live + blockDim.x - 1) / blockDim.x;
  const uint32_t first = uint64_t{tiles} * blockIdx.x / gridDim.x;
  const uint32_t rounds = uint64_t{tiles} * (blockIdx.x + 1) / gridDim.x - first;
  if (rounds == 0) return;
  uint32_t r = first * blockDim.x + threadIdx.x;
  Denominator<F> product;
#pragma unroll 1
  for (uint32_t s = 0; s < runs.length; s++) {
    const bool is_last = s + 1 == runs.length;
    const uint32_t stride = s % 2 == 0 ? blockDim.x : 0 - blockDim.x;
    const uint32_t* addends = problem.addends + s * runs.count;
    const auto fetch = [&](uint32_t run, uint32_t addend, bool has_following) {
      copy_async(prefetched.following + lane, addends + (run + stride), has_following);
      copy_async(prefetched.next + lane, addends + runs.count + run, !is_last);
      if (s == 0) return gather_async(prefetched.sums, problem.bases, addend);
      gather_async(prefetched.xs, problem.bases, addend);
      sum_in.set_async({problem.sums, run});
      numerator_in.set_async({problem.numerators, run});
    };
    uint32_t addend = addends[r];
    __syncwarp();
    fetch(r, addend, rounds > 1);
    Denominator<F> inverse = product;
    if (s > 0) inverse.invert();
    product = {};
#pragma unroll 1
    for (uint32_t left = rounds; left-- > 0;) {
      // The scheduler favours some warps, and the rest alone would not keep the multiplier busy.
      if (left % 8 == 0) __syncthreads();
      prefetched.await();
      const bool is_negative = addend & kSignFlag;
      const uint32_t next = prefetched.next[lane];
      addend = prefetched.following[lane];
      copy_async(prefetched.keys + lane, problem.keys + r * runs.length + s, next & kBreakFlag);
      const bool must_add = s > 0 && has_slope(numerator_in.get());
      F slope;
      if (must_add) {
        slope = inverse.peel(numerator_in.get(), slope_divisor(sum_in.get(), prefetched.xs[lane]));
      }
      __syncwarp();
      gather_async(prefetched.next_bases, problem.bases, is_last ? kNoBase : next);

      // The points are read only now, since those products have no registers to spare for them.
      asm volatile("" ::: "memory");
      Affine<F> sum = s > 0 ? sum_in.get() : prefetched.sums[lane].negated(is_negative);
      if (must_add) sum = sum_along(slope, sum, prefetched.xs[lane]);
      prefetched.await();
      const Affine<F> next_base = prefetched.next_bases[lane];
      __syncwarp();
      if (left > 0) fetch(r + stride, addend, left > 1);
      if (is_last) {
        problem.sums[r] = sum;
      } else {
        if (next & kBreakFlag) {
          problem.tails[prefetched.keys[lane]] = sum;
          sum.y = {};
        }
        const Slope<F> next_slope = find_slope(sum, next_base.negated(next & kSignFlag));
        Interleaved(problem.sums, r).set(sum);
        Interleaved(problem.numerators, r).set(numerator_of(next_slope, product));
      }
      if (left > 0) r += stride;
    }
  }
}

}  // namespace cuzk
