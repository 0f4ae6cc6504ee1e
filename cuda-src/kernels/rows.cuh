// A block's matrix times a packed witness, for all the block's instances at once.
#pragma once

#include "kernels/common.cuh"

namespace cuzk {

constexpr uint32_t kLinkFlag = 1u << 31;
constexpr uint32_t kPlusOne = 0, kMinusOne = 1;

template <class F>
struct RowProblem {
  // The matrix. A term is (column or flagged link, index of its coefficient).
  const uint32_t* starts;
  const uint2* terms;
  const F* coefficients;
  uint32_t rows;
  // Rows with more terms than this are left to long_rows_kernel.
  uint32_t short_limit;
  // Each instance takes `stride` words: its first row, its first column, then its links.
  const uint32_t* instances;
  uint32_t stride;
  // The witness.
  const uint64_t* ones;
  RankedSet wide;
  const F* values;

  CUZK_INLINE const uint32_t* instance() const { return instances + size_t{blockIdx.y} * stride; }

  // Sums every `step`-th term from `begin`.
  CUZK_INLINE F sum(uint32_t begin, uint32_t end, uint32_t step) const {
    F total{};
    for (uint32_t i = begin; i < end; i += step) {
      const uint2 term = terms[i];
      const uint32_t column =
          term.x & kLinkFlag ? instance()[2 + (term.x & ~kLinkFlag)] : instance()[1] + term.x;
      if (ones[column / 64] >> (column % 64) & 1) {
        total = total + coefficients[term.y];
      } else if (const uint32_t rank = wide.rank(column); rank != kNone) {
        const F value = values[rank];
        total = total + (term.y > kMinusOne ? value * coefficients[term.y]
                                            : value.negated(term.y != kPlusOne));
      }
    }
    return total;
  }
};

// Maths:  out[first row + i] = row i · witness, for the short rows.
// Layout: a thread per row; blockIdx.y is the instance.
// Bound:  memory, at 32 bytes written per row.
template <class F>
__global__ void short_rows_kernel(F* out, RowProblem<F> problem) {
  const size_t row = thread_index();
  if (row >= problem.rows) return;
  const uint32_t begin = problem.starts[row], end = problem.starts[row + 1];
  if (end - begin > problem.short_limit) return;
  out[problem.instance()[0] + row] = problem.sum(begin, end, 1);
}

// Maths:  the same, for the listed rows.
// Layout: a warp per row, so that one long row does not hold up 31 short ones.
template <class F>
__global__ void long_rows_kernel(F* out, RowProblem<F> problem, const uint32_t* rows,
                                 size_t count) {
  if (thread_index() / 32 >= count) return;
  const uint32_t row = rows[thread_index() / 32], lane = threadIdx.x % 32;
  F total = problem.sum(problem.starts[row] + lane, problem.starts[row + 1], 32);
  for (int distance = 16; distance > 0; distance /= 2) {
    F other;
#pragma unroll
    for (int i = 0; i < F::kLimbs; i++) {
      other.limbs[i] = __shfl_xor_sync(0xffffffff, total.limbs[i], distance);
    }
    total = total + other;
  }
  if (lane == 0) out[problem.instance()[0] + row] = total;
}

// Maths:  for the j-th wide variable, out[j] = its position among a query's bases, or kNone.
// Layout: a thread per column.
static __global__ void wide_bases_kernel(uint32_t* out, RankedSet wide, RankedSet density,
                                         size_t columns) {
  const size_t column = thread_index();
  if (column >= columns) return;
  if (const uint32_t rank = wide.rank(column); rank != kNone) out[rank] = density.rank(column);
}

}  // namespace cuzk
