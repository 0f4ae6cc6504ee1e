// A block's matrix times a packed witness, for all the block's instances at once.
#pragma once

#include "arith/moduli.cuh"
#include "kernels/common.cuh"

namespace cuzk {

constexpr uint32_t kLinkFlag = 1u << kLinkBit;
constexpr uint32_t kPlusOne = 0, kMinusOne = 1;
// A signed byte with this value stands for any number that no other byte does.
constexpr int32_t kNotSmall = -128;
// The instances whose row one thread of short_rows_kernel evaluates.
constexpr uint32_t kInstancesPerThread = 4;

// x·times, by doubling and adding. The rows of circuits made of bits are nearly all ±1 or ±2.
template <class F>
CUZK_INLINE F small_multiple(const F& x, int32_t times) {
  const uint32_t magnitude = abs(times);
  F multiple = x;
#pragma unroll 1
  for (uint32_t bit = 1u << (31 - __clz(magnitude)) >> 1; bit > 0; bit /= 2) {
    multiple = multiple + multiple;
    if (magnitude & bit) multiple = multiple + x;
  }
  return multiple.negated(times < 0);
}

template <class F>
struct RowProblem {
  // The matrix. A term is (column or flagged link, index of its coefficient).
  const uint32_t* starts;
  const uint2* terms;
  const F* coefficients;
  const int8_t* small_coefficients;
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
  // If there is a reference, each row's is subtracted.
  const int8_t* reference;
  // The field element that each signed byte stands for.
  const F* byte_values;
  // The result, of `out_rows` elements. If there is a factor, each row is multiplied by its own,
  // which may be up to 2p.
  F* out;
  const F* factor;
  uint32_t out_rows;

  CUZK_INLINE const uint32_t* instance(uint32_t index) const {
    return instances + size_t{index} * stride;
  }

  static CUZK_INLINE uint32_t column_of(uint2 term, const uint32_t* instance) {
    return term.x & kLinkFlag ? instance[2 + (term.x & ~kLinkFlag)] : instance[1] + term.x;
  }

  CUZK_INLINE const F& value_of(int32_t byte) const { return byte_values[byte & 0xff]; }

