// The twist of a convolution, which joins its upper levels to its lower ones. See convolution.cuh.
#pragma once

#include "kernels/convolution.cuh"

namespace cuzk {

// What a block is multiplied by as a whole, beside its twist.
enum class BlockFactor {
  kOne,
  // 2^−32, as a derivative from ntt_pass_kernel has it.
  kDerivative,
  // g^r, g² = ω: the part of g^k that all coefficients of the block share.
  kCoset,
};

// 2^32 in Montgomery form. It makes up for the montgomery_step that follows a fold.
static __device__ constexpr Limbs<8> limb_weight =
    constant::shifted(Limbs<8>{{1}}, 256 + 32, Constants<Fr>::kModulus);

// Returns to each warp the matrix with which `fold` multiplies by `factor`.
CUZK_INLINE FoldColumns fold_columns_of(const Fr& factor) {
  __shared__ uint4 matrix[2][32];
  const uint32_t k = threadIdx.x % 32;
  Fr byte_weight;
#pragma unroll
  for (uint32_t i = 0; i < 8; i++) byte_weight.limbs[i] = k / 4 == i ? 1 << k % 4 * 8 : 0;
  const Fr row = times(times(factor, same_bytes<Fr>(limb_weight)), byte_weight);
  if (threadIdx.x < 32) {
#pragma unroll
    for (int byte = 0; byte < 32; byte++) {
      reinterpret_cast<uint8_t*>(matrix)[FoldMatrix::offset_of(k, byte)] =
          row.limbs[byte / 4] >> byte % 4 * 8;
    }
  }
  __syncthreads();
  return {{matrix[0][k], matrix[1][k]}};
}

// Maths:  element j of the block whose number is r with its bits reversed is multiplied by ω^(rj),
//         or by its inverse, and by the block's factor.
// Layout: a block of threads for each twisted block.
// Bound:  arithmetic, at a product and a product with a constant for each element.
static __global__ void __launch_bounds__(kFoldThreads, 4)
    twist_kernel(Fr* data, uint32_t log_n, Roots<Fr> roots, BlockFactor factor) {
  const uint32_t angle = reverse_bits(blockIdx.x, log_n - kTwistedBits) << (32 - log_n);
  const FoldColumns step = fold_columns_of(roots.any(angle * kFoldThreads));
  Fr root = roots.any(angle * threadIdx.x + (factor == BlockFactor::kCoset ? angle / 2 : 0));
  if (factor == BlockFactor::kDerivative) root = times_limb(root, 1);

  Fr* own = data + (size_t{blockIdx.x} << kTwistedBits) + threadIdx.x;
  Fr element = *own;
#pragma unroll 1
  for (uint32_t left = (1 << kTwistedBits) / kFoldThreads; left-- > 0; own += kFoldThreads) {
    const Fr next = own[left > 0 ? kFoldThreads : 0];
    *own = times(element, root);
    root = montgomery_step<Fr>(fold(root.limbs, step), {});
    element = next;
  }
}

}  // namespace cuzk
