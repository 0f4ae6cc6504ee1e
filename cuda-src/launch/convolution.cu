#include "kernels/convolution.cuh"

#include <algorithm>

#include "kernels/twist.cuh"
#include "launch/launch.cuh"

namespace cuzk {
namespace {

// The table has the matrices of the inverse roots, with which a convolution goes down, and then
// those of the roots.
ProductMatrix* matrices_in(Region table, bool is_down) {
  return as<ProductMatrix>(table, 2 * kTwiddleMatrices) + (is_down ? 0 : kTwiddleMatrices);
}

Roots<Fr> roots_in(Region table, bool is_down) { return {as<Fr>(table, kRootCount), is_down}; }

}  // namespace

size_t twiddle_matrices_bytes() { return 2 * kTwiddleMatrices * sizeof(ProductMatrix); }

void write_twiddle_matrices(const Stream& stream, Region matrices, Region roots) {
  for (const bool is_down : {true, false}) {
    launch(stream, {kTwiddleMatrices * ProductMatrix::kRows, ProductMatrix::kRows},
           twiddle_matrices_kernel, matrices_in(matrices, is_down), roots_in(roots, is_down));
  }
}

void convolve(const Stream& stream, Region vector, Region roots, Region matrices,
              uint32_t multiprocessors, bool differentiates) {
  const size_t n = count_of<Fr>(vector);
  const uint32_t log_n = bit_length(n) - 1;
  constexpr uint32_t kTopBit = kTwistedBits + kStridedPassBits;
  const bool has_top_pass = n == size_t{1} << (kTopBit + kStridedPassBits);
  require(has_top_pass || n == size_t{1} << kTopBit, "a convolution has 2^20 or 2^27 elements");
  require(multiprocessors > 0, "a device has multiprocessors");
  Fr* data = as<Fr>(vector);

  const auto strided_pass = [&](bool is_down, uint32_t first_bit) {
    const uint32_t tiles = (n >> kStridedPassBits) / Sliced::kRows;
    const bool is_block_zero = first_bit != kTwistedBits;
    const auto down = is_block_zero ? downward_pass_kernel<true> : downward_pass_kernel<false>;
    const auto up = is_block_zero ? upward_pass_kernel<true> : upward_pass_kernel<false>;
    launch(stream,
           {size_t{std::min(multiprocessors, tiles)} * kConvolutionThreads, kConvolutionThreads, 1,
            sizeof(SharedTile<kStridedPassBits>)},
           is_down ? down : up,
           StridedPass{data, tiles, first_bit, matrices_in(matrices, is_down)});
  };
  const auto twist = [&](bool is_down, BlockFactor factor) {
    launch(stream, {(n >> kTwistedBits) * kFoldThreads, kFoldThreads}, twist_kernel, data, log_n,
           roots_in(roots, is_down), factor);
  };

  if (has_top_pass) strided_pass(true, kTopBit);
  strided_pass(true, kTwistedBits);
  twist(true, BlockFactor::kOne);
  strided_pass(true, kLowestPassBits);
  launch(stream,
         {(n >> kLowestPassBits) / Sliced::kRows * kConvolutionThreads, kConvolutionThreads, 1,
          sizeof(SharedTile<kLowestPassBits>)},
         differentiates ? lowest_pass_kernel<true> : lowest_pass_kernel<false>, data, log_n,
         matrices_in(matrices, true), matrices_in(matrices, false));
  strided_pass(false, kLowestPassBits);
  twist(false, differentiates ? BlockFactor::kDerivative : BlockFactor::kCoset);
  strided_pass(false, kTwistedBits);
  if (has_top_pass) strided_pass(false, kTopBit);
}

}  // namespace cuzk