  // Sums every `step`-th term from `begin`.
  CUZK_INLINE F sum(const uint32_t* instance, uint32_t begin, uint32_t end, uint32_t step) const {
    F total{};
    for (uint32_t i = begin; i < end; i += step) {
      const uint2 term = terms[i];
      const uint32_t column = column_of(term, instance);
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

  // The row less its reference in kInstancesPerThread instances, as a signed byte for each. Sums of
  // bits with small coefficients need no arithmetic in the field, and their loads overlap.
  CUZK_INLINE uint32_t small_sums(uint32_t first_instance, uint32_t row, uint32_t begin,
                                  uint32_t end) const {
    // A term that is not small counts as this. A short row has too few terms to overflow with it,
    // or to cancel it and so look small.
    constexpr int32_t kLarge = 1 << 16;
    int32_t sums[kInstancesPerThread] = {};
    for (uint32_t i = begin; i < end; i++) {
      const uint2 term = terms[i];
      const int32_t small = small_coefficients[term.y];
      const int32_t coefficient = small == kNotSmall ? kLarge : small;
#pragma unroll
      for (uint32_t k = 0; k < kInstancesPerThread; k++) {
        const uint32_t column =
            column_of(term, instance(min(first_instance + k, instance_count - 1)));
        const auto bit_in = [&](const uint64_t* words) -> int32_t {
          return reinterpret_cast<const uint32_t*>(words)[column / 32] >> column % 32 & 1;
        };
        sums[k] += bit_in(ones) * coefficient + bit_in(wide.words) * kLarge;
      }
    }
    const int32_t subtracted = reference != nullptr ? reference[row] : 0;
    uint32_t bytes = 0;
#pragma unroll
    for (uint32_t k = 0; k < kInstancesPerThread; k++) {
      const int32_t value = sums[k] - subtracted;
      bytes |= ((abs(value) < -kNotSmall ? value : kNotSmall) & 0xff) << 8 * k;
    }
    return bytes;
  }

  // The result for a row that has this sum.
  CUZK_INLINE F product(uint32_t index, uint32_t row, F sum) const {
    if (reference != nullptr) sum = sum - value_of(reference[row]);
    return factor == nullptr || sum.is_zero() ? sum : sum * reduced(factor[index]);
  }

  // The same for a sum from small_sums, from which the reference has been subtracted already.
  CUZK_INLINE F small_product(uint32_t index, int32_t sum) const {
    if (sum == 0) return {};
    return factor != nullptr ? small_multiple(reduced(factor[index]), sum) : value_of(sum);
  }
};

// One row in kInstancesPerThread instances.
template <class F>
class ShortRow {
 public:
  CUZK_INLINE ShortRow(const RowProblem<F>& problem, uint32_t first_instance, uint32_t row)
      : problem_(problem), row_(row), begin_(problem.starts[row]), end_(problem.starts[row + 1]) {
    bytes_ = is_short() ? problem.small_sums(first_instance, row, begin_, end_) : 0;
  }

  CUZK_INLINE bool is_short() const { return end_ - begin_ <= problem_.short_limit; }

  // The result in the k-th of those instances, or zero if the row is long.
  CUZK_INLINE F product(const uint32_t* instance, uint32_t k) const {
    const uint32_t index = instance[0] + row_;
    const int8_t small_sum = bytes_ >> 8 * k;
    if (small_sum != kNotSmall) return problem_.small_product(index, small_sum);
    return problem_.product(index, row_, problem_.sum(instance, begin_, end_, 1));
  }

 private:
  const RowProblem<F>& problem_;
  uint32_t row_, begin_, end_, bytes_;
};

// Maths:  stores row i · witness at each instance's first row + i, for the short rows. With
//         kAddsOther, it adds the short rows of `other`, also to long rows that are stored already.
// Layout: a thread for each row and each kInstancesPerThread instances. Blocks that follow each
//         other take the same rows, and so find the matrix in the cache.
// Bound:  memory, at 32 bytes written per row, and as many read of each factor.
template <class F, bool kAddsOther>
__global__ void short_rows_kernel(RowProblem<F> problem, RowProblem<F> other) {
  const uint32_t groups = (problem.instance_count + kInstancesPerThread - 1) / kInstancesPerThread;
  const uint32_t first = blockIdx.x % groups * kInstancesPerThread;
  const uint32_t count = min(kInstancesPerThread, problem.instance_count - first);
  const size_t row = size_t{blockIdx.x / groups} * blockDim.x + threadIdx.x;
  if (row >= problem.rows) return;
  const ShortRow<F> own(problem, first, row);
  const ShortRow<F> added = kAddsOther ? ShortRow<F>(other, first, row) : own;
  if (!own.is_short() && !added.is_short()) return;

#pragma unroll 1
  for (uint32_t k = 0; k < count; k++) {
    const uint32_t* instance = problem.instance(first + k);
    const uint32_t index = instance[0] + row;
    if (index >= problem.out_rows) continue;
    const F result = kAddsOther && !own.is_short() ? problem.out[index] : own.product(instance, k);
    problem.out[index] = kAddsOther ? result + added.product(instance, k) : result;
  }
}

// Maths:  stores the listed rows or, with `accumulates`, adds them.
// Layout: a warp for each row and instance, so that one long row does not hold up 31 short ones.
template <class F>
__global__ void long_rows_kernel(RowProblem<F> problem, const uint32_t* rows, size_t count,
                                 bool accumulates) {
  const uint32_t* instance = problem.instance(blockIdx.x % problem.instance_count);
  const size_t warp = (size_t{blockIdx.x / problem.instance_count} * blockDim.x + threadIdx.x) / 32;
  if (warp >= count) return;
  const uint32_t row = rows[warp], index = instance[0] + row, lane = threadIdx.x % 32;
  F total = problem.sum(instance, problem.starts[row] + lane, problem.starts[row + 1], 32);
  for (int distance = 16; distance > 0; distance /= 2) {
    F other;
#pragma unroll
    for (int i = 0; i < F::kLimbs; i++) {
      other.limbs[i] = __shfl_xor_sync(0xffffffff, total.limbs[i], distance);
    }
    total = total + other;
  }
  if (lane > 0 || index >= problem.out_rows) return;
  const F result = problem.product(index, row, total);
  problem.out[index] = accumulates ? result + problem.out[index] : result;
}

}  // namespace cuzk
