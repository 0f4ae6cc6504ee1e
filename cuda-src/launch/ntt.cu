#include "kernels/ntt.cuh"

#include "launch/curves.cuh"

namespace cuzk {
namespace {

template <class F>
uint32_t log_size(Region data) {
  const uint32_t log_n = bit_length(count_of<F>(data)) - 1;
  require(log_n < 32 && data.bytes == sizeof(F) << log_n, "a transform's size is 2^0 to 2^31");
  return log_n;
}

template <class F>
class Transforms {
 public:
  Transforms(const Stream& stream, uint32_t log_n, Region roots)
      : stream_(stream),
        log_n_(log_n),
        passes_(Pass::count(log_n)),
        roots_(as<F>(roots, kRootCount)) {}

  size_t size() const { return size_t{1} << log_n_; }

  // Transforms in ∘ factor, or `in` alone, from natural order to bit-reversed.
  void dif(F* out, const F* in, const F* factor, bool inverse, bool coset = false) const {
    for (uint32_t index = passes_; index-- > 0; in = out, factor = nullptr) {
      launch(stream_, grid(), ntt_pass_kernel<true, false, F>, out, in, factor, pass(index, coset),
             roots(inverse));
    }
  }

  // From a polynomial's values on the domain to those on the coset, or else to those of X times its
  // derivative. One kernel makes the lowest pass of both transforms.
  void convolve(F* data, bool coset) const {
    const auto run = [&](auto kernel, Pass pass, bool inverse) {
      launch(stream_, grid(), kernel, data, data, nullptr, pass, roots(inverse));
    };
    for (uint32_t index = passes_; index-- > 1;) {
      run(ntt_pass_kernel<true, false, F>, pass(index, false), true);
    }
    if (passes_ > 0) run(ntt_pass_kernel<true, true, F>, pass(0, coset), true);
    for (uint32_t index = 1; index < passes_; index++) {
      run(ntt_pass_kernel<false, true, F>, pass(index, coset), false);
    }
  }

  void quotient(F* out, const F* d, const F* c, size_t count, F d_scale, F c_scale) const {
    const Grid grid{ceil_div(count, 8 * kTileSize) * kTileSize, kTileThreads};
    launch(stream_, grid, quotient_kernel<F>, out, d, c, d_scale, c_scale, count,
           pass(0, true).bits, roots(true));
  }

 private:
  Roots<F> roots(bool inverse) const { return {roots_, inverse}; }
  Grid grid() const { return {ceil_div(size(), kTileSize) * kTileThreads, kTileThreads}; }

  Pass pass(uint32_t index, bool coset) const {
    const uint32_t first = Pass::first_bit(log_n_, index);
    return {log_n_, first, Pass::first_bit(log_n_, index + 1) - first, coset};
  }

  const Stream& stream_;
  uint32_t log_n_, passes_;
  const F* roots_;
};

}  // namespace

void ntt(const Stream& stream, Curve curve, Region data, Region roots, bool inverse) {
  with_fields(curve, [&](auto, auto scalar) {
    using F = decltype(scalar);
    Transforms<F>(stream, log_size<F>(data), roots).dif(as<F>(data), as<F>(data), nullptr, inverse);
  });
}

void reorder(const Stream& stream, Curve curve, Region data, rust::Slice<const uint8_t> scale) {
  with_fields(curve, [&](auto, auto scalar) {
    using F = decltype(scalar);
    launch(stream, {count_of<F>(data)}, reorder_kernel<F>, as<F>(data), field_element<F>(scale),
           log_size<F>(data));
  });
}

void interpolate(const Stream& stream, Region out, Region values, Region factor, Region roots,
                 bool coset) {
  const Transforms<Fr> transforms(stream, log_size<Fr>(out), roots);
  const size_t n = transforms.size();
  const Fr* factors = factor.bytes == 0 ? nullptr : as<Fr>(factor, n);
  if (n == 1) {
    // A transform of one element has no pass that would copy or multiply it.
    if (out.address != values.address) copy_on_device(stream, out, values);
    if (factors != nullptr) pointwise(stream, out, out, factor, false);
  }
  transforms.dif(as<Fr>(out), as<Fr>(values, n), factors, true, coset);
}

void convolve_plainly(const Stream& stream, Region data, Region roots, bool coset) {
  Transforms<Fr>(stream, log_size<Fr>(data), roots).convolve(as<Fr>(data), coset);
}

void quotient(const Stream& stream, Region out, Region d, Region c, uint32_t log_n, Region roots,
              rust::Slice<const uint8_t> d_scale, rust::Slice<const uint8_t> c_scale) {
  require(log_n < 32, "a transform's size is 2^0 to 2^31");
  const size_t count = count_of<Fr>(out);
  Transforms<Fr>(stream, log_n, roots)
      .quotient(as<Fr>(out), as<Fr>(d, count), as<Fr>(c, count), count, field_element<Fr>(d_scale),
                field_element<Fr>(c_scale));
}

void pointwise(const Stream& stream, Region out, Region left, Region right, bool add) {
  const size_t count = count_of<Fr>(out);
  launch(stream, {count}, pointwise_kernel<Fr>, as<Fr>(out), as<Fr>(left, count),
         as<Fr>(right, count), count, add);
}

}  // namespace cuzk
