// Prepares the scalars of a multi-scalar multiplication, so that each signed digit can be read
// alone.
#pragma once

#include "kernels/append.cuh"

namespace cuzk {

// Layout: limb k of scalar i lies at limbs[k·stride + i]; a window then reads two planes, not
//         eight.
struct Planes {
  uint32_t* limbs;
  size_t stride;
  // It has the top bit of every window but the last.
  Limbs<8> bias;

  // Maths:  writes min(s, −s) + bias, which is below 2^255, with the sign in bit 255.
  template <class S>
  CUZK_INLINE void set(size_t i, const S& plain) const {
    const bool negative = plain.negated().limbs[7] < plain.limbs[7];
    const S magnitude = plain.negated(negative);
    uint64_t carry = 0;
#pragma unroll
    for (int k = 0; k < 8; k++) {
      carry += uint64_t{magnitude.limbs[k]} + bias.at[k];
      limbs[k * stride + i] = static_cast<uint32_t>(carry) | (k == 7 && negative ? kSignFlag : 0);
      carry >>= 32;
    }
  }
};

// Maths:  scalar i is values[first + i], or lies at that index with its bits reversed.
// Bound:  memory, at 64 bytes per scalar.
template <class S>
__global__ void recode_kernel(Planes planes, const S* values, uint32_t first, size_t n,
                              uint32_t reversed_bits) {
  const size_t i = thread_index();
  if (i >= n) return;
  const S value = values[reversed_bits == 0 ? first + i : reverse_bits(first + i, reversed_bits)];
  planes.set(i, value.from_montgomery());
}

// The terms that are worth multiplying, in no particular order: their scalars and their bases.
struct TermList {
  Planes planes;
  uint32_t* bases;
  // The number of terms, which starts as zero. Those beyond the planes' stride are only counted.
  uint32_t* count;

  // Returns a place in the list to each thread that has a term, and kNone to the others. All
  // threads of a block call this together.
  CUZK_INLINE uint32_t append(uint32_t base) const {
    const uint32_t index = append_index(count, base != kNone);
    if (index >= planes.stride) return kNone;
    bases[index] = base;
    return index;
  }
};

// Maths:  lists values[i]·scale with base i, for each value that is not zero.
// Layout: `scale` is not in Montgomery form, so the product is not either.
static __global__ void __launch_bounds__(kListThreads)
    recode_nonzero_kernel(TermList list, const Fr* values, size_t n, Fr scale) {
  const size_t i = thread_index();
  Fr value{};
  if (i < n) value = values[i];
  const uint32_t index = list.append(value.is_zero() ? kNone : i);
  if (index != kNone) list.planes.set(index, value * scale);
}

// Maths:  lists the wide value of each column that has a base. Unless `first_gathered` is kNone,
//         the bases start there, in the order of the wide values, as gather_kernel leaves them.
// Layout: `values` has `count` wide values, from that of rank `first_value`.
static __global__ void __launch_bounds__(kListThreads)
    recode_witness_kernel(TermList list, RankedSet wide, const Fr* values, uint32_t first_value,
                          uint32_t count, Columns columns, uint32_t first_gathered) {
  visit_members(wide, columns, [&](size_t column, uint32_t rank) {
    uint32_t base = rank != kNone && rank - first_value < count ? columns.base(column) : kNone;
    if (first_gathered != kNone && base != kNone) base = first_gathered + rank;
    const uint32_t index = list.append(base);
    if (index != kNone) list.planes.set(index, values[rank - first_value].from_montgomery());
    // The next turn appends through the same shared memory.
    __syncthreads();
  });
}

}  // namespace cuzk
