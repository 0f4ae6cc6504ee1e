// A block's matrix times a packed witness, for all the block's instances at once.
#pragma once

#include "arith/moduli.cuh"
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
  uint32_t instance_count, stride;
  // The witness. After the first `linked_values` of its wide values, `omitted_values` are left out.
  const uint64_t* ones;
  RankedSet wide;
  const F* values;
  uint32_t linked_values, omitted_values;
  // If there is a reference, each row's is subtracted. It indexes a table of 256 field elements.
  const uint8_t* reference;
  const F* reference_values;
  // The result, of `out_rows` elements. If there is a factor, each row is multiplied by its own,
  // which may be up to 2p.
  F* out;
  const F* factor;
  uint32_t out_rows;
  // Whether that product is added to `out`, and does not replace it.
  bool accumulates;

  // Blocks that follow each other take the same rows of different instances, and so find the matrix
  // in the cache.
  CUZK_INLINE const uint32_t* instance() const {
    return instances + size_t{blockIdx.x % instance_count} * stride;
  }

  CUZK_INLINE size_t thread_in_instance() const {
    return size_t{blockIdx.x / instance_count} * blockDim.x + threadIdx.x;
  }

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
        const F value = values[rank < linked_values ? rank : rank - omitted_values];
        total = total + (term.y > kMinusOne ? value * coefficients[term.y]
                                            : value.negated(term.y != kPlusOne));
      }
    }
    return total;
  }

  CUZK_INLINE void store(uint32_t row, F value) const {
    const uint32_t index = instance()[0] + row;
    if (index >= out_rows) return;
    if (reference != nullptr) value = value - reference_values[reference[row]];
    if (value.is_zero()) {
      if (accumulates) return;
    } else {
      if (factor != nullptr) value = value * reduced(factor[index]);
      if (accumulates) value = value + out[index];
    }
    out[index] = value;
  }
};

// Maths:  stores row i · witness at the instance's first row + i, for the short rows.
// Layout: a thread per row.
// Bound:  memory, at 32 bytes written per row.
template <class F>
__global__ void short_rows_kernel(RowProblem<F> problem) {
  const size_t row = problem.thread_in_instance();
  if (row >= problem.rows) return;
  const uint32_t begin = problem.starts[row], end = problem.starts[row + 1];
  if (end - begin > problem.short_limit) return;
  problem.store(row, problem.sum(begin, end, 1));
}

// Maths:  the same, for the listed rows.
// Layout: a warp per row, so that one long row does not hold up 31 short ones.
template <class F>
__global__ void long_rows_kernel(RowProblem<F> problem, const uint32_t* rows, size_t count) {
  if (problem.thread_in_instance() / 32 >= count) return;
  const uint32_t row = rows[problem.thread_in_instance() / 32], lane = threadIdx.x % 32;
  F total = problem.sum(problem.starts[row] + lane, problem.starts[row + 1], 32);
  for (int distance = 16; distance > 0; distance /= 2) {
    F other;
#pragma unroll
    for (int i = 0; i < F::kLimbs; i++) {
      other.limbs[i] = __shfl_xor_sync(0xffffffff, total.limbs[i], distance);
    }
    total = total + other;
  }
  if (lane == 0) problem.store(row, total);
}

}  // namespace cuzk
