// Indexing shared by the kernels.
#pragma once

#include "arith/field.cuh"
#include "geometry.h"

namespace cuzk {

// Stands for "no such entry" in any list of indices.
constexpr uint32_t kNone = 0xffffffff;
// On a base's index: the base is subtracted.
constexpr uint32_t kSignFlag = 1u << 31;

CUZK_INLINE size_t thread_index() { return size_t{blockIdx.x} * blockDim.x + threadIdx.x; }

CUZK_INLINE uint32_t reverse_bits(uint32_t value, uint32_t bits) {
  return bits == 0 ? 0 : __brev(value) >> (32 - bits);
}

// Starts copying 4 or 16 bytes from global to shared memory, or zeros unless `exists`. Turing has
// no asynchronous copies, so there the copy is done when this returns.
template <class T>
CUZK_INLINE void copy_async(T* to, const T* from, bool exists = true) {
#if __CUDA_ARCH__ >= 800
  const uint32_t address = __cvta_generic_to_shared(to), bytes = exists ? sizeof(T) : 0;
  if constexpr (sizeof(T) == 16) {
    // These bypass the L1 cache, of which consumer cards have too little left to hold them all.
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(sizeof(T)), "r"(bytes)
                 : "memory");
  }
#else
  T value{};
  if (exists) value = *from;
  *to = value;
#endif
}

// Starts bringing a value into the L2 cache.
template <class T>
CUZK_INLINE void prefetch(const T* value) {
#pragma unroll
  for (size_t offset = 0; offset < sizeof(T); offset += 64) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(reinterpret_cast<const char*>(value) + offset));
  }
}

// Waits for this thread's copies.
CUZK_INLINE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Layout: one bit per column, 64 to a word; for each word, the members before it.
struct RankedSet {
  const uint64_t* words;
  const uint32_t* ranks;

  // The position of a column among the members, or kNone.
  CUZK_INLINE uint32_t rank(size_t column) const {
    const uint64_t word = words[column / 64], bit = uint64_t{1} << (column % 64);
    return word & bit ? ranks[column / 64] + __popcll(word & (bit - 1)) : kNone;
  }
};

// A range of columns, and the `bases` consecutive bases of a query that belong to it.
struct Columns {
  // The columns that the whole query has bases for.
  RankedSet density;
  // Multiples of 64.
  size_t first, end;
  uint32_t first_base, bases;

  // The position of a column's base among those bases, or kNone.
  CUZK_INLINE uint32_t base(size_t column) const {
    const uint32_t rank = column < end ? density.rank(column) : kNone;
    return rank != kNone && rank - first_base < bases ? rank - first_base : kNone;
  }
};

// Kernels that visit the members of a set have blocks of this size, each for kColumnsPerBlock
// columns.
constexpr uint32_t kVisitThreads = 256, kColumnsPerBlock = 32 * kVisitThreads;

// Calls `action` with a column for each thread and its rank in the set, or kNone, until all members
// among the block's columns have had their turn. All threads make the same calls. A sparse
// witness's wide values lie in clusters, so most blocks make none.
template <class Action>
CUZK_INLINE void visit_members(RankedSet set, Columns columns, Action action) {
  const size_t first = columns.first + size_t{blockIdx.x} * kColumnsPerBlock;
  uint64_t members = 0;
#pragma unroll
  for (uint32_t offset = 0; offset < kVisitThreads; offset += 64) {
    const size_t column = first + threadIdx.x % 32 * kVisitThreads + offset;
    if (column < columns.end) members |= set.words[column / 64];
  }
  for (uint32_t turns = __ballot_sync(0xffffffff, members != 0); turns != 0; turns &= turns - 1) {
    const size_t column = first + (__ffs(turns) - 1) * kVisitThreads + threadIdx.x;
    action(column, column < columns.end ? set.rank(column) : kNone);
  }
}

}  // namespace cuzk
