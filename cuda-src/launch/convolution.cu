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

// The passes over one vector.
class Passes {
 public:
  Passes(const Stream& stream, Region vector, Region roots, Region matrices,
         uint32_t multiprocessors)
      : stream_(stream),
        data_(as<Fr>(vector)),
        n_(count_of<Fr>(vector)),
        log_n_(bit_length(n_) - 1),
        roots_(roots),
        matrices_(matrices),
        multiprocessors_(multiprocessors) {
    require(has_top_pass() || n_ == size_t{1} << kTopBit,
            "a convolution has 2^20 or 2^27 elements");
    require(multiprocessors > 0, "a device has multiprocessors");
  }

  void convolve(bool differentiates) const {
    go_down(BlockFactor::kOne);
    lowest_pass(differentiates ? lowest_pass_kernel<true> : lowest_pass_kernel<false>,
                matrices_in(matrices_, false));
    strided_pass(false, kLowestPassBits);
    twist(false, differentiates ? BlockFactor::kDerivative : BlockFactor::kCoset);
    strided_pass(false, kTwistedBits);
    if (has_top_pass()) strided_pass(false, kTopBit);
  }

  // For the coset, it leaves the same factor to quotient_kernel as a plain NTT does.
  void interpolate(bool coset) const {
    go_down(coset ? BlockFactor::kCoset : BlockFactor::kOne);
    lowest_pass(last_pass_kernel, coset ? ~0u << Pass::first_bit(log_n_, 1) : 0);
  }

 private:
  static constexpr uint32_t kTopBit = kTwistedBits + kStridedPassBits;

  bool has_top_pass() const { return n_ == size_t{1} << (kTopBit + kStridedPassBits); }

  // All passes above the lowest.
  void go_down(BlockFactor factor) const {
    if (has_top_pass()) strided_pass(true, kTopBit);
    strided_pass(true, kTwistedBits);
    twist(true, factor);
    strided_pass(true, kLowestPassBits);
  }

  void strided_pass(bool is_down, uint32_t first_bit) const {
    const uint32_t tiles = (n_ >> kStridedPassBits) / Sliced::kRows;
    const bool is_block_zero = first_bit != kTwistedBits;
    const auto down = is_block_zero ? downward_pass_kernel<true> : downward_pass_kernel<false>;
    const auto up = is_block_zero ? upward_pass_kernel<true> : upward_pass_kernel<false>;
    launch(stream_,
           {size_t{std::min(multiprocessors_, tiles)} * kConvolutionThreads, kConvolutionThreads, 1,
            sizeof(SharedTile<kStridedPassBits>)},
           is_down ? down : up,
           StridedPass{data_, tiles, first_bit, matrices_in(matrices_, is_down)});
  }

  void twist(bool is_down, BlockFactor factor) const {
    launch(stream_, {(n_ >> kTwistedBits) * kFoldThreads, kFoldThreads}, twist_kernel, data_,
           log_n_, roots_in(roots_, is_down), factor);
  }

  template <class Kernel, class Last>
  void lowest_pass(Kernel kernel, Last last) const {
    launch(stream_,
           {(n_ >> kLowestPassBits) / Sliced::kRows * kConvolutionThreads, kConvolutionThreads, 1,
            sizeof(SharedTile<kLowestPassBits>)},
           kernel, data_, log_n_, matrices_in(matrices_, true), last);
  }

  const Stream& stream_;
  Fr* data_;
  size_t n_;
  uint32_t log_n_;
  Region roots_, matrices_;
  uint32_t multiprocessors_;
};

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
  Passes(stream, vector, roots, matrices, multiprocessors).convolve(differentiates);
}

void interpolate_by_matrices(const Stream& stream, Region vector, Region roots, Region matrices,
                             uint32_t multiprocessors, bool coset) {
  Passes(stream, vector, roots, matrices, multiprocessors).interpolate(coset);
}

}  // namespace cuzk
